"""An experiment's charts: time, bytes and quality against one of its swept settings.

That setting lies along the x-axis of every chart. Each combination of the other swept settings is
a series, which has the same colour and marker in all of them. A chart is a dictionary for
plotly.js, in which a trace is one set of markers or one line.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from efdpc.report.charts import Mark, Spec, axis, chart, mark
from efdpc_lab.netlab.points import Repeats, describe, scores_of
from efdpc_lab.netlab.results import Heading

#: The x-axis shows the first of these settings that the experiment sweeps, under this title.
_X_AXIS_TITLES = {
    "rtt_ms": "Round-trip time (ms)",
    "mbit_s": "Bandwidth of each link (Mbit/s)",
    "dropouts": "Clients that drop out",
    "rows": "Rows at each client",
    "clients": "Clients",
    "shufflers": "Shufflers",
    "peaks": "Peaks from each client",
    "jitter_ms": "Jitter (ms)",
    "rounds": "Rounds of FedAvg",
    "network": "Network",
    "task": "Task",
    "route": "Route",
    "connections": "Connections",
    "scale": "Scale",
}
#: Up to this many values on the x-axis each get a tick. More ticks would crowd their labels.
_MOST_TICKS = 8
#: The x-axis is logarithmic if its largest value is more than this many times its smallest, since
#: the small values would otherwise bunch together.
_LOG_RATIO = 50
#: The y-axis extends to this multiple of its extreme values, so that no marker is on the edge.
_HEADROOM = 1.1
#: Single repeats are drawn this faintly, so that the line through them stands out.
_REPEAT_OPACITY = 0.3


@dataclass(frozen=True)
class Series:
    """The points of an experiment that differ only in the setting on the x-axis."""

    label: str
    mark: Mark
    points: list[Repeats]


@dataclass(frozen=True)
class Plots:
    """An experiment's charts, and the series for their common legend."""

    series: list[Series]
    #: The charts, by their titles.
    charts: dict[str, Spec]


class _Quantity(NamedTuple):
    """What one chart shows on its y-axis."""

    title: str
    #: The column of `results.csv` that it comes from.
    column: str
    axis_title: str
    #: The column is divided by this, to give the unit of the axis.
    divisor: float = 1


class _Marker(NamedTuple):
    #: The value of the setting on the x-axis, which is a number or a name.
    x: Any
    y: float
    #: These words appear when the pointer is over the marker.
    label: str


def plots(heading: Heading, points: list[Repeats]) -> Plots | None:
    """Draw an experiment's charts, or return None if it has nothing to compare."""
    x_setting = next((name for name in _X_AXIS_TITLES if name in heading.swept), None)
    if x_setting is None:
        return None
    all_series = _split_into_series(points, x_setting)
    if not all_series:
        return None
    charts = {
        quantity.title: _chart(all_series, x_setting, quantity)
        for quantity in _quantities(x_setting, points)
    }
    return Plots(all_series, charts)


def _split_into_series(points: list[Repeats], x_setting: str) -> list[Series]:
    by_label: dict[str, list[Repeats]] = {}
    for point in points:
        # A point may have no place on the axis, as FedAvg has none on an axis of peaks.
        if point.settings[x_setting] is not None:
            others = {name: value for name, value in point.settings.items() if name != x_setting}
            by_label.setdefault(describe(others), []).append(point)
    return [
        Series(label, mark(number), own_points)
        for number, (label, own_points) in enumerate(by_label.items())
    ]


def _quantities(x_setting: str, points: list[Repeats]) -> Iterator[_Quantity]:
    """Choose the quantities that are worth drawing against this setting."""
    yield _Quantity("Time", "seconds", "Seconds")
    if x_setting == "dropouts":
        yield _Quantity("Cohort", "cohort", "Clients")
    else:
        yield _Quantity("One client's upload", "upload_bytes", "kB on the wire", 1e3)
    if x_setting in ("clients", "shufflers", "peaks"):
        yield _Quantity("All links", "wire_bytes", "MB on the wire", 1e6)
    # The network alone should not change the model. If it did, then agreement shows that.
    only_network_varies = x_setting in ("rtt_ms", "mbit_s", "jitter_ms", "network")
    for column, title in scores_of(points).items():
        if column == "agreement" or not only_network_varies:
            axis_title = "Share right" if column == "accuracy" else "Adjusted Rand index"
            yield _Quantity(title, column, axis_title)


def _chart(all_series: list[Series], x_setting: str, quantity: _Quantity) -> Spec:
    traces = [trace for series in all_series for trace in _traces(series, x_setting, quantity)]
    distinct_xs = list(dict.fromkeys(x for trace in traces for x in trace["x"]))
    ys = np.array([0, *(y for trace in traces for y in trace["y"])])  # The axis always includes 0.
    y_range = [_HEADROOM * ys.min(), _HEADROOM * ys.max() or 1]
    y_axis = axis(quantity.axis_title, ys, range=y_range)
    if not distinct_xs or isinstance(distinct_xs[0], str):
        # Over each name on the axis, the series stand side by side.
        x_axis = axis(_X_AXIS_TITLES[x_setting], np.ones(1), type="category", showgrid=False)
        return chart(traces, x_axis, y_axis, scattermode="group", scattergap=0.6)
    return chart(traces, _numeric_x_axis(x_setting, distinct_xs), y_axis)


def _numeric_x_axis(x_setting: str, xs: list[float]) -> Spec:
    x_axis = axis(_X_AXIS_TITLES[x_setting], np.array(xs))
    if x_setting == "rtt_ms":  # Time is linear in it, and the line must look straight.
        return x_axis
    if min(xs) > 0 and max(xs) > _LOG_RATIO * min(xs):
        x_axis["type"] = "log"
    if len(xs) <= _MOST_TICKS:
        x_axis["tickvals"] = xs
        x_axis["ticktext"] = [f"{x:,.10g}" for x in xs]
    return x_axis


def _traces(series: Series, x_setting: str, quantity: _Quantity) -> list[Spec]:
    """Draw a pale marker for every repeat, a solid one for each point, and a cross for a failure.

    The solid marker is the fastest repeat in the chart of time, and the median in the others. Only
    the chart of time shows failures.
    """
    is_time = quantity.column == "seconds"
    repeats, summaries, failures = [], [], []
    for point in series.points:
        x = point.settings[x_setting]
        if is_time:
            failures += [_Marker(x, row.seconds, f"{point.label}: failed") for row in point.failed]
        values = point.values(quantity.column)
        if point.finished and values:
            repeats += [_Marker(x, value / quantity.divisor, point.label) for value in values]
            summary = float(np.min(values) if is_time else np.median(values))
            summaries.append(_Marker(x, summary / quantity.divisor, point.label))

    x_is_name = isinstance(series.points[0].settings[x_setting], str)
    colour, shape = series.mark

    def trace(markers: list[_Marker], mode: str, symbol: str, opacity: float = 1) -> Spec:
        return {
            "type": "scatter",
            "mode": mode,
            "x": [marker.x for marker in markers],
            "y": [marker.y for marker in markers],
            "offsetgroup": series.label,
            "opacity": opacity,
            "line": {"color": colour, "width": 2},
            "marker": {"color": colour, "symbol": symbol, "size": 9 if x_is_name else 7},
            "hovertext": [f"{marker.label}<br>{marker.y:,.3f}" for marker in markers],
            "hoverinfo": "text",
        }

    if x_is_name:  # Names have no order, so no line joins them.
        summary_trace = trace(summaries, "markers", shape)
    else:
        summary_trace = trace(sorted(summaries), "lines+markers", shape)
    return [
        trace(repeats, "markers", shape, _REPEAT_OPACITY),
        summary_trace,
        trace(failures, "markers", "x"),
    ]
