"""From one column's noisy totals to its figures, each with the margin that the noise leaves.

Margins follow from the first-order effect of each total's noise, whose size is public. A figure of
a group whose count does not stand well clear of its own noise is left blank.
"""

from math import hypot, sqrt
from typing import NamedTuple

import numpy as np

from efdpc_common.storage.arrays import Bools, Floats
from efdpc_common.tasks.description.findings import ColumnFigures, Figures, Margins
from efdpc_common.tasks.description.from_moments import (
    difference_in_share,
    standardised_difference,
)
from efdpc_common.tasks.noisy.record import root_with_margin
from efdpc_server.noisy.script import Noisy

#: A group has figures only if its count is over so many times the count's margin.
_MARGINS_IN_A_COUNT = 3
#: A mean is left blank if its margin is over this share of the way from the middle to a bound.
_WIDEST_MEAN_MARGIN = 0.5
#: Noise alone passes so many margins once in 20,000 times.
_MARGINS_IN_AN_OPEN_BIN = 2
_QUARTILES = (0.25, 0.5, 0.75)


class ColumnTotals(NamedTuple):
    """Each has an entry or a line for every group. Sums are of points that run from −1 to 1."""

    rows: Noisy
    #: The last bin has the missing cells.
    bins: Noisy
    #: A category has neither of these. Each square is less a half.
    sums: Noisy | None = None
    squares: Noisy | None = None

    def of(self, groups: Bools) -> ColumnTotals:
        """Return the totals of some groups together."""
        count = int(groups.sum())
        joined = (
            one and Noisy(one.value[groups].sum(axis=0), one.sd * sqrt(count)) for one in self
        )
        return ColumnTotals(*joined)  # type: ignore[arg-type]


def column_figures(
    name: str, values: tuple[str, ...], edges: Floats, totals: ColumnTotals, *, by_cluster: bool
) -> ColumnFigures:
    """A category has `values`. A number's `edges` run from one of its bounds to the other."""

    def figures(groups: Bools) -> Figures:
        own = totals.of(groups)
        return _of_category(own, values) if values else _of_number(own, edges)

    groups = len(totals.rows.value)
    clusters = []
    for is_own in np.eye(groups, dtype=bool) if by_cluster else ():
        own = figures(is_own)
        if groups > 1:
            own = _with_differences(own, figures(~is_own))
        clusters.append(_without_a_lost_spread(own))
    return ColumnFigures(
        name=name,
        values=values,
        overall=_without_a_lost_spread(figures(np.ones(groups, bool))),
        by_cluster=tuple(clusters),
        edges=() if values else tuple(edges.tolist()),
    )


def _counted(totals: ColumnTotals) -> tuple[Figures, Margins, bool]:
    """Return the counts and their margins, and whether there are enough cells for more figures."""
    missing = float(totals.bins.value[-1])
    count = float(totals.rows.value) - missing
    margins = Margins(
        count=hypot(totals.rows.margin, totals.bins.margin),
        missing=totals.bins.margin,
        bin=totals.bins.margin,
    )
    figures = Figures(count=max(round(count), 0), missing=max(round(missing), 0), margins=margins)
    return figures, margins, count > _MARGINS_IN_A_COUNT * margins.count


def _of_category(totals: ColumnTotals, values: tuple[str, ...]) -> Figures:
    figures, margins, is_enough = _counted(totals)
    counts = totals.bins.as_counts()[:-1].tolist()
    if not (is_enough and any(counts)):
        return figures
    # Its count is that of its values, so that their shares add up.
    return figures.but(
        count=sum(counts),
        counts=dict(zip(values, counts, strict=True)),
        margins=margins.but(count=margins.bin * sqrt(len(values))),
    )


def _of_number(totals: ColumnTotals, edges: Floats) -> Figures:
    figures, margins, is_enough = _counted(totals)
    assert totals.sums and totals.squares
    if not (is_enough and figures.count):
        return figures
    count = figures.count
    mean = float(np.clip(totals.sums.value / count, -1, 1))
    mean_margin = hypot(totals.sums.margin, mean * margins.count) / count
    if mean_margin > _WIDEST_MEAN_MARGIN:
        return figures

    centred_square = float(totals.squares.value) / count
    variance = float(np.clip(centred_square + 0.5 - mean**2, 0, 1))
    variance_margin = (
        hypot(
            totals.squares.margin,
            2 * mean * totals.sums.margin,
            (2 * mean**2 - centred_square) * margins.count,
        )
        / count
        + mean_margin**2
    )
    sd, sd_margin = root_with_margin(variance, variance_margin)

    middle, half_range = (edges[-1] + edges[0]) / 2, (edges[-1] - edges[0]) / 2
    bins = Noisy(totals.bins.value[:-1], totals.bins.sd)
    quartiles, quartile_margins = zip(
        *(_quantile(share, bins, edges) for share in _QUARTILES), strict=True
    )
    return figures.but(
        mean=float(middle + mean * half_range),
        sd=float(sd * half_range),
        quartiles=quartiles,
        histogram=_histogram(bins),
        margins=margins.but(
            mean=float(mean_margin * half_range),
            sd=float(sd_margin * half_range),
            quartiles=quartile_margins,
        ),
    )


def _without_a_lost_spread(figures: Figures) -> Figures:
    """Leave a standard deviation blank unless it stands clear of its noise."""
    if figures.sd is None or figures.sd > (figures.margin_of("sd") or 0):
        return figures
    assert figures.margins
    return figures.but(sd=None, margins=figures.margins.but(sd=None))


def _histogram(bins: Noisy) -> tuple[int, ...]:
    """An open bin that noise alone could fill is left empty, or it would pass for far values."""
    counts = bins.as_counts().tolist()
    for end in (0, -1):
        if counts[end] < _MARGINS_IN_AN_OPEN_BIN * bins.margin:
            counts[end] = 0
    return tuple(counts)


def _quantile(share: float, bins: Noisy, edges: Floats) -> tuple[float | None, float | None]:
    """Return a quantile and its margin. It is blank if it may lie beyond the bounds."""
    total = float(bins.value.sum())
    # Counts below 0 are kept, since raising them would bias the sums.
    below_each_edge = np.maximum.accumulate(np.cumsum(bins.value)[:-1])
    rank = share * total
    if total <= 0 or not below_each_edge[0] <= rank <= below_each_edge[-1]:
        return None, None
    bins_below = int(np.searchsorted(below_each_edge, rank)) + 1
    bins_above = len(bins.value) - bins_below
    rank_margin = bins.margin * sqrt((1 - share) ** 2 * bins_below + share**2 * bins_above)
    ranks = [rank - rank_margin, rank, rank + rank_margin]
    lowest, value, highest = np.interp(ranks, below_each_edge, edges).tolist()
    return value, max(value - lowest, highest - value)


def _with_differences(own: Figures, others: Figures) -> Figures:
    """Add how a cluster differs from all the other rows."""
    assert own.margins and others.margins
    if own.counts and others.counts:
        return _with_differences_in_shares(own, others)
    if own.mean is None or others.mean is None or own.sd is None or others.sd is None:
        return own
    unit = hypot(own.sd, others.sd) / sqrt(2)
    unit_margin = hypot(own.margins.sd or 0, others.margins.sd or 0) / sqrt(2)
    if unit <= unit_margin:  # The spreads are lost in the noise, so there is no unit.
        return own
    difference = standardised_difference(own.mean, own.sd, others.mean, others.sd)
    assert difference is not None
    margin = hypot(own.margins.mean or 0, others.margins.mean or 0, difference * unit_margin) / unit
    return own.but(difference=difference, margins=own.margins.but(difference=margin))


def _with_differences_in_shares(own: Figures, others: Figures) -> Figures:
    assert own.margins and others.margins and own.count and others.count
    share_margin = hypot(own.margins.count / own.count, others.margins.count / others.count)
    differences: dict[str, float | None] = {}
    margins = []
    for value, count in own.counts.items():
        shares = count / own.count, others.counts[value] / others.count
        variance = sum(share * (1 - share) for share in shares) / 2
        if variance > share_margin / 2:  # Otherwise noise could make up all of the unit.
            differences[value] = difference_in_share(
                count, own.count, others.counts[value], others.count
            )
            margins.append(share_margin / sqrt(variance))
    return own.but(
        differences=differences, margins=own.margins.but(difference=max(margins, default=None))
    )
