"""Writing the figures of a description: means, spreads, quartiles, counts and differences.

Every page, table and terminal summary takes its cells from here, so a figure reads the same
wherever it appears. A figure that the totals do not give is written as `BLANK`.
"""

from collections.abc import Callable, Sequence
from math import isfinite, isinf

from efdpc.description.spans import Span
from efdpc.report.noise import count_with_margin, with_margin
from efdpc.report.wording import BLANK, measure, percent, plain, signed, whole
from efdpc_common.tasks.description.findings import ColumnFigures, Figures
from efdpc_common.tasks.description.quartiles import quartiles_are_exact

#: It stands before quartiles that are estimates.
ABOUT = "≈"
#: It stands for a standardised difference where neither side varies, so that it has no unit.
NO_OVERLAP = "no overlap"
#: A cluster's spread sets its column's digits only down to this share of the overall spread. Below
#: that, one nearly constant cluster would give every other a long row of digits.
_FINEST_SHARE = 0.01
#: Means get the digits that suit a span of this many standard deviations. A standard deviation then
#: has two or three digits, as in 4.9 and 24.1, which is what journals ask for.
_SPAN_IN_SDS = 3
#: A quartile is known only to within a bin, so it gets two digits of the quartiles' range.
_COARSER = 10
#: Between quartiles on both sides of zero, a median within this share of their range is shown as 0.
_UNRESOLVED = 0.05
#: Quartiles of whole numbers that are this far apart are rounded to whole numbers too.
_WIDE_WHOLE_RANGE = 10
#: A mean with no known spread gets the digits of one that is so many times its margin.
_MARGINS_IN_A_SPREAD = 10


class FigureText:
    """Writes one column's figures. Its means all get the same digits, which suit its spread."""

    def __init__(self, column: ColumnFigures) -> None:
        self._column = column
        self._is_whole = column.is_whole
        # Where noise hides the spread, the mean's margin says which digits mean anything.
        overall = column.overall.sd or _MARGINS_IN_A_SPREAD * (
            column.overall.margin_of("mean") or 0
        )
        narrowest = min((one.sd for one in column.by_cluster if one.sd), default=overall)
        self._spread = max(min(narrowest, overall), _FINEST_SHARE * overall)

    def number(self, value: float | None) -> str:
        """Write a mean or a standard deviation."""
        return BLANK if value is None else measure(value, _SPAN_IN_SDS * self._spread)

    def count(self, figures: Figures) -> str:
        if figures.count is None:
            return BLANK
        return count_with_margin(figures.count, figures.margin_of("count"))

    def missing(self, figures: Figures) -> str:
        return count_with_margin(figures.missing, figures.margin_of("missing"))

    def mean(self, figures: Figures) -> str:
        return with_margin(self.number(figures.mean), figures.margin_of("mean"))

    def in_full(self, figures: Figures) -> list[str]:
        """Write the mean, the standard deviation and the quartiles, each with any margin."""
        margins = figures.margins.quartiles if figures.margins else (None, None, None)
        sd = with_margin(self.number(figures.sd), figures.margin_of("sd"))
        return [
            self.mean(figures),
            sd,
            *map(with_margin, self.quartiles(figures), margins, strict=True),
        ]

    def mean_and_sd(self, figures: Figures) -> str:
        if figures.mean is None:
            return BLANK
        return f"{self.number(figures.mean)} ({self.number(figures.sd)})"

    def quartiles(self, figures: Figures) -> list[str]:
        """Write the first quartile, the median and the third quartile. Estimates get a sign."""
        sign = "" if quartiles_are_exact(self._column, figures) else ABOUT
        return [text if text == BLANK else sign + text for text in self._quartiles(figures)]

    def median_and_quartiles(self, figures: Figures) -> str:
        first, median, third = self._quartiles(figures)
        sign = "" if quartiles_are_exact(self._column, figures) else ABOUT
        return BLANK if median == BLANK else f"{sign}{median} [{first}, {third}]"

    def _quartiles(self, figures: Figures) -> list[str]:
        if figures.sd and quartiles_are_exact(self._column, figures):
            return [plain(value or 0) for value in figures.quartiles]
        first, _, third = figures.quartiles
        if first is None or third is None or first == third:
            first, third = 0.0, figures.sd or (self._spread if figures.margins else 0.0)
        return [self._quartile(value, first, third) for value in figures.quartiles]

    def stretch(self, spans: Sequence[Span]) -> str:
        """Say where some rising spans lie, as in "−99", "between 20 and 80" or "at least 900"."""
        low, high = min(span.low for span in spans), max(span.high for span in spans)
        if low == high:
            return plain(low)
        if isinf(low):
            return f"at most {plain(high)}" if isfinite(high) else "of any size"
        if isinf(high):
            return f"at least {plain(low)}"
        return "between {} and {}".format(*(self._edge(one, high - low) for one in (low, high)))

    def _edge(self, value: float, width: float) -> str:
        return plain(value) if self._is_whole or value == round(value) else measure(value, width)

    def _quartile(self, value: float | None, first: float, third: float) -> str:
        if value is None:
            return BLANK
        spread = third - first
        if self._is_whole:
            return plain(round(value) if spread >= _WIDE_WHOLE_RANGE else value)
        if first > 0:  # Bins narrow towards zero, so a small value is known as well as a large one.
            spread = min(spread, value)
        elif first < 0 < third and abs(value) < _UNRESOLVED * spread:
            return "0"
        return measure(value, _COARSER * spread)


def count_text(count: int | None) -> str:
    return BLANK if count is None else whole(count)


def share_text(count: float | None, total: int | None) -> str:
    return percent(count / total) if count is not None and total else BLANK


def count_and_share(count: int | None, total: int | None) -> str:
    """Write "12 (3.4%)". Of no rows there is no share, and so no figure at all."""
    if count is None or not total:
        return BLANK
    return f"{whole(count)} ({share_text(count, total)})"


def difference_text(difference: float | None) -> str:
    """Write a standardised difference, which may be infinite (`differences.py`)."""
    if difference is None:
        return BLANK
    return NO_OVERLAP if isinf(difference) else signed(difference, 2)


def correlation_text(correlation: float | None) -> str:
    return BLANK if correlation is None else signed(correlation, 2)


#: The functions that a template can use, as in `{{ missing | count_and_share(rows) }}`.
FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (count_text, count_and_share, difference_text, correlation_text)
}
