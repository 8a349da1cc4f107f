"""Writes netlab's `report.html`.

This arranges the results as one `Section` for each experiment. `templates/netlab.html` lays the
sections out, and reads the fields of these classes by name.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from efdpc.report.page import write_page
from efdpc_lab.netlab.plots import Plots, plots
from efdpc_lab.netlab.points import (
    CAVEAT,
    IGNORED_SETTINGS,
    Repeats,
    describe,
    points_of,
    scores_of,
    warnings,
)
from efdpc_lab.netlab.results import Fit, Heading, Measurement, Results, Traffic
from efdpc_lab.netlab.timeline import Span
from efdpc_lab.netlab.trials import Point

# These limits keep the page small enough to open and to read. The CSV files have the rest.
#: An experiment shows the timelines of up to this many points.
_MOST_TIMELINES = 24
#: A timeline shows up to this many clients, and up to this many spans.
_MOST_CLIENTS = 12
_MOST_SPANS = 1_500


@dataclass(frozen=True)
class CloseUp:
    """The timeline and the traffic of one trial, which is the fastest at its point."""

    #: The point's settings, in words.
    label: str
    row: Measurement
    #: The spans of each member that is shown: the server, the shufflers and then the clients.
    #: These lanes are the rows of the drawing, and not the protocol's lanes.
    lanes: dict[str, list[Span]]
    #: The drawing ends this many seconds into the job.
    until: float
    #: How many clients are not shown.
    hidden: int
    #: How many bytes were delivered, by sender and receiver.
    sizes: dict[tuple[str, str], int]


@dataclass(frozen=True)
class Section:
    """All that the page shows of one experiment."""

    heading: Heading
    #: The settings that all of its trials share, in words.
    fixed: str
    points: list[Repeats]
    #: The heading of each column of quality that its table has.
    scores: dict[str, str]
    plots: Plots | None
    #: Each count of round trips, after its settings in words.
    fits: list[tuple[str, Fit]]
    close_ups: list[CloseUp]


def write_report(path: Path, results: Results) -> None:
    spans_by_trial: defaultdict[int, list[Span]] = defaultdict(list)
    for span in results.timeline:
        spans_by_trial[span.trial].append(span)
    traffic_by_trial: defaultdict[int, list[Traffic]] = defaultdict(list)
    for traffic in results.links:
        traffic_by_trial[traffic.trial].append(traffic)
    sections = [
        _section(results, heading, spans_by_trial, traffic_by_trial)
        for heading in results.experiments
    ]
    write_page(
        path,
        "netlab.html",
        package="efdpc_lab.netlab",
        results=results,
        sections=sections,
        caveat=CAVEAT,
        warnings=warnings(results),
    )


def _section(
    results: Results,
    heading: Heading,
    spans_by_trial: Mapping[int, list[Span]],
    traffic_by_trial: Mapping[int, list[Traffic]],
) -> Section:
    points = points_of(results, heading)
    close_ups = []
    for point in _evenly_spaced(points, _MOST_TIMELINES):
        trial = point.fastest.trial
        close_ups.append(_close_up(point, spans_by_trial[trial], traffic_by_trial[trial]))
    fits = [fit for fit in results.fits if fit.experiment == heading.name]
    return Section(
        heading=heading,
        fixed=_describe_fixed_settings(heading, points),
        points=points,
        scores=scores_of(points),
        plots=plots(heading, points),
        fits=[(describe(fit.settings), fit) for fit in fits],
        close_ups=close_ups,
    )


def _describe_fixed_settings(heading: Heading, points: list[Repeats]) -> str:
    """Put into words the settings that all of an experiment's trials share."""
    rows = [point.rows[0] for point in points]
    fixed = {}
    for name in Point.model_fields:
        values = {getattr(row, name) for row in rows if name not in IGNORED_SETTINGS[row.task]}
        if name in heading.swept or len(values) != 1:
            continue
        (value,) = values
        if value not in (0, "ideal"):  # No delay, no dropouts and the like go without saying.
            fixed[name] = value
    return describe(fixed)


def _close_up(point: Repeats, spans: list[Span], traffic: list[Traffic]) -> CloseUp:
    members = {link.sender for link in traffic}
    clients = sorted(member for member in members if member.startswith("site-"))
    services = sorted(members.difference(clients))
    shown_clients = _clients_to_show(clients, spans)
    lanes: dict[str, list[Span]] = {member: [] for member in services + shown_clients}

    spans = sorted((span for span in spans if span.member in lanes), key=lambda span: span.start)
    for span in spans[:_MOST_SPANS]:
        lanes[span.member].append(span)
    # If some spans do not fit, the drawing ends where the first of those begins.
    until = spans[_MOST_SPANS].start if len(spans) > _MOST_SPANS else point.fastest.seconds
    return CloseUp(
        label=point.label,
        row=point.fastest,
        lanes=lanes,
        until=until,
        hidden=len(clients) - len(shown_clients),
        sizes={(link.sender, link.receiver): link.bytes for link in traffic},
    )


def _clients_to_show(clients: list[str], spans: list[Span]) -> list[str]:
    """Choose up to `_MOST_CLIENTS`, and prefer those that had a fault."""
    faulty = {span.member for span in spans if span.round is None}
    faulty_first = sorted(clients, key=lambda client: client not in faulty)
    return sorted(faulty_first[:_MOST_CLIENTS])


def _evenly_spaced[T](items: Sequence[T], most: int) -> Sequence[T]:
    """Choose up to `most` of the items, evenly spaced and including the first and the last."""
    if len(items) <= most:
        return items
    return [items[round(number * (len(items) - 1) / (most - 1))] for number in range(most)]
