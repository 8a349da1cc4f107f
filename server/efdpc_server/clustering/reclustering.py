"""Cutting a stored pool again. No site is asked for anything."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from efdpc_common.diagnostics import Setting
from efdpc_common.errors import InputError
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.clustering.settings import Labels, Settings
from efdpc_common.tasks.scaling import list_columns
from efdpc_server.clustering.global_peaks import find_clusters


def recluster(
    pool: Pool,
    clusters: int | Literal["auto"],
    labels: Labels | None = None,
    ignore: Sequence[str] = (),
) -> tuple[Model, Pool]:
    """Return new clusters, with ids from 0, that take no account of the features in `ignore`.

    The model lacks those features. The pool keeps them, as the sites may not release them again.
    """
    changes = {"clusters": clusters, "labels": labels or pool.settings.labels}
    settings = Settings.checked(**pool.settings.model_dump() | changes)
    if not ignore:
        return find_clusters(pool.peaks, settings, pool.columns, pool.scaling, noise=pool.noise)

    _check_ignorable(pool, ignore)
    ignored = tuple(name for name in pool.columns.features if name in ignore)
    used = pool.but(ignored=ignored).as_clustered()
    # `find_clusters` sorts the peaks, so the whole peaks are put in that order too.
    order = np.lexsort((used.peaks.radii, used.peaks.masses, *used.peaks.means.T[::-1]))
    model, narrow = find_clusters(
        used.peaks.take(order), settings, used.columns, used.scaling, noise=pool.noise
    )
    listed = list_columns(range(len(ignored)), ignored)
    note = f"Left out when the pool was cut again, though still shown among the means: {listed}."
    return model, narrow.but(
        columns=pool.columns,
        scaling=pool.scaling,
        peaks=pool.peaks.take(order),
        notes=(note, *narrow.notes),
        ignored=ignored,
    )


def _check_ignorable(pool: Pool, ignore: Sequence[str]) -> None:
    features = pool.columns.features
    for name in ignore:
        if name not in features:
            listed = list_columns(range(len(features)), features)
            raise InputError(
                "unknown_column",
                t'{Setting("ignore")}: the pool has no feature "{name}". It has {listed}.',
            )
    if set(ignore) == set(features):
        raise InputError(
            "no_features", t"{Setting('ignore')} leaves no feature to cluster. Keep at least one."
        )
    if pool.scaling.is_cosine:
        raise InputError(
            "ignore_with_cosine",
            t"{Setting('ignore')} does not go with the cosine distance: each row's direction was "
            t"worked out from all of its features. Run a new job without that column.",
        )
