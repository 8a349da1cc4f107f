"""Turns peaks into records of one size, which can be split into shares, and back again.

A record is a peak's mass, the features of its mean, and its radius, as little-endian float64.
Shares treat those bytes as integers. That is exact, because a record is only ever put back together
from its own shares, and is never added to another record.
"""

from collections.abc import Sequence

import numpy as np

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.protocol.rounds import PeakForm

#: The largest number that a record may hold. The factor leaves room for a radius over many features
#: of the largest magnitude, and the square of such a number is still finite.
MAX_SCALED = MAX_MAGNITUDE * 1e3
_NUMBER = np.dtype("<f8")


def record_size(form: PeakForm) -> int:
    """Return the number of bytes in one record."""
    return _NUMBER.itemsize * _numbers_per_record(form)


def to_records(peaks: Peaks, form: PeakForm) -> list[bytes]:
    """Return exactly `form.records` records: the peaks, and then dummies of zero mass.

    Every client thus sends the same number, however many peaks it has.
    """
    table = np.zeros((form.records, _numbers_per_record(form)), _NUMBER)
    table[: len(peaks)] = np.column_stack([peaks.masses, peaks.means, peaks.radii])
    return [row.tobytes() for row in table]


def from_records(
    records: Sequence[bytes], form: PeakForm, *, min_rows: int, max_rows: int
) -> tuple[Peaks, int]:
    """Return the peaks among the records, and how many records were invalid.

    A record is invalid if no client that follows the rules could have sent it. Dummies are left
    out, and do not count as invalid.
    """
    table = np.frombuffer(b"".join(records), _NUMBER).reshape(-1, _numbers_per_record(form))
    with np.errstate(invalid="ignore"):  # arbitrary bytes can be signalling NaNs
        is_dummy = table[:, 0] == 0
        table = table[~is_dummy]
        masses, means, radii = table[:, 0], table[:, 1:-1], table[:, -1]
        in_range = (np.abs(table) <= MAX_SCALED).all(axis=1)  # false for NaN too
        mass_is_whole = masses == np.floor(masses)
        mass_is_allowed = (masses >= min_rows) & (masses <= max_rows)
        valid = in_range & mass_is_whole & mass_is_allowed & (radii >= 0)
    peaks = Peaks(masses=masses[valid], means=means[valid], radii=radii[valid])
    return peaks, len(table) - len(peaks)


def _numbers_per_record(form: PeakForm) -> int:
    return form.features + 2  # the mass and the radius
