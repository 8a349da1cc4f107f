"""Finds the clusters in a pool of peaks. `search` calls the other modules in this order:

1. `condensing.py` merges a large pool into fewer peaks, which are called the *working* peaks.
2. `space.py` corrects misleading columns, and projects the peaks onto their principal axes.
3. `counting.py` ranks the possible numbers of clusters. If 1 is best, the verdict is "one cloud".
4. `candidates.py` tries a few *cuts*, which give each peak a cluster, and picks the best.
   `noisy_specks.py` cuts a noisy pool again if a cluster is mere noise.
5. `stability.py` measures how well each cluster survives resampling.

In the published setting (`labels` other than "auto"), `published.py` makes the cut instead.
docs/method.md explains the method.
"""

from functools import partial
from typing import NamedTuple

from efdpc_common.diagnostics import FieldName
from efdpc_common.errors import InputError
from efdpc_common.geometry.merging import combine
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.clustering.pool import Candidate, Verdict
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.noisy.record import NoiseRecord
from efdpc_server.clustering.candidates import best_candidate
from efdpc_server.clustering.condensing import WORKING_PEAKS, condense, without_bridges
from efdpc_server.clustering.contact import contact_graph
from efdpc_server.clustering.counting import MOST_CLUSTERS, count_clusters
from efdpc_server.clustering.cuts import Cut
from efdpc_server.clustering.graphs import modes_needed
from efdpc_server.clustering.mixture import Mixture
from efdpc_server.clustering.noisy_counting import recount
from efdpc_server.clustering.noisy_specks import CutPool, without_specks
from efdpc_server.clustering.published import published_cut
from efdpc_server.clustering.space import FLAT, Space, make_space
from efdpc_server.clustering.stability import stability

#: A *flat* pool, which has at most `FLAT` columns, is condensed to this many peaks. There many
#: sites' peaks overlap, so a peak's nearest neighbours would be mere copies of it, and the graph
#: that links neighbours would fall into too many pieces.
FLAT_PEAKS = 400

#: Condensing a flat pool, and dropping bridges or specks, each leave at least this many peaks for
#: each cluster asked for.
_PEAKS_PER_CLUSTER = 4
#: Even if the number of clusters is given, the verdict must rank the possible numbers. It
#: considers at least those up to this one.
_COUNTS_WEIGHED = 15
#: This is the ranking of counts for a pool of a single peak, which can only be one cluster.
_ONLY_ONE: tuple[Candidate, ...] = (Candidate(clusters=1, score=0),)


class Found(NamedTuple):
    """The result of a search, from which `global_peaks.py` builds the model."""

    #: The pool after condensing.
    working: Peaks
    #: For each original peak, the position in `working` of the peak that stands for it.
    groups: Ints
    #: The cluster of each working peak, and the global peak of each cluster.
    cut: Cut
    #: The numbers of clusters that "auto" ranked, best first. It is empty if the number was given.
    candidates: tuple[Candidate, ...] = ()
    #: Whether the pool has clusters or is one cloud. It is None in the published setting.
    verdict: Verdict | None = None
    #: The working peaks as step 2 left them. It is None in the published setting, and for a pool
    #: of a single peak.
    space: Space | None = None
    #: Each cluster's stability. It is None in the published setting, and for a single cluster.
    stability: Floats | None = None
    #: The Gaussian mixture that drew the clusters' borders, or None if something else drew them.
    mixture: Mixture | None = None


def search(
    peaks: Peaks,
    settings: Settings,
    columns: Columns,
    *,
    may_warp: bool,
    noise: NoiseRecord | None = None,
) -> Found:
    """Find the clusters that the settings ask for, in a pool that is already sorted.

    `may_warp` allows skewed and two-valued columns to be reshaped. `noise` is the record of a
    noisy job. This raises `InputError` if more clusters are asked for than there are peaks.
    """
    groups, working = _condensed(peaks, settings)
    asked = settings.clusters
    if asked != "auto" and asked > len(working):
        raise _too_few_peaks(peaks, working, settings, is_noisy=noise is not None)
    if settings.labels != "auto":
        return _published(working, groups, settings, columns, noise)
    if len(working) == 1:
        candidates = _ONLY_ONE if asked == "auto" else ()
        return Found(working, groups, _uncut(working), candidates, "one cloud")

    space_of = partial(make_space, columns=columns, seed=settings.seed, may_warp=may_warp)
    space = space_of(working)
    # A random walk between neighbouring peaks has one slow mode for each cluster (`graphs.py`).
    # To see that there are just k, the count also needs mode k + 1.
    modes = MOST_CLUSTERS + 1 if asked == "auto" else max(modes_needed(asked), _COUNTS_WEIGHED + 1)
    contact = contact_graph(space, modes)
    ranked = count_clusters(space, contact, settings.seed)
    if noise:  # The usual count would take lumps of noise for clusters.
        ranked = recount(ranked, working, noise)
    verdict: Verdict = "one cloud" if ranked[0].clusters == 1 else "clusters"
    k = ranked[0].clusters if asked == "auto" else asked
    candidates = ranked if asked == "auto" else ()
    if k == 1:
        return Found(working, groups, _uncut(working), candidates, verdict, space)

    best = best_candidate(space, contact.with_modes(modes_needed(k)), k, is_noisy=noise is not None)
    if noise and noise.peaks:
        first = CutPool(working, groups, space, best)
        chosen = without_specks(first, noise.peaks, space_of, _PEAKS_PER_CLUSTER * k)
        working, groups, space, best = chosen
    stabilities = stability(best, working.masses, settings.seed)
    return Found(working, groups, best.cut, candidates, verdict, space, stabilities, best.mixture)


def _published(
    working: Peaks, groups: Ints, settings: Settings, columns: Columns, noise: NoiseRecord | None
) -> Found:
    """Cut the pool as the eFDPC publication does.

    That method must be told the number of clusters, so "auto" finds it as in the usual search.
    """
    k = settings.clusters
    candidates: tuple[Candidate, ...] = ()
    if k == "auto":
        candidates = _ONLY_ONE
        if len(working) > 1:
            space = make_space(working, columns, settings.seed, may_warp=False)
            contact = contact_graph(space, MOST_CLUSTERS + 1)
            candidates = count_clusters(space, contact, settings.seed)
            if noise:
                candidates = recount(candidates, working, noise)
        k = candidates[0].clusters
    cut = published_cut(working, k, spread=settings.labels == "graph")
    return Found(working, groups, cut, candidates)


def _uncut(working: Peaks) -> Cut:
    """Return a single cluster, whose global peak is the densest."""
    return published_cut(working, 1, spread=False)


def _condensed(peaks: Peaks, settings: Settings) -> tuple[Ints, Peaks]:
    """Merge peaks until they are few enough to compare every pair. Equal peaks always merge.

    Return `Found.groups` and `Found.working`.
    """
    asked = settings.clusters
    fewest_peaks = MOST_CLUSTERS if asked == "auto" else _PEAKS_PER_CLUSTER * asked
    is_flat = peaks.means.shape[1] <= FLAT
    most_peaks = WORKING_PEAKS
    if is_flat and settings.labels == "auto":
        most_peaks = min(max(FLAT_PEAKS, fewest_peaks), WORKING_PEAKS)
    groups = condense(peaks, most_peaks, settings.seed)
    working = combine(peaks, groups)
    if len(peaks) > WORKING_PEAKS and not is_flat:
        # A *bridge* is a wide peak that mixes rows of two clusters. A large pool can have so many
        # that they pass for a cluster between the two, so they are dropped.
        nearest_remaining, remaining = without_bridges(working)
        if len(remaining) >= fewest_peaks:
            return nearest_remaining[groups], remaining
    return groups, working


def _too_few_peaks(
    peaks: Peaks, working: Peaks, settings: Settings, *, is_noisy: bool
) -> InputError:
    """Return the error for a job that asks for more clusters than there are working peaks."""
    cure = (
        t"or get more peaks: add rows, raise {FieldName('peaks')} ({settings.peaks}) "
        t"or lower min_rows ({settings.min_rows})"
    )
    if is_noisy:
        cure = t"add rows, or raise epsilon"
    distinct = "" if len(working) == len(peaks) else " distinct"
    return InputError(
        "too_many_clusters",
        t"{settings.clusters} clusters were asked for, but the pool has only "
        t"{len(working)}{distinct} peak(s). Ask for fewer clusters, {cure}.",
    )
