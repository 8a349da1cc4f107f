"""Fewer peaks in place of many, before anything that takes the square of their number."""

import numpy as np

from efdpc_common.geometry.density import squared_distances
from efdpc_common.geometry.merging import group_sums
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Floats, Ints

#: A pool is condensed to this many peaks. The server's time grows with their square or cube.
WORKING_PEAKS = 1536
#: A peak is a bridge if it spans one whose squared radius is under this share of its own.
TIGHTER = 0.7
#: Nearest centres are sought for this many points at a time, to stay within the cache.
_BLOCK = 512


def condense(peaks: Peaks, most: int, seed: int) -> Ints:
    """A group for each peak of a sorted pool: at most `most`, and one for equal means."""
    points = peaks.means - np.median(peaks.means[:: 1 + len(peaks) // 256], axis=0)
    if len(peaks) <= most:
        # Sites that hold the same duplicate row get the same mean, but for rounding.
        grain = 1e-9 * np.median(abs(points).max(axis=1)) + 1e-14 * np.median(abs(peaks.means), 0)
        cells = np.round(points / (grain + 1e-200)) + 0.0  # which turns -0.0 into 0.0
        seen: dict[bytes, int] = {}
        return np.array([seen.setdefault(cell.tobytes(), len(seen)) for cell in cells])

    # Weighted k-means. Seeding by squared distance keeps small, distant clusters.
    random = np.random.default_rng(seed)
    groups, squared = nearest_centres(points, points[:1])
    count = 1
    while count < most:
        step = min(most - count, max(8, count // 3))
        urge = squared * peaks.masses / random.exponential(size=len(points))
        other, closer = nearest_centres(points, points[np.argsort(-urge, kind="stable")[:step]])
        groups = np.where(closer < squared, other + count, groups)
        squared, count = np.minimum(closer, squared), count + step
    for _ in range(2):
        masses = np.bincount(groups, peaks.masses)
        sums = group_sums(points * peaks.masses[:, None], groups, len(masses))
        groups, _ = nearest_centres(points, sums[masses > 0] / masses[masses > 0, None])
    return np.unique(groups, return_inverse=True)[1]


def without_bridges(working: Peaks) -> tuple[Ints, Peaks]:
    """Drop the peaks that span tighter ones. Returns, for each, the nearest of those that stay.

    Sites with fewer peaks than clusters all join the same neighbours, and in a large pool those
    joined peaks are numerous enough to pass for a cluster between the two.
    """
    points, scatter = working.means - np.median(working.means, axis=0), working.radii**2
    spans = squared_distances(points) + scatter <= scatter[:, None]
    stays = np.flatnonzero(~(spans & (scatter < TIGHTER * scatter[:, None])).any(axis=1))
    return keep_only(working, stays)


def keep_only(working: Peaks, stays: Ints) -> tuple[Ints, Peaks]:
    """Return, for each peak, the nearest of those that stay. Then return those that stay."""
    points = working.means - np.median(working.means, axis=0)
    nearest = nearest_centres(points, points[stays])[0]
    nearest[stays] = np.arange(len(stays))
    return nearest, working.take(stays)


def nearest_centres(points: Floats, centres: Floats) -> tuple[Ints, Floats]:
    nearest, squared = np.empty(len(points), np.int64), np.vecdot(points, points)
    weights, bias = -2 * centres.T, np.vecdot(centres, centres)
    for start in range(0, len(points), _BLOCK):
        part = slice(start, start + _BLOCK)
        scores = points[part] @ weights
        scores += bias
        nearest[part] = scores.argmin(axis=1)
        squared[part] += scores[np.arange(len(scores)), nearest[part]]
    return nearest, np.maximum(squared, 0)
