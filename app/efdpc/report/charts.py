"""Charts as plotly.js takes them, in one style. The `chart` macro in `parts.html` embeds one.

They are plain dictionaries, since plotly's Python classes take a second to import, and use SVG
traces only, since a hospital's remote desktop may have no WebGL.
"""

import html
from typing import Any, NamedTuple

from efdpc_common.storage.arrays import Floats

#: A chart, or a part of one such as a trace or an axis, in plotly.js's own format.
type Spec = dict[str, Any]

#: The colours of strong text, of lesser text, of grid lines and of the page. `theme.css` gives each
#: a value for light and for dark.
INK, MUTED, GRID, PAPER = "var(--ink)", "var(--muted)", "var(--grid)", "var(--paper)"
# Seven colours and five shapes make 35 pairs, and neighbours in the list differ in both.
_COLOURS = tuple(f"var(--series-{number})" for number in range(7))
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down")
#: An axis whose largest magnitude lies in this range has its numbers written out. Beyond it they
#: would have too many digits, and get an exponent.
_SMALLEST_WRITTEN_OUT = 1e-4
_LARGEST_WRITTEN_OUT = 1e13


class Mark(NamedTuple):
    """How the points of one series, such as one cluster, are drawn."""

    colour: str
    shape: str


def mark(series: int) -> Mark:
    return Mark(_COLOURS[series % len(_COLOURS)], _SHAPES[series % len(_SHAPES)])


def literal(text: str, limit: int = 48) -> str:
    """Make a user's text safe for a chart, and cut it to `limit` characters so that it fits.

    Unescaped, plotly would act on any HTML tag or %{...} in it.
    """
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return html.escape(text, quote=False).replace("{", "&#123;")


def axis(title: str, values: Floats, **options: Any) -> Spec:
    """Make an axis that suits `values`. `options` are plotly's, and override the defaults here."""
    # plotly's default would write 2e-9 as "2n" and 1e9 as "1B".
    written_out = _SMALLEST_WRITTEN_OUT <= abs(values).max() < _LARGEST_WRITTEN_OUT
    return {
        "title": {"text": literal(title), "standoff": 8},
        "type": "linear",
        "exponentformat": "none" if written_out else "e",
        "separatethousands": False,  # Then only five digits or more get one, and a year has none.
        "automargin": True,
        "gridcolor": GRID,
        "zeroline": False,
        **options,
    }


def chart(traces: list[Spec], x: Spec, y: Spec, **layout: Any) -> Spec:
    """Make a chart of `traces` on the axes `x` and `y`. `layout` overrides the defaults here."""
    return {
        "data": traces,
        "layout": {
            "xaxis": x,
            "yaxis": y,
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": MUTED},
            "margin": {"l": 8, "r": 8, "t": 24, "b": 8},
            "showlegend": False,
            "hovermode": "closest",
            "paper_bgcolor": PAPER,
            "plot_bgcolor": PAPER,
            "modebar": {"bgcolor": PAPER, "color": MUTED, "activecolor": INK},
            "hoverlabel": {"bgcolor": PAPER, "font": {"color": INK}, "align": "left"},
            **layout,
        },
    }
