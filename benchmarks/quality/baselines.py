"""The six one-round methods that the publication compares with, rebuilt from its descriptions.

Each takes the sites' rows, scaled to [0, 1], and the true k, and returns centres.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.metrics import euclidean_distances, pairwise_distances_argmin
from sklearn.utils.extmath import randomized_svd

from efdpc_common.geometry.density import highest, nearest_neighbours, separation
from efdpc_common.geometry.merging import group_sums
from efdpc_common.storage.arrays import Floats


def _seed(random: Generator) -> int:
    return int(random.integers(2**31))


def _kmeans(rows: Floats, k: int, random: Generator, starts: int = 1) -> Floats:
    model = KMeans(min(k, len(rows)), n_init=starts, random_state=_seed(random))
    return model.fit(rows).cluster_centers_


def k_fed(sites: list[Floats], k: int, random: Generator) -> Floats:
    """Dennis, Li and Smith: k-means on each site's rank-k projection, then on the centres."""
    centres = []
    for rows in sites:
        axes = randomized_svd(rows, min(k, *rows.shape), random_state=_seed(random))[2]
        centres.append(_kmeans(rows @ axes.T, k, random) @ axes)
    return _kmeans(np.vstack(centres), k, random, starts=10)


def fkdc(sites: list[Floats], k: int, random: Generator) -> Floats:
    """Noisy k-means at the sites, then density peaks with shared-nearest-neighbour density."""
    noisy = (rows + random.laplace(0, 0.1, rows.shape) for rows in sites)
    pool = np.vstack([_kmeans(rows, min(len(rows) // 2, 50), random) for rows in noisy])
    distances = euclidean_distances(pool)
    near = np.eye(len(pool))
    np.put_along_axis(near, nearest_neighbours(distances, 19), 1, axis=1)
    shared, through = near @ near.T, (near * distances) @ near.T
    similarity = near * near.T * shared**2 / (through + through.T + 1e-12)
    np.fill_diagonal(similarity, 0)
    rho = similarity.sum(axis=1)
    sparseness = (near * distances).sum(axis=1)
    delta, _ = separation(rho, distances * (sparseness + sparseness[:, None]))
    return pool[highest(rho, delta, k)]


def mufc(sites: list[Floats], k: int, random: Generator) -> Floats:
    """Quantised k-means++ centres with counts; the server redraws that many points in each cell."""
    cell = 1 / np.sqrt(sum(map(len, sites)))
    drawn = []
    for rows in sites:
        seeds, _ = kmeans_plusplus(rows, min(k, len(rows)), random_state=_seed(random))
        nearest = pairwise_distances_argmin(rows, seeds)
        counts = np.bincount(nearest, minlength=len(seeds))
        centres = group_sums(rows, nearest, len(seeds)) / np.maximum(counts, 1)[:, None]
        drawn.append(cell * (np.round(centres / cell)[nearest] + random.random(rows.shape) - 0.5))
    return _kmeans(np.vstack(drawn), k, random)


def _fuzzy_step(rows: Floats, centres: Floats) -> tuple[Floats, Floats]:
    """Numerators and weights of the next centres, for m = 2."""
    squared = np.vecdot(rows, rows)[:, None] - 2 * rows @ centres.T + np.vecdot(centres, centres)
    closeness = 1 / np.maximum(squared, 1e-12)
    weights = (closeness / closeness.sum(axis=1, keepdims=True)) ** 2
    return weights.T @ rows, weights.sum(axis=0)[:, None]


def fed_fcm(sites: list[Floats], k: int, random: Generator) -> Floats:
    """Fuzzy c-means to convergence at each site; centres of the same index are averaged."""
    start, steps = random.random((k, sites[0].shape[1])), []
    for rows in sites:
        centres = start
        for _ in range(100):
            sums, weights = _fuzzy_step(rows, centres)
            before, centres = centres, sums / weights
            if abs(centres - before).max() < 1e-3:
                break
        steps.append((sums, weights))
    return sum(s for s, _ in steps) / sum(w for _, w in steps)


def llf_fcm(sites: list[Floats], k: int, random: Generator) -> Floats:
    """One fuzzy c-means step from shared random centres."""
    start = random.random((k, sites[0].shape[1]))
    steps = [_fuzzy_step(rows, start) for rows in sites]
    return sum(s for s, _ in steps) / sum(w for _, w in steps)


def llf_cm(sites: list[Floats], k: int, random: Generator) -> Floats:
    """One Lloyd step from shared random centres. A site withholds its one-row clusters."""
    start = random.random((k, sites[0].shape[1]))
    sums, counts = np.zeros_like(start), np.zeros((k, 1))
    for rows in sites:
        nearest = pairwise_distances_argmin(rows, start)
        sizes = np.bincount(nearest, minlength=k)[:, None]
        sums += group_sums(rows, nearest, k) * (sizes > 1)
        counts += sizes * (sizes > 1)
    return np.where(counts > 0, sums / np.maximum(counts, 1), start)


BASELINES: dict[str, Callable[[list[Floats], int, Generator], Floats]] = {
    "FKDC": fkdc,
    "k-FED": k_fed,
    "MUFC": mufc,
    "FedFCM": fed_fcm,
    "LLF-FCM": llf_fcm,
    "LLF-CM": llf_cm,
}
