"""All the notes on a pool, which the terminal, the report and the estimator give alike."""

import shlex

import numpy as np

from efdpc.report.warnings import FOLLOWED, category_notes, variance_between_clusters
from efdpc.report.wording import figure
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.scaling import list_columns
from efdpc_server.clustering.columns import two_valued_columns

#: At most this many features, and at most half of them all, count as a few.
_FEW = 3
#: They alone decide the clusters if they make up this share of the variance between clusters.
_DECIDING = 0.9
#: Columns are in unlike units if the widest has this many times the spread of the median one.
_UNLIKE = 20


def pool_notes(pool: Pool) -> list[str]:
    """Say what was done to the columns, and warn of what may mislead."""
    used = pool.as_clustered()
    return [
        *used.scaling.notes(used.columns.names),
        *pool.notes,
        *_unit_notes(used),
        *(category_notes(used) or _deciding_notes(used)),
    ]


def _unit_notes(pool: Pool) -> list[str]:
    """Warn of columns that were not scaled, although their spreads are far apart."""
    scaling, names = pool.scaling, pool.columns.names
    if scaling.centre.any() or (scaling.spread != 1).any() or scaling.is_cosine:
        return []
    spreads = np.sqrt(np.average(_centred(pool) ** 2, axis=0, weights=pool.peaks.masses))
    # The rare values of a text feature have little spread, and that is no matter of units.
    numeric = [j for j, name in enumerate(names) if name in pool.columns.features]
    varying = sorted((j for j in numeric if np.ptp(pool.peaks.means[:, j])), key=spreads.item)
    if len(varying) < 2:
        return []
    median, widest = varying[(len(varying) - 1) // 2], varying[-1]
    if spreads[widest] <= _UNLIKE * spreads[median]:
        return []
    return [
        f'The columns were not scaled, and "{names[widest]}" spreads far more than '
        f'"{names[median]}" ({figure(spreads[widest])} against {figure(spreads[median])}), so it '
        "outweighs it. If their units differ, use --scale standard."
    ]


def _deciding_notes(pool: Pool) -> list[str]:
    """Warn of a few features that alone set the clusters apart."""
    if len(pool.clusters) < 2 or len(pool.columns.features) < 2 or pool.scaling.is_cosine:
        return []
    mean = np.average(pool.peaks.means, axis=0, weights=pool.peaks.masses)
    between = variance_between_clusters(pool, mean)
    if deciding := _few_that_decide(pool, between):
        what = "The clusters differ almost only in"
    elif deciding := _followed_answers(pool, between, mean):
        what = "The clusters largely follow the two values of"
    else:
        return []
    listed = list_columns(range(len(deciding)), deciding)
    flags = " ".join(f"--ignore {shlex.quote(name)}" for name in deciding)
    return [f"{what} {listed}. To see what the other columns show, recluster with {flags}."]


def _few_that_decide(pool: Pool, between: Floats) -> list[str]:
    """The fewest features that make up nearly all variance between clusters, if they are few."""
    columns = pool.columns
    parts = dict(zip(columns.names, between.tolist(), strict=True))
    parts |= {name: between[where].sum() for name, where in columns.indicators.items()}
    ranked = sorted(columns.features, key=lambda name: -parts[name])
    for count in range(1, min(_FEW, len(ranked) // 2) + 1):
        if sum(parts[name] for name in ranked[:count]) > _DECIDING * between.sum():
            return ranked[:count]
    return []


def _followed_answers(pool: Pool, between: Floats, mean: Floats) -> list[str]:
    """The two-valued numeric features that the clusters follow, if they are few."""
    means, columns = pool.peaks.means, pool.columns
    # The variance of a column with two values follows from those and from its mean.
    variance = (mean - means.min(axis=0)) * (means.max(axis=0) - mean)
    followed = np.flatnonzero(two_valued_columns(means) & (between > FOLLOWED * variance))
    names = [columns.names[j] for j in followed if columns.names[j] in columns.features]
    return names if len(names) <= min(_FEW, len(columns.features) - 1) else []


def _centred(pool: Pool) -> Floats:
    means = pool.peaks.means
    centred: Floats = means - np.average(means, axis=0, weights=pool.peaks.masses)
    return centred
