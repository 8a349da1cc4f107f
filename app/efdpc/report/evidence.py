"""The pool's verdict and its clusters' stability, in words."""

from typing import NamedTuple

import numpy as np

from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.scaling import list_columns

#: A cluster with less stability than this is called unstable. docs/benchmarks.md shows how often
#: such clusters change when the rows are drawn again.
UNSTABLE = 0.8
#: So many doubtful clusters are named, and the rest are counted.
_MOST_NAMED = 5


class Evidence(NamedTuple):
    #: Whether the data has clusters. It is empty if the pool has no verdict.
    verdict: str
    #: Which clusters are unstable, or may be noise. It is empty if none is.
    doubt: str
    #: Whether the clusters are only pieces of one cloud.
    is_cut_cloud: bool


def evidence(pool: Pool) -> Evidence:
    is_cut_cloud = pool.verdict == "one cloud" and len(pool.clusters) > 1
    doubts = filter(None, (_on_unstable(pool), _on_those_within_noise(pool)))
    return Evidence(_verdict(pool), " ".join(doubts), is_cut_cloud)


def stability_by_cluster(pool: Pool) -> dict[int, float]:
    """It is empty if the pool has no such figures.

    They are rounded as they are shown, so that no cluster with 0.80 is said to be under 0.8.
    """
    if pool.stability is None:
        return {}
    return dict(zip(pool.clusters.tolist(), pool.stability.round(2).tolist(), strict=True))


def _verdict(pool: Pool) -> str:
    k = len(pool.clusters)
    if pool.verdict is None:
        return ""
    if pool.ignored:
        return _without_ignored(pool)
    if pool.verdict == "clusters":
        shown = "The data has clusters: gaps or valleys in its density set groups of rows apart."
        if pool.noise and pool.noise.too_few_rows:
            shown = "The data may have clusters, but there are too few rows to be sure."
        return shown if k > 1 else f"{shown} One was asked for, so they are shown together."
    cloud = "The data looks like one cloud: no clear gap or valley sets any group of rows apart."
    if k == 1:
        return cloud
    return f"{cloud} These {k} clusters are pieces of it, and their borders could lie elsewhere."


def _without_ignored(pool: Pool) -> str:
    """The peaks' rows were chosen by all columns, so in the others a peak is a blurred mean."""
    ignored = list_columns(range(len(pool.ignored)), pool.ignored)
    if pool.verdict == "clusters":
        seen, error = "fall into groups", "make groups that the rows do not have"
    else:
        seen, error = "look like one cloud", "hide clusters that the rows have"
    return (
        f"This pool cannot tell whether the data has clusters without {ignored}. Its peaks then "
        f"{seen}, but the sites formed them from all the columns, which can {error}. Only a job "
        "that leaves the same out from the start can tell."
    )


def _on_unstable(pool: Pool) -> str:
    figures = stability_by_cluster(pool)
    unstable = [cluster for cluster, figure in figures.items() if figure < UNSTABLE]
    if not unstable:
        return ""
    return (
        f"{_these_are(unstable)} unstable (under {UNSTABLE}), and may well change if a few rows do."
    )


def _on_those_within_noise(pool: Pool) -> str:
    """Stability cannot show this, because a resample of the pool keeps the same noise."""
    margins = pool.margins()
    if margins is None or len(pool.clusters) == 1:
        return ""
    sizes = np.bincount(pool.labels, pool.peaks.masses)[pool.clusters]
    faint = pool.clusters[sizes < margins.sizes].tolist()
    if not faint:
        return ""
    return f"{_these_are(faint)} smaller than the margin, and may be only noise, however stable."


def _these_are(clusters: list[int]) -> str:
    """Begin a sentence, as in "Clusters 2, 5 are"."""
    listed = ", ".join(map(str, clusters[:_MOST_NAMED]))
    if len(clusters) > _MOST_NAMED:
        listed += f" and {len(clusters) - _MOST_NAMED} more"
    return f"Cluster {listed} is" if len(clusters) == 1 else f"Clusters {listed} are"
