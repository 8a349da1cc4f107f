"""Whether the peaks lie closer together than they would in one cloud.

Many clusters that overlap leave no one wide gap and no deep valley. But they do leave the peaks in
clumps. That shows beside a mirrored pool, in which each peak is reflected at random along each
principal axis. One cloud looks the same after that, whatever its tilt and its tails, once its
columns are made symmetric. Clumps are broken up.
"""

import numpy as np

from efdpc_common.storage.arrays import Floats
from efdpc_server.clustering.space import Space

#: The peaks are compared on this many leading axes. On many more, noise hides the clumps.
CLUMP_AXES = 8
#: A peak's spacing is its mean squared distance to this many of its nearest. A site's own peaks
#: keep apart, so the very nearest says little.
CLUMP_PEAKS = 5

#: More mirrored pools give a more exact figure, and take longer.
_MIRRORS = 4
#: More columns than this, such as an image's pixels, would take most of the server's time.
_MOST_COLUMNS = 100


def clumping(space: Space, seed: int) -> float:
    """Return the mean log ratio of the peaks' spacing in a mirrored pool to their true spacing.

    It is a little under 0 in one cloud, where peaks are spread more evenly than by chance.
    """
    weights = space.masses / space.masses.sum()
    columns = _made_normal(_widest_columns(space), weights)
    columns -= weights @ columns
    _, _, axes = np.linalg.svd(np.sqrt(weights)[:, None] * columns, full_matrices=False)
    points = columns @ axes[:CLUMP_AXES].T

    signs = np.random.default_rng(seed).choice([-1, 1], (_MIRRORS, *points.shape))
    mirrored = np.mean([_log_spacings(points * flips) for flips in signs], axis=0)
    return float(weights @ (mirrored - _log_spacings(points)))


def _widest_columns(space: Space) -> Floats:
    """Return the smeared peaks in the pool's own columns, less those that vary least."""
    columns = space.smeared @ space.axes
    widest = np.argsort(-columns.var(axis=0), kind="stable")[:_MOST_COLUMNS]
    return np.asarray(columns[:, widest])


def _made_normal(columns: Floats, weights: Floats) -> Floats:
    """Give each column a bell shape, and keep its order and its spread."""
    from scipy.special import ndtri

    order = columns.argsort(axis=0, kind="stable")
    sorted_ranks = weights[order].cumsum(axis=0) - weights[order] / 2
    ranks = np.empty(columns.shape)
    np.put_along_axis(ranks, order, sorted_ranks, axis=0)
    normal: Floats = ndtri(ranks.clip(1e-9, 1 - 1e-9)) * columns.std(axis=0)
    return normal


def _log_spacings(points: Floats) -> Floats:
    from scipy.spatial import KDTree

    neighbours = min(CLUMP_PEAKS, len(points) - 1)
    # The nearest include the point itself, which adds nothing to the sum.
    distances, _ = KDTree(points).query(points, neighbours + 1)
    logs: Floats = np.log(np.square(distances).sum(axis=1) / neighbours + 1e-12)
    return logs
