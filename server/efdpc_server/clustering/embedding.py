"""A neighbour embedding (t-SNE; van der Maaten and Hinton, 2008) of a pool in many dimensions."""

import numpy as np

from efdpc_common.geometry.density import nearest_neighbours, squared_distances
from efdpc_common.storage.arrays import Floats

_STEPS = 180


def affinities(points: Floats, perplexity: float) -> Floats:
    """Symmetric Gaussian weights, each point's as wide as gives it `perplexity` neighbours."""
    squared = squared_distances(points)
    each, near = np.arange(len(points))[:, None], nearest_neighbours(squared, int(3 * perplexity))
    gaps = squared[each, near] - squared[each, near[:, :1]]
    gaps /= gaps.mean(axis=1, keepdims=True) + 1e-300
    precision = np.ones((len(points), 1))
    for step in 4 / 2.0 ** np.arange(14):  # bisection on the logarithm
        chances = np.exp(-gaps * precision)
        total = chances.sum(axis=1, keepdims=True)
        chances /= total
        entropy = np.log(total) + precision * (chances * gaps).sum(axis=1, keepdims=True)
        precision *= np.exp(np.where(entropy > np.log(perplexity), step, -step))
    weights = np.zeros(squared.shape)
    weights[each, near] = chances
    return weights + weights.T


def embed(points: Floats) -> Floats:
    """Two coordinates for each of three or more points, which are on their principal axes."""
    from scipy.sparse import csr_array

    n = len(points)
    weights = affinities(points, min(12, n / 3))
    pull = csr_array((weights / weights.sum()).astype(np.float32))
    wanted = pull.data.copy()
    links = np.repeat(np.arange(n) * n, np.diff(pull.indptr)) + pull.indices
    y = (0.1 * points[:, :2] / points[:, :2].std()).astype(np.float32)
    velocity, gain, one = np.zeros_like(y), np.ones_like(y), np.ones((n, 1), np.float32)
    kernel = np.empty((n, n), np.float32)
    for step in range(_STEPS):
        exaggeration = 4 if step < _STEPS / 4 else 1.5
        norms = (y * y).sum(axis=1, keepdims=True)
        np.matmul(np.hstack([y, norms + 1, one]), np.hstack([-2 * y, one, norms]).T, out=kernel)
        np.reciprocal(kernel, out=kernel)  # 1 / (1 + squared distance)
        total = (kernel @ one).sum() - n
        pull.data = exaggeration * wanted * kernel.take(links)
        kernel *= kernel
        lifted = np.hstack([y, one])
        force = pull @ lifted - kernel @ lifted / max(total, 1e-3)
        gradient = force[:, 2:] * y - force[:, :2]
        gain = np.where(gradient * velocity < 0, gain + 0.2, gain * 0.8).clip(0.01)
        velocity = 0.8 * velocity - (n / exaggeration * gain * gradient).clip(-2, 2)
        y = y + velocity
    return np.asarray(y, np.float64)
