"""Estimating clusters' figures from a pool, where the sites cannot or did not sum their rows.

A peak gives its rows' count and mean exactly, and their spread only as one radius over all columns.
So a column's spread within a peak is taken to be an equal share of that radius. A cluster is taken
to be its peaks' rows, although a row near a border may have got another label than its peak.
"""

from collections.abc import Sequence
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np

from efdpc_common.storage.arrays import Bools, Floats, Ints
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Margins as PoolMargins
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.description.findings import ColumnFigures, Description, Figures, Margins
from efdpc_common.tasks.description.from_moments import difference_in_share, standardised_difference


def profile_from_pool(
    pool: Pool, labels: Ints | None = None, clusters: Sequence[int] | None = None
) -> Description:
    """Profile the pool's own clusters, or others for which each peak has one of the `labels`.

    Under the cosine distance, the figures are those of the rows' directions.
    """
    margins = pool.margins() if labels is None and clusters is None else None
    labels = pool.labels if labels is None else labels
    clusters = pool.clusters.tolist() if clusters is None else clusters
    peaks = _in_users_units(pool)
    overall = peaks.moments(np.ones(len(labels), bool))
    by_cluster = [(peaks.moments(labels == one), peaks.moments(labels != one)) for one in clusters]

    columns = []
    for name, start in zip(pool.columns.features, pool.columns.starts, strict=True):
        values = pool.columns.categories.get(name, ())
        column = ColumnFigures(
            name=name,
            values=values,
            source="pool",
            overall=_figures(overall, None, start, values),
            by_cluster=tuple(_figures(own, rest, start, values) for own, rest in by_cluster),
        )
        columns.append(_with_margins(column, start, pool, margins) if margins else column)
    return Description(
        task="profile",
        rows=overall.rows,
        columns=tuple(columns),
        noise=pool.noise,
        clusters=tuple(clusters),
        sizes=tuple(own.rows for own, _ in by_cluster),
        size_margins=tuple(margins.sizes.tolist()) if margins else (),
    )


def _with_margins(
    column: ColumnFigures, start: int, pool: Pool, found: PoolMargins
) -> ColumnFigures:
    """Add each cluster's margins, in the users' units. A spread is rough, and has none."""
    by_cluster = []
    for figures, cluster, size, scaled in zip(
        column.by_cluster, pool.clusters, found.sizes.tolist(), found.means, strict=True
    ):
        own = pool.peaks.take(pool.labels == cluster)
        mean = np.average(own.means, axis=0, weights=own.masses)
        low, high = pool.scaling.undo(np.array([mean - scaled, mean + scaled]))
        margin = float(high[start] - low[start]) / 2
        margins = Margins(count=size, missing=0, bin=hypot(size, margin * (figures.count or 0)))
        if not column.values:
            difference = margin * sqrt(2) / figures.sd if figures.sd else None
            margins = margins.but(bin=0, mean=margin, difference=difference)
        by_cluster.append(figures.but(margins=margins))
    return column.but(by_cluster=tuple(by_cluster))


def fill_from_pool(description: Description, model: Model, pool: Pool) -> Description:
    """Give the columns that the sites withheld their estimates. The model must be from the pool."""
    if pool.scaling.is_cosine:
        return description  # Directions say nothing of the columns' own means.
    kept = [pool.columns.names.index(name) for name in model.columns.names]
    labels = model.assign(pool.scaling.undo(pool.peaks.means)[:, kept]).cluster
    estimates = profile_from_pool(pool, labels, description.clusters).columns
    by_name = {(column.name, column.values): column for column in estimates}

    def with_sites_gaps(estimate: Figures, told: Figures) -> Figures:
        return estimate.but(missing=told.missing)

    columns = []
    for column in description.columns:
        estimate = by_name.get((column.name, column.values))
        if column.source == "withheld" and estimate:
            column = estimate.but(
                overall=with_sites_gaps(estimate.overall, column.overall),
                by_cluster=tuple(
                    map(with_sites_gaps, estimate.by_cluster, column.by_cluster, strict=True)
                ),
            )
        columns.append(column)
    return description.but(columns=tuple(columns))


class _Moments(NamedTuple):
    """Some peaks' rows together. Each array has an entry for each column."""

    rows: int
    mean: Floats
    sd: Floats


class _Peaks(NamedTuple):
    masses: Floats
    means: Floats
    #: The variance of each peak's rows, in each column.
    variances: Floats

    def moments(self, chosen: Bools) -> _Moments:
        masses = self.masses[chosen]
        total = float(masses.sum())
        if not total:
            nothing = np.zeros(self.means.shape[1])
            return _Moments(0, nothing, nothing)
        mean = masses @ self.means[chosen] / total
        scatter = masses @ ((self.means[chosen] - mean) ** 2 + self.variances[chosen])
        return _Moments(round(total), mean, np.sqrt(scatter / max(total - 1, 1)))


def _in_users_units(pool: Pool) -> _Peaks:
    """Stand in for each peak by two points, one standard deviation to either side of its mean.

    Undoing a transform at the mean alone would give too low a figure for a skewed column.
    """
    peaks, scaling = pool.peaks, pool.scaling
    varies = np.ones(peaks.means.shape[1], bool)
    varies[list(scaling.constant)] = False
    sd = np.outer(peaks.radii, varies) / sqrt(max(int(varies.sum()), 1))
    low, high = scaling.undo(peaks.means - sd), scaling.undo(peaks.means + sd)
    return _Peaks(peaks.masses, (low + high) / 2, ((high - low) / 2) ** 2)


def _figures(own: _Moments, rest: _Moments | None, start: int, values: Sequence[str]) -> Figures:
    """Describe the feature whose numbers begin at `start`. A cluster has the `rest` of the rows."""
    figures = Figures(count=own.rows, missing=0)
    if values:
        counts = _counts(own, start, values)
        if rest is None:
            return figures.but(counts=counts)
        others = _counts(rest, start, values)
        differences = {
            value: difference_in_share(counts[value], own.rows, others[value], rest.rows)
            for value in values
        }
        return figures.but(counts=counts, differences=differences)
    if not own.rows:
        return figures
    mean, sd = float(own.mean[start]), float(own.sd[start])
    figures = figures.but(mean=mean, sd=sd if own.rows > 1 else None)
    if rest is None or min(own.rows, rest.rows) < 2:
        return figures
    others_mean, others_sd = float(rest.mean[start]), float(rest.sd[start])
    return figures.but(difference=standardised_difference(mean, sd, others_mean, others_sd))


def _counts(moments: _Moments, start: int, values: Sequence[str]) -> dict[str, int]:
    shares = np.clip(moments.mean[start : start + len(values)], 0, 1)
    return {value: round(share * moments.rows) for value, share in zip(values, shares, strict=True)}
