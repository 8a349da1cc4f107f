"""Finds nearest neighbours by exact distance, a block of points at a time to bound the memory."""

import numpy as np
from scipy.spatial.distance import cdist

from efdpc_common.storage.arrays import Floats, Ints

#: How many distances are held at a time (32 MiB). It affects memory and speed, but not the result.
_BLOCK_DISTANCES = 2**22


def nearest(points: Floats, among: Floats, count: int) -> tuple[Ints, Floats]:
    """Find the `count` rows of `among` that are nearest each point, or all if there are fewer.

    Returns their indices and their distances, with one row for each point, nearest first.
    """
    count = min(count, len(among))
    block_size = max(_BLOCK_DISTANCES // len(among), 1)
    all_indices, all_distances = [], []
    for start in range(0, len(points), block_size):
        distances = cdist(points[start : start + block_size], among)
        # Picking the nearest first, and sorting only those, is cheaper than sorting them all.
        unsorted = distances.argpartition(count - 1, axis=1)[:, :count]
        order = np.take_along_axis(distances, unsorted, axis=1).argsort(axis=1)
        indices = np.take_along_axis(unsorted, order, axis=1)
        all_indices.append(indices)
        all_distances.append(np.take_along_axis(distances, indices, axis=1))
    return np.concatenate(all_indices), np.concatenate(all_distances)
