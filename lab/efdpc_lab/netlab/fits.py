"""Counts a job's round trips, as the slope of its time against the round-trip time.

If a job waits for n round trips, then each added second of round-trip time adds n seconds to the
job. The slope is fitted by least squares. Other work on the machine only ever adds time, so the
line goes through the fastest repeat at each round-trip time.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from efdpc_common.storage.arrays import Floats
from efdpc_lab.netlab.results import Fit, Heading, Measurement, Value

SERVER_PHASES = ("collecting", "shuffling", "computing", "closing")


def group_by(
    rows: Iterable[Measurement], names: Sequence[str]
) -> dict[tuple[Value, ...], list[Measurement]]:
    """Group trials by their values of the named settings, in order of first appearance."""
    groups: dict[tuple[Value, ...], list[Measurement]] = {}
    for row in rows:
        values = tuple(getattr(row, name) for name in names)
        groups.setdefault(values, []).append(row)
    return groups


def fit_round_trips(heading: Heading, rows: Iterable[Measurement]) -> Iterator[Fit]:
    """Fit a line for each combination of an experiment's swept settings other than `rtt_ms`."""
    other_names = [name for name in heading.swept if name != "rtt_ms"]
    finished = (row for row in rows if row.experiment == heading.name and row.outcome == "finished")
    for other_values, series in group_by(finished, other_names).items():
        points = list(group_by(series, ["rtt_ms"]).values())
        if len(points) >= 2:
            settings = dict(zip(other_names, other_values, strict=True))
            yield _fit(heading.name, settings, points)


def _fit(experiment: str, settings: dict[str, Value], points: list[list[Measurement]]) -> Fit:
    """Fit one line. Each of `points` has the repeats at one round-trip time."""
    rtts = np.array([repeats[0].rtt_ms / 1000 for repeats in points])
    seconds = _fastest(points, "seconds")
    slope, intercept = np.polyfit(rtts, seconds, 1)

    error = r_squared = None
    # A line always fits two points exactly, so only further points can tell how good it is.
    degrees_of_freedom = len(points) - 2
    if degrees_of_freedom and seconds.var():
        mean_squared_residual = np.mean((seconds - intercept - slope * rtts) ** 2)
        error = round(np.sqrt(mean_squared_residual / rtts.var() / degrees_of_freedom), 2)
        r_squared = round(1 - mean_squared_residual / seconds.var(), 4)

    by_phase = {}
    for phase in SERVER_PHASES:
        phase_slope, _ = np.polyfit(rtts, _fastest(points, f"{phase}_seconds"), 1)
        by_phase[phase] = round(phase_slope, 2) + 0  # Adding 0 turns -0.0 into 0.0.

    rounds = points[0][0].released
    return Fit(
        experiment=experiment,
        settings=settings,
        round_trips=round(slope, 2),
        error=error,
        r_squared=r_squared,
        base_seconds=round(intercept, 3),
        per_round=round(slope / rounds, 2),
        by_phase=by_phase,
    )


def _fastest(points: list[list[Measurement]], column: str) -> Floats:
    return np.array([min(getattr(row, column) for row in repeats) for repeats in points])
