"""Measures the distance from rows to each cluster, which is that to its nearest prototype.

All points here are scaled, and measured from an origin among the clusters. Under a model's metric
M, a step s has the squared length |s|² + |Ms|². With G = 1 + MᵀM, the squared distance from a row x
to a prototype p is therefore

    |x|² + |Mx|² + (−2Gp, pᵀGp) · (x, 1).

Only the last term depends on p. One matrix product gives it for many rows and prototypes, and the
first two terms are added once each cluster's lowest has been found.

A row must get the same label, to the last bit, whichever rows it is labelled with and however many
threads there are. BLAS picks its kernel by the shape of a product, and kernels round differently.
So rows always enter a product in blocks of one size, and the last block is padded.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from efdpc_common.storage.arrays import Floats, Ints

#: Every matrix product has this many rows. A larger block wastes more work on padding when there
#: are few rows. Any change can alter the last bits of the memberships.
_BLOCK_ROWS = 192
#: Rows with at least this many features are wide: a single block of them is work enough for a call.
_LEAST_WIDE_FEATURES = 256
#: Narrow rows are searched this many blocks at a time. More blocks fall out of the processor's
#: cache, and fewer spend more of their time in Python.
_NARROW_BLOCKS = 16
#: A product takes this many prototypes, or as many as there are features if that is more. The same
#: trade between the cache and Python applies.
_LEAST_PROTOTYPES_PER_PRODUCT = 24


class _PrototypeGroup(NamedTuple):
    """The prototypes that go into one product."""

    #: One row of (−2Gp, pᵀGp) for each prototype p.
    factors: Floats
    #: Each cluster that has prototypes in the group, with the rows of `factors` that are its own.
    clusters: list[tuple[int, slice]]


class PrototypeSearch:
    """Finds distances for up to `capacity` rows at a time.

    Write the rows into the array that `buffer` returns, and then call `squared_distances`.
    """

    def __init__(
        self, prototypes: Floats, owners: Ints, metric: Floats | None, expected_rows: int
    ) -> None:
        """Prepare a search. The buffer is kept small if there are few `expected_rows`.

        `owners` gives each prototype's cluster. The clusters are numbered from 0, and every one
        must have a prototype.
        """
        features = prototypes.shape[1]
        self._metric = np.zeros((0, features)) if metric is None else metric
        self._cluster_count = int(owners.max()) + 1
        self._is_wide = features >= _LEAST_WIDE_FEATURES
        most_rows = _BLOCK_ROWS if self._is_wide else _NARROW_BLOCKS * _BLOCK_ROWS
        self.capacity = min(most_rows, _padded(max(expected_rows, 1)))

        by_cluster = np.argsort(owners, kind="stable")
        factors = _factors(prototypes[by_cluster], self._metric)
        group_size = max(features, _LEAST_PROTOTYPES_PER_PRODUCT)
        self._groups = _in_groups(factors, owners[by_cluster], group_size)
        # The last column stays at one, which makes each row (x, 1).
        self._rows = np.ones((self.capacity, features + 1))

    def buffer(self, rows: int) -> Floats:
        """Return the array into which the next so many rows must be written."""
        return self._rows[:rows, :-1]

    def squared_distances(self, norms: Floats) -> Floats:
        """Return the squared distances of the rows in the buffer, as a matrix of clusters × rows.

        `norms` holds |x|² for each of those rows.
        """
        count = len(norms)
        # `blocks` has the shape (blocks, features + 1, rows in a block). What the padding holds
        # does not matter, because its results are cut off below.
        blocks = self._rows[: _padded(count)].reshape(-1, _BLOCK_ROWS, self._rows.shape[1])
        blocks = blocks.transpose(0, 2, 1)
        if not self._is_wide:
            blocks = blocks.copy()  # cheap for narrow rows, and lets each product read in order

        lowest = np.empty((self._cluster_count, len(blocks), _BLOCK_ROWS))
        previous = None
        for group in self._groups:
            products = group.factors @ blocks
            for cluster, own in group.clusters:
                has_one = own.stop - own.start == 1  # Then `min` would only make a copy.
                own_lowest = products[:, own.start] if has_one else products[:, own].min(axis=1)
                if cluster == previous:  # Its prototypes began in the group before this one.
                    np.minimum(lowest[cluster], own_lowest, out=lowest[cluster])
                else:
                    lowest[cluster] = own_lowest
                previous = cluster

        if len(self._metric):
            stretched = self._metric @ blocks[:, :-1]
            lowest += np.square(stretched, out=stretched).sum(axis=1)  # |Mx|²
        squared: Floats = lowest.reshape(self._cluster_count, -1)[:, :count]
        squared += norms
        squared[squared < 0] = 0  # rounding can leave a distance below zero
        return squared


def _factors(prototypes: Floats, metric: Floats) -> Floats:
    """Return a row of (−2Gp, pᵀGp) for each prototype p."""
    # einsum, unlike BLAS, rounds the same way with any number of threads.
    m_p = np.einsum("ij,rj->ir", prototypes, metric)
    g_p = prototypes + np.einsum("ir,rj->ij", m_p, metric)  # Gp = p + Mᵀ(Mp)
    return np.column_stack([-2 * g_p, np.einsum("ij,ij->i", prototypes, g_p)])


def _in_groups(factors: Floats, owners: Ints, size: int) -> list[_PrototypeGroup]:
    """Cut the prototypes, which must be sorted by owner, into groups of at most `size`."""
    groups = []
    for start in range(0, len(owners), size):
        part = slice(start, start + size)
        clusters, firsts, counts = np.unique(owners[part], return_index=True, return_counts=True)
        own_rows = [
            (int(cluster), slice(first, first + count))
            for cluster, first, count in zip(clusters, firsts, counts, strict=True)
        ]
        groups.append(_PrototypeGroup(factors[part], own_rows))
    return groups


def _padded(rows: int) -> int:
    """Round a number of rows up to whole blocks."""
    return ceil(rows / _BLOCK_ROWS) * _BLOCK_ROWS
