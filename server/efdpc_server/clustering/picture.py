"""The pool in two dimensions, for the report."""

import numpy as np

from efdpc_common.geometry.merging import combine
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_server.clustering.condensing import WORKING_PEAKS, condense
from efdpc_server.clustering.embedding import embed
from efdpc_server.clustering.global_peaks import one_thread
from efdpc_server.clustering.space import make_space, principal_axes

_FEW = 60  # fewer peaks than this are clearer on their two principal axes


def layout(pool: Pool) -> Floats:
    """Two coordinates for each peak. Neighbours stay close; long distances mean little."""
    pool = pool.as_clustered()
    with one_thread():
        groups = condense(pool.peaks, WORKING_PEAKS, pool.settings.seed)
        working = combine(pool.peaks, groups)
        if len(working) > 1 and pool.verdict and not pool.scaling.is_cosine:
            # The picture shows the columns as the search saw them, or long tails would fill it.
            points = make_space(working, pool.columns, pool.settings.seed, may_warp=True).points
        else:
            points = principal_axes(working).points
        if len(points) >= _FEW and points.shape[1] > 2:
            points = embed(points)
    return np.pad(points, ((0, 0), (0, 1)))[groups, :2]
