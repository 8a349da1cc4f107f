"""eFDPC-P and eFDPC-G: density peaks on the pool as it lies."""

import numpy as np

from efdpc_common.geometry.density import (
    highest,
    mutual_neighbours,
    published_density,
    separation,
    squared_distances,
)
from efdpc_common.geometry.peaks import Peaks
from efdpc_server.clustering.cuts import Cut


def published_cut(peaks: Peaks, k: int, *, spread: bool) -> Cut:
    """A peak takes its nearest global peak: by shortest path if `spread`, or else directly."""
    squared = squared_distances(peaks.means)
    rho = published_density(peaks.masses, peaks.means, squared, k)
    delta, _ = separation(rho, squared)
    centres = highest(rho, delta, k)
    labels = squared[:, centres].argmin(axis=1)
    if spread:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        lengths = csr_array(mutual_neighbours(squared) * (np.sqrt(squared) + 1e-300))
        paths = dijkstra(lengths, indices=centres)
        reached = np.isfinite(paths.min(axis=0))
        labels = paths.argmin(axis=0)
        labels[~reached] = labels[reached][squared[~reached][:, reached].argmin(axis=1)]
    labels[centres] = np.arange(k)
    return Cut(labels, rho, delta, centres, "the scaled features")
