"""The pool as a graph of neighbouring peaks, and what a random walk on that graph shows.

A walker seldom leaves a cluster. So with k clusters the walk has k modes that fade slowly, and
peaks of one cluster have nearly the same value in each of them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from efdpc_common.storage.arrays import Floats, Ints
from efdpc_server.clustering.kmeans import memberships

#: A cut is clear if its confusion is under this. More lets graphs cut clouds, unsteadily.
CLEAR = 0.08
#: Added to a cut's confusion, so that of two cuts that sever nothing the more even one wins.
CONFUSION_FLOOR = 0.002

#: Inverse iteration beats a full solver once there are this many peaks for each vector followed.
_PEAKS_PER_VECTOR = 8
_INVERSE_STEPS = 8


class Modes(NamedTuple):
    #: How fast each mode fades, rising from 0.
    rates: Floats
    #: One column for each mode, and one row for each peak.
    vectors: Floats


class Graph:
    """Symmetric link weights between the peaks, and the `count` slowest modes of their walk."""

    def __init__(self, weights: Floats, count: int) -> None:
        self.weights = weights
        self._count = min(count, len(weights))

    @cached_property
    def modes(self) -> Modes:
        roots = np.sqrt(self.weights.sum(axis=1))
        walk = self.weights / roots / roots[:, None]
        values, vectors = _largest_eigenpairs(walk, self._count)
        return Modes(np.maximum(1 - values[::-1], 0), vectors[:, ::-1] / roots[:, None])

    def with_modes(self, count: int) -> Graph:
        """Return the same graph with no more than its `count` slowest modes."""
        fewer = Graph(self.weights, count)
        fewer.modes = Modes(self.modes.rates[:count], self.modes.vectors[:, :count])
        return fewer

    def modes_after(self, factors: Floats) -> Modes:
        """Return the modes as they would be if each peak's links were multiplied by its factor.

        They are sought among mixtures of the present modes (Rayleigh and Ritz's method), which
        costs far less than solving again.
        """
        basis = self.modes.vectors
        degrees = factors * (factors @ self.weights)
        scaled = factors[:, None] * basis
        links = scaled.T @ (self.weights @ scaled)
        overlaps = (basis.T * degrees) @ basis
        orthonormal = np.linalg.inv(np.linalg.cholesky(overlaps)).T
        values, mixtures = np.linalg.eigh(orthonormal.T @ links @ orthonormal)
        return Modes(np.maximum(1 - values[::-1], 0), basis @ orthonormal @ mixtures[:, ::-1])

    def confusion(self, labels: Ints, k: int) -> float:
        """How little a peak's cluster tells of its neighbour's: 0 for all, and 1 for nothing.

        It is the entropy of a neighbour's cluster given the peak's own, over the entropy of the
        clusters. Splitting off a few stray peaks tells little, so it gains no advantage from
        severing few links.
        """
        members = memberships(labels, k)
        pairs = members @ self.weights @ members.T
        pairs /= pairs.sum()
        alone = _entropy(pairs.sum(axis=1))
        return (_entropy(pairs) - alone + CONFUSION_FLOOR) / (alone + 1e-12)


def modes_needed(k: int) -> int:
    """How many modes of a graph serve a cut into k clusters, and the check of its stability."""
    return 2 * k + 2


def _largest_eigenpairs(walk: Floats, count: int) -> tuple[Floats, Floats]:
    """Of a symmetric matrix with no eigenvalue over 1, in rising order."""
    from scipy.linalg import cho_factor, cho_solve, eigh

    size = len(walk)
    followed = count + count // 2 + 8  # spare vectors make the wanted ones converge sooner
    if size <= _PEAKS_PER_VECTOR * followed:
        # The tiny ramp splits equal eigenvalues, which LAPACK's subset drivers can fail on.
        ramped = walk - np.diag(np.linspace(0, 1e-10, size))
        return eigh(ramped, subset_by_index=(size - count, size - 1), driver="evx")
    # A whole block is iterated because a graph in pieces has several equal eigenvalues.
    shifted = -walk
    np.fill_diagonal(shifted, 1 + 1e-6 - walk.diagonal())
    # The transpose is the same matrix, in the layout that LAPACK can factor in place.
    factor = cho_factor(shifted.T, overwrite_a=True, check_finite=False)
    block = np.random.default_rng(0).normal(size=(size, followed))
    for _ in range(_INVERSE_STEPS):
        block = np.linalg.qr(cho_solve(factor, block, check_finite=False))[0]
    values, mixtures = np.linalg.eigh(block.T @ walk @ block)
    return values[-count:], block @ mixtures[:, -count:]


def _entropy(shares: Floats) -> float:
    return float(-(shares * np.log(shares + 1e-300)).sum())
