"""The server's step: pick the global peaks, label the pool, and build the model."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from efdpc_common.errors import InputError
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.noisy.record import NoiseRecord
from efdpc_common.tasks.scaling import Scaling
from efdpc_server.clustering.notes import notes_on
from efdpc_server.clustering.prototypes import labelling_rule
from efdpc_server.clustering.search import search


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # it brings a BLAS of its own, which must be loaded by now

    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """BLAS rounds differently with more threads, and a model must not depend on the cores."""
    limit: AbstractContextManager[object] = _libraries().limit(limits=1, user_api="blas")
    return limit


def find_clusters(
    peaks: Peaks,
    settings: Settings,
    columns: Columns,
    scaling: Scaling,
    *,
    noise: NoiseRecord | None = None,
) -> tuple[Model, Pool]:
    """The result depends on what the peaks are, not on their order. Cluster 0 is the largest.

    `noise` is the record of a noisy job.
    """
    if not len(peaks):
        raise InputError(
            "empty_pool",
            t"The pool has 0 peaks: no site had {settings.min_rows} rows close enough together "
            t"to make one. Add rows, or lower min_rows.",
        )
    peaks = peaks.sorted()
    # Whoever asks for the cosine distance has said how columns are to count.
    may_warp = not scaling.is_cosine
    peaks_only = settings.labels == "peaks"
    with one_thread():
        found = search(peaks, settings, columns, may_warp=may_warp, noise=noise)
        rule = labelling_rule(found, peaks_only=peaks_only)
        notes = notes_on(peaks, found, columns, scaling, is_noisy=noise is not None)
    working, groups, cut = found.working, found.groups, found.cut
    by_size = _largest_first(cut.labels[groups], peaks.masses)
    ids = np.argsort(by_size)
    centres = cut.centres[by_size]

    model = Model.checked(
        version=Model.NEWEST,
        columns=columns,
        scaling=scaling,
        clusters=np.arange(len(centres)),
        global_peaks=scaling.undo(working.means[centres]),
        prototypes=None if peaks_only else scaling.undo(rule.prototypes),
        prototype_labels=None if peaks_only else ids[rule.labels],
        metric=rule.metric,
        reach=rule.reach[by_size],
        width=rule.width,
        sharpness=rule.sharpness,
        warp=rule.warp,
    )
    # Of the peaks that were condensed into one, the most central stands for it in the graph.
    leaders = _leaders(peaks.means - working.means[groups], groups)
    delta = np.zeros(len(peaks))
    delta[leaders] = cut.delta
    pool = Pool(
        version=Pool.NEWEST,
        columns=columns,
        scaling=scaling,
        settings=settings,
        peaks=peaks,
        labels=ids[cut.labels][groups],
        rho=cut.rho[groups],
        delta=delta,
        centres=leaders[centres],
        geometry=cut.geometry,
        candidates=found.candidates,
        notes=notes,
        stability=None if found.stability is None else found.stability[by_size].round(3),
        verdict=found.verdict,
        noise=noise,
    )
    return model, pool


def _largest_first(labels: Ints, masses: Floats) -> Ints:
    """Order the clusters by size, and equal ones by their first peak in the sorted pool.

    The cut's own order would not do for a tie, since it can change with a processor's rounding.
    """
    _, first_peaks = np.unique(labels, return_index=True)
    return np.lexsort((first_peaks, -np.bincount(labels, masses)))


def _leaders(offsets: Floats, groups: Ints) -> Ints:
    """For each group, the position of the peak with the shortest offset."""
    order = np.lexsort((np.vecdot(offsets, offsets), groups))
    return order[np.unique(groups[order], return_index=True)[1]]
