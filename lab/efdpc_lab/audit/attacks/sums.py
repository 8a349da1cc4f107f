"""Reading counts and sums from what the server gets, so that any two releases can be subtracted."""

from dataclasses import dataclass

import numpy as np

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.protocol.records import from_records
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.clustering.query import PeaksQuery
from efdpc_common.tasks.description.queries import GroupMomentsQuery
from efdpc_common.tasks.moments import RawMoments
from efdpc_common.tasks.queries import MomentsQuery, TotalsQuery
from efdpc_common.tasks.scaling import Scaling
from efdpc_lab.audit.attacks.guesses import Guess
from efdpc_lab.audit.baseline import Baseline
from efdpc_server.plans.plan import Delivery


@dataclass(frozen=True)
class Sums:
    """For each column, how many values were summed, and their sum."""

    counts: Floats
    totals: Floats

    def __sub__(self, other: Sums) -> Sums:
        return Sums(self.counts - other.counts, self.totals - other.totals)

    def as_guess_at(self, secret: Floats, baseline: Baseline) -> Guess:
        """Guess that the secret is the mean of these values."""
        no_guess = np.full(len(secret), np.nan)
        means = np.divide(self.totals, self.counts, out=no_guess, where=self.counts != 0)
        return Guess(means, secret, baseline, self.counts)


def moments_in(delivery: Delivery, group: int = 0) -> list[RawMoments]:
    """Return each column's moments from a round of totals, or from one cluster of a profile."""
    query = delivery.query
    assert isinstance(query, TotalsQuery | MomentsQuery)
    lines = query.layout.decode(delivery.items[0])["moments"]
    if isinstance(query, GroupMomentsQuery):
        columns = len(query.columns.names)
        lines = lines[group * columns : (group + 1) * columns]
    return [RawMoments(*line) for line in lines]


def sums_in(delivery: Delivery, group: int = 0) -> Sums:
    moments = moments_in(delivery, group)
    counts = np.array([column.cells for column in moments], float)
    means = np.array([column.mean if column.cells else 0.0 for column in moments])
    return Sums(counts, counts * means)


def peaks_in(delivery: Delivery, scaling: Scaling) -> Peaks:
    """Return a round's peaks, with their means in the table's own units."""
    query = delivery.query
    assert isinstance(query, PeaksQuery)
    peaks, _ = from_records(delivery.items, query.form, min_rows=1, max_rows=query.max_rows)
    return peaks.but(means=scaling.undo(peaks.means))


def sums_of_peaks(masses: Floats, means: Floats) -> Sums:
    return Sums(np.full(means.shape[1], masses.sum()), masses @ means)
