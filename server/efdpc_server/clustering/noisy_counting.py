"""How many clusters a noisy pool has. The usual count would take lumps of noise for clusters.

A pool from a grid comes with the number of modes that stand clear of its noise. A small pool of
cells has too few for a graph, so only wide gaps count. A large one is counted as usual.
"""

import numpy as np

from efdpc_common.geometry.density import squared_distances
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.tasks.clustering.pool import Candidate
from efdpc_common.tasks.noisy.record import NoiseRecord, PeakNoise
from efdpc_server.clustering.counting import MOST_CLUSTERS

#: A pool of up to this many cells is small.
SMALL_POOL = 40
#: There, a gap is wide if it is so many radii of a cell,
GAP_IN_RADII = 1.3
#: and so many times the usual way from a cell to its nearest. With less, clouds break up.
GAP_IN_SPACINGS = 2.2
#: So many times the expected noise is first taken off each squared gap.
NOISE_ALLOWED = 3
#: A group beyond such a gap is a cluster if it has so many times the noise of a cell's mass.
LEAST_MASS = 4

#: Two cells of a grid are so many times its blur wide, and no narrower gap can be trusted.
_GAP_IN_BLURS = 12


def recount(
    ranked: tuple[Candidate, ...], peaks: Peaks, noise: NoiseRecord
) -> tuple[Candidate, ...]:
    """Return the usual ranking of counts, led by the count that the noise allows."""
    if noise.peaks is None:
        return ranked
    if noise.peaks.modes is not None:
        count = min(noise.peaks.modes, MOST_CLUSTERS, len(peaks))
        if peaks.means.shape[1] < len(noise.bounds):  # Leaving columns out can only merge modes.
            count = min(count, _groups_apart(peaks, noise.peaks))
    elif len(peaks) <= SMALL_POOL:
        count = _groups_apart(peaks, noise.peaks)
    else:
        return ranked
    if count == ranked[0].clusters:
        return ranked
    others = (candidate for candidate in ranked if candidate.clusters != count)
    return Candidate(clusters=count, score=ranked[0].score + 1), *others


def _groups_apart(peaks: Peaks, sd: PeakNoise) -> int:
    from scipy.sparse.csgraph import connected_components

    squared = squared_distances(peaks.means - peaks.means.mean(axis=0))
    np.fill_diagonal(squared, np.inf)
    spacing = np.sqrt(np.quantile(squared.min(axis=1), 0.25))
    # Noise moves each mean, which on average adds its square to every squared distance.
    moved = NOISE_ALLOWED * peaks.means.shape[1] * (sd.sum / peaks.masses) ** 2
    wide = max(GAP_IN_RADII * float(np.median(peaks.radii)), GAP_IN_SPACINGS * spacing)
    if sd.modes is not None:
        wide = max(wide, _GAP_IN_BLURS * sd.blur)
    _, groups = connected_components(squared - moved - moved[:, None] < wide**2, directed=False)
    return max(int(np.sum(np.bincount(groups, peaks.masses) > LEAST_MASS * sd.mass)), 1)
