"""A pool that lives through many rounds: old peaks fade, and clusters keep their ids."""

import numpy as np

from efdpc_common.geometry.merging import combine
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_server.clustering.condensing import WORKING_PEAKS, condense, nearest_centres
from efdpc_server.clustering.global_peaks import find_clusters, one_thread

#: A peak leaves the pool when it has less than this share of its first mass.
_FADED = 0.1


def evolve(previous: Pool, fresh: Peaks, *, forget: float) -> tuple[Model, Pool]:
    """Add a round's peaks to the pool, after multiplying the old masses by 1 - `forget`."""
    old = previous.peaks
    left = (1 - forget) * (np.ones(len(old)) if previous.remaining is None else previous.remaining)
    peaks = old.but(masses=old.masses * (1 - forget)).take(left >= _FADED)
    peaks = Peaks.join([peaks, fresh]) if len(fresh) else peaks
    left = np.concatenate([left[left >= _FADED], np.ones(len(fresh))])
    peaks, left = _sorted(peaks, left)
    with one_thread():
        if len(peaks) > WORKING_PEAKS:
            groups = condense(peaks, WORKING_PEAKS, previous.settings.seed)
            left = np.bincount(groups, peaks.masses * left) / np.bincount(groups, peaks.masses)
            peaks, left = _sorted(combine(peaks, groups), left)
        model, pool = find_clusters(peaks, previous.settings, previous.columns, previous.scaling)
        ids, next_id = _inherited_ids(previous, pool)

    order = np.argsort(ids)
    labels = model.prototype_labels
    model = model.but(
        clusters=ids[order],
        global_peaks=model.global_peaks[order],
        reach=model.reach[order],
        prototype_labels=None if labels is None else ids[labels],
    )
    return model, pool.but(
        labels=ids[pool.labels],
        centres=pool.centres[order],
        next_id=next_id,
        remaining=left,
        stability=None if pool.stability is None else pool.stability[order],
    )


def _sorted(peaks: Peaks, left: Floats) -> tuple[Peaks, Floats]:
    """In the order of `Peaks.sorted`."""
    order = np.lexsort((left, peaks.radii, peaks.masses, *peaks.means.T[::-1]))
    return peaks.take(order), left[order]


def _inherited_ids(previous: Pool, pool: Pool) -> tuple[Ints, int]:
    """Match clusters to the earlier ones by the mass that they have on the same ground."""
    from scipy.optimize import linear_sum_assignment

    old, new = previous.peaks, pool.peaks
    origin = np.median(new.means, axis=0)
    nearest, squared = nearest_centres(new.means - origin, old.means - origin)
    slack = 1e-6 * np.linalg.norm(new.means - origin, axis=1)
    touches = np.sqrt(squared) <= 2 * (new.radii + old.radii[nearest]) + slack
    before = np.searchsorted(previous.clusters, previous.labels[nearest])
    shared = np.zeros((len(pool.centres), len(previous.centres)))
    np.add.at(shared, (pool.labels, before), new.masses * touches)

    ids = np.full(len(shared), -1)
    for now, then in zip(*linear_sum_assignment(shared, maximize=True), strict=True):
        if shared[now, then] > 0:
            ids[now] = previous.clusters[then]
    first = max(previous.next_id, int(previous.clusters.max()) + 1)
    born = np.flatnonzero(ids < 0)
    ids[born] = first + np.arange(len(born))
    return ids, first + len(born)
