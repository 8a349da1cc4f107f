"""Cuts a noisy pool again if some of its clusters are only specks of noise.

Noise leaves a few light peaks where there are no rows. They lie far from all others, so a cut gives
them a cluster of their own, and two real clusters then have to share one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Bools, Ints
from efdpc_common.tasks.noisy.record import SDS_IN_A_MARGIN, PeakNoise
from efdpc_server.clustering.candidates import Candidate, best_candidate
from efdpc_server.clustering.condensing import keep_only
from efdpc_server.clustering.contact import contact_graph
from efdpc_server.clustering.graphs import CLEAR, modes_needed
from efdpc_server.clustering.space import Space

#: A speck has under this share of an average cluster's rows. With more, small real clusters are
#: lost too. With less, specks stay in pools of a few hundred rows.
SPECK_SHARE = 0.3

#: A cut without one speck may find the next. More such cuts than this brought no gain.
_MOST_CUTS_AGAIN = 4


class CutPool(NamedTuple):
    """A pool and its best cut. The first three fields are those of `search.Found`."""

    working: Peaks
    groups: Ints
    space: Space
    best: Candidate


def without_specks(
    first: CutPool, sd: PeakNoise, space_of: Callable[[Peaks], Space], fewest_peaks: int
) -> CutPool:
    """Return a cut into as many clusters that leaves the specks out, or else `first`.

    Size alone cannot tell specks from small real clusters. But without real ones, the new cut must
    split clouds to make up the number, which confuses it. So it counts only if it is clear. One
    such split can still pass, so a lone real cluster that is as light as noise may be lost.
    """
    k = len(first.best.cut.centres)
    latest, is_clear = first, False
    for _ in range(_MOST_CUTS_AGAIN):
        stays = np.flatnonzero(~_is_in_a_speck(latest, sd))
        if len(stays) == len(latest.working) or len(stays) < fewest_peaks:
            break
        nearest_remaining, working = keep_only(latest.working, stays)
        space = space_of(working)
        contact = contact_graph(space, modes_needed(k))
        best = best_candidate(space, contact, k, is_noisy=True)
        latest = CutPool(working, nearest_remaining[latest.groups], space, best)
        is_clear = contact.confusion(best.cut.labels, k) < CLEAR
    return latest if is_clear else first


def _is_in_a_speck(pool: CutPool, sd: PeakNoise) -> Bools:
    """Say for each working peak whether its cluster is small, and no heavier than its noise."""
    labels = pool.best.cut.labels
    sizes = np.bincount(labels, pool.working.masses)
    original_peaks = np.bincount(labels[pool.groups])
    margins = SDS_IN_A_MARGIN * sd.mass * np.sqrt(original_peaks)
    is_speck: Bools = (sizes < margins) & (sizes < SPECK_SHARE * sizes.mean())
    return is_speck[labels]
