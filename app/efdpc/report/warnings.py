"""Warnings that the clusters may reflect the form of the tables, rather than what was measured.

There are two such cases. A text column becomes columns of 0 and 1, whose gaps can outweigh every
measurement, so that the clusters only repeat its categories. And a site that uses other units or
codes has rows far from all others, which then make clusters of their own.

The thresholds here are rules of thumb. They decide only whether a note is shown: a lower one gives
more notes, and more false alarms among them.
"""

import shlex
from collections import Counter
from collections.abc import Mapping

import numpy as np

from efdpc.report.wording import figure
from efdpc_common.storage.arrays import Bools, Floats
from efdpc_common.tasks.clustering.pool import Pool

#: The clusters follow a text column if they explain more than this fraction of its variance.
FOLLOWED = 0.75
#: The text columns together set the clusters apart if they make up more than this fraction of the
#: variance between clusters. Each is then named if its part is over `_NOTABLE` times the largest.
_DOMINANT = 0.5
_NOTABLE = 0.25
#: A category with at least this fraction of the rows has them all, but for rounding.
_ALL_ROWS = 1 - 1e-9

#: A cluster is a site's own if the site has more than this fraction of its rows. The site stands
#: apart if more than this fraction of its rows lie in its own clusters, and of other rows outside.
NEARLY_ALL = 0.9
#: If more sites than this stand apart, one note counts them instead of naming each.
MOST_SITES = 3


def category_notes(pool: Pool) -> tuple[str, ...]:
    """Warn of text columns that the clusters follow, or that do most to set them apart."""
    columns = pool.columns
    has_text_and_numbers = 0 < len(columns.categories) < len(columns.features)
    if not has_text_and_numbers or len(pool.clusters) < 2:
        return ()
    deciding = _deciding_text_columns(pool)
    if not deciding:
        return ()
    listed = ", ".join(f'"{name}"' for name in deciding)
    flags = " ".join(f"--ignore {shlex.quote(name)}" for name in deciding)
    return (
        f"The clusters largely follow the categories of {listed}. To see what the other columns "
        f"show, use {flags} in place of --one-hot (`ignore` in a job).",
    )


def _deciding_text_columns(pool: Pool) -> list[str]:
    """List the text columns to warn of, in the table's order. All variances are in scaled units."""
    mean = np.average(pool.peaks.means, axis=0, weights=pool.peaks.masses)
    between = variance_between_clusters(pool, mean)
    raw_mean = pool.scaling.undo(mean)

    explained = {}
    deciding = set()
    for name, its_columns in pool.columns.indicators.items():
        # A column of 0 and 1 has the fraction p of ones as its mean, and p(1 − p) as its variance.
        fractions = raw_mean[its_columns]
        variance = (fractions * (1 - fractions) / pool.scaling.spread[its_columns] ** 2).sum()
        explained[name] = between[its_columns].sum()
        varies = fractions.max() < _ALL_ROWS
        if varies and explained[name] > FOLLOWED * variance:
            deciding.add(name)

    if sum(explained.values()) > _DOMINANT * between.sum():
        largest = max(explained.values())
        deciding |= {name for name, part in explained.items() if part > _NOTABLE * largest}
    return [name for name in explained if name in deciding]


def variance_between_clusters(pool: Pool, mean: Floats) -> Floats:
    """Measure, for each column, how the clusters' means vary around the `mean` of all rows."""
    masses = pool.peaks.masses
    variance = np.zeros_like(mean)
    for cluster in pool.clusters:
        inside = pool.labels == cluster
        variance += (_mean_of(pool, inside) - mean) ** 2 * masses[inside].sum() / masses.sum()
    return variance


def site_notes(pool: Pool, sizes: Mapping[str, Mapping[int, int]]) -> tuple[str, ...]:
    """Warn of sites that have their clusters to themselves.

    `sizes[site][cluster]` is how many of that site's rows were labelled with that cluster.
    """
    apart = _sites_apart(sizes)
    if len(apart) > MOST_SITES:
        return (
            f"{len(apart):,} of the {len(sizes):,} sites each shared practically no cluster with "
            "the others in this run. Check that all sites use the same units and codes.",
        )
    named = list(apart)
    if len(sizes) == 2:
        named = named[:1]  # The note on the second of two sites would say the same in reverse.
    return tuple(
        f"{site} shared practically no cluster with the other sites in this run. "
        f"{_contrast(pool, apart[site])}. Check that all sites use the same units and codes."
        for site in named
    )


def _sites_apart(sizes: Mapping[str, Mapping[int, int]]) -> dict[str, list[int]]:
    """Find the sites that stand apart, each with its own clusters. See `NEARLY_ALL`."""
    all_sizes = Counter[int]()
    for site_sizes in sizes.values():
        all_sizes.update(site_sizes)

    apart = {}
    for site, site_sizes in sizes.items():
        own_clusters = [c for c, rows in site_sizes.items() if rows > NEARLY_ALL * all_sizes[c]]
        its_rows = sum(site_sizes.values())
        its_rows_inside = sum(site_sizes[c] for c in own_clusters)
        other_rows = all_sizes.total() - its_rows
        other_rows_inside = sum(all_sizes[c] for c in own_clusters) - its_rows_inside

        stays_inside = its_rows_inside > NEARLY_ALL * its_rows
        others_stay_outside = other_rows_inside < (1 - NEARLY_ALL) * other_rows
        if stays_inside and others_stay_outside:
            apart[site] = own_clusters
    return apart


def _contrast(pool: Pool, own_clusters: list[int]) -> str:
    """Name the column in which a site differs most from the others, with the two means.

    The peaks of the site's own clusters stand in for its rows, so no file is read again.
    """
    inside = np.isin(pool.labels, own_clusters)
    its_mean = _mean_of(pool, inside)
    others_mean = _mean_of(pool, ~inside)
    column = int(abs(its_mean - others_mean).argmax())
    name = pool.columns.names[column]
    there = figure(float(pool.scaling.undo(its_mean)[column]))
    elsewhere = figure(float(pool.scaling.undo(others_mean)[column]))
    return f'"{name}" differs most: about {there} there, {elsewhere} elsewhere'


def _mean_of(pool: Pool, chosen: Bools) -> Floats:
    """Return the scaled mean of the rows behind the `chosen` peaks."""
    mean: Floats = np.average(pool.peaks.means[chosen], axis=0, weights=pool.peaks.masses[chosen])
    return mean
