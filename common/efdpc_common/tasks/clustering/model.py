"""The result of clustering: what the server broadcasts, and what `model.json` holds.

A model labels rows. It scales and warps a row, and measures its distance to each cluster
(`prototype_search.py`). From those distances it derives three things: the nearest cluster, how
clearly the row belongs to it, and whether the row is far from them all.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from efdpc_common.errors import InputError
from efdpc_common.geometry.batches import BATCH_ROWS
from efdpc_common.limits import MAX_CLUSTERS, MAX_MAGNITUDE
from efdpc_common.storage.arrays import Bools, Floats, Indices, Ints, Matrix, Vector
from efdpc_common.storage.documents import Versioned, is_unset
from efdpc_common.tasks.clustering import shortlist
from efdpc_common.tasks.clustering.prototype_search import PrototypeSearch
from efdpc_common.tasks.clustering.warp import Warp
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import Scaling

#: The largest coordinate in scaled units. Squared distances between such points are still finite.
_MAX_SCALED = 1e130
#: The largest entry of a metric. With it, the metric's part of a squared distance is finite too.
_MAX_METRIC = 1e12


class Assignment(NamedTuple):
    """What a model says of some rows. Each array has one entry for each row."""

    #: The id of the row's cluster, or −1 if the row is dropped (see `Columns.gets_no_label`).
    cluster: Ints
    #: The row's membership of that cluster, from 1/k (of k clusters) to 1. It is NaN if dropped.
    membership: Floats
    #: Whether the row is far from every cluster.
    far: Bools


class _Search(NamedTuple):
    """The prototypes, made ready for searching, and the origin from which they are measured."""

    origin: Floats
    prototypes: PrototypeSearch


class Model(Versioned):
    """A set of clusters, with the rule that assigns rows to them.

    A row's distance D to a cluster is its distance, in scaled units, to that cluster's nearest
    prototype. The row joins the nearest cluster. Its memberships are in proportion to
    (D² + width²) ** −sharpness, and it is far if D is over `reach` for every cluster.
    """

    #: Version 2 may have a `warp`, or a preparation in its scaling.
    NEWEST: ClassVar[int] = 2

    task: Literal["clustering"] = "clustering"
    columns: Columns
    scaling: Scaling
    #: The ids of the clusters, in rising order. After several rounds there may be gaps.
    clusters: Indices
    #: One point that stands for each cluster, in the table's own units.
    global_peaks: Matrix
    #: The points to which distances are measured, in the table's own units. If there are none, the
    #: global peaks serve.
    prototypes: Matrix | None = None
    #: The id of each prototype's cluster.
    prototype_labels: Indices | None = None
    #: The directions in which clusters are thin, and which therefore count extra. A scaled step s
    #: has the squared length |s|² + |metric · s|², or just |s|² if there is no metric.
    metric: Matrix | None = None
    #: For each cluster, the distance in scaled units beyond which a row is far from it.
    reach: Vector
    #: Distances well below this hardly affect the memberships. It is in scaled units.
    width: float = Field(ge=0, le=_MAX_SCALED)
    #: The higher this is, the faster a membership falls off with distance.
    sharpness: float = Field(gt=0)
    #: It is applied to rows and prototypes after the scaling. `metric`, `reach` and `width` are
    #: then in its units.
    warp: Warp | None = Field(default=None, exclude_if=is_unset)

    def seeds(self) -> Floats:
        """Return the global peaks in scaled units. A client's next round starts from them."""
        return self.scaling.redo(self.global_peaks)

    def assign(self, rows: Floats) -> Assignment:
        """Label rows that are in the table's own units, with NaN for a missing cell."""
        return self._assign(self._search(len(rows)), rows)

    def assigner(self) -> Callable[[Floats], Assignment]:
        """Return `assign` for one thread to call on many batches. It prepares its search once."""
        return partial(self._assign, self._search(BATCH_ROWS))

    def _assign(self, search: _Search, rows: Floats) -> Assignment:
        count = len(rows)
        result = Assignment(np.empty(count, np.int64), np.empty(count), np.empty(count, bool))
        for part, squared, dropped in self._distances(search, rows):
            least = squared.min(axis=0)
            nearest = _first_cluster_at(least, squared)
            # The nearest cluster's weight is 1, so this is its share of all the weights.
            membership = 1 / _sum_over_clusters(self._weights(squared, least))
            # Only the few rows that are beyond their nearest cluster's reach need a look at all.
            far = np.sqrt(least) > self.reach[nearest]
            far[far] = (np.sqrt(squared[:, far]) > self.reach[:, None]).all(axis=0)
            result.cluster[part] = np.where(dropped, -1, self.clusters[nearest])
            result.membership[part] = np.where(dropped, np.nan, membership)
            result.far[part] = far & ~dropped
        return result

    def label(self, rows: Floats) -> Ints:
        """Return what `assign(rows).cluster` would. For wide rows this can be much faster."""
        self._check_shape(rows)
        origin, prototypes, owners = self._scaled_prototypes()
        is_worth_it = shortlist.is_worth_it(len(rows), prototypes, len(self.clusters))
        if self.metric is not None or not is_worth_it:
            return self.assign(rows).cluster

        search = shortlist.Shortlist(prototypes, owners)
        labels = np.empty(len(rows), np.int64)
        is_unsettled = np.empty(len(rows), bool)
        buffer = np.empty((shortlist.ROWS_AT_A_TIME, rows.shape[1]))
        for start in range(0, len(rows), len(buffer)):
            part = slice(start, start + len(buffer))
            scaled = buffer[: len(rows[part])]
            norms, dropped = self._place(rows[part], origin, out=scaled)
            nearest = search.nearest(scaled, norms)
            labels[part] = np.where(dropped, -1, self.clusters[nearest])
            is_unsettled[part] = (nearest == shortlist.UNSETTLED) & ~dropped
        labels[is_unsettled] = self.assign(rows[is_unsettled]).cluster
        return labels

    def memberships(self, rows: Floats) -> Floats:
        """Return each row's membership of each of `clusters`. They sum to 1, or are all NaN."""
        result = np.empty((len(rows), len(self.clusters)))
        for part, squared, dropped in self._distances(self._search(len(rows)), rows):
            weights = self._weights(squared, squared.min(axis=0))
            memberships = weights / _sum_over_clusters(weights)
            result[part] = np.where(dropped, np.nan, memberships).T
        return result

    def labelled_points(self) -> tuple[Floats, Ints]:
        """Return the points to which distances are measured, and the id of each one's cluster."""
        if self.prototypes is None or self.prototype_labels is None:
            return self.global_peaks, self.clusters
        return self.prototypes, self.prototype_labels

    def _weights(self, squared: Floats, least: Floats) -> Floats:
        """Return the memberships relative to the nearest cluster's, so that none can overflow.

        `least` is the least of each row's `squared` distances.
        """
        # `tiny` avoids 0 / 0 for a row that lies on a prototype when the width is zero.
        widening = self.width**2 + np.finfo(float).tiny
        weights: Floats = squared + widening
        np.divide(least + widening, weights, out=weights)
        weights **= self.sharpness
        return weights

    def _search(self, expected_rows: int) -> _Search:
        origin, prototypes, owners = self._scaled_prototypes()
        return _Search(origin, PrototypeSearch(prototypes, owners, self.metric, expected_rows))

    def _distances(self, prepared: _Search, rows: Floats) -> Iterator[tuple[slice, Floats, Bools]]:
        """Go through the rows part by part.

        For each part, yield its slice of the rows, its squared distances (clusters × rows), and
        which of its rows are dropped.
        """
        self._check_shape(rows)
        origin, search = prepared
        for start in range(0, len(rows), search.capacity):
            part = slice(start, start + search.capacity)
            norms, dropped = self._place(rows[part], origin, out=search.buffer(len(rows[part])))
            yield part, search.squared_distances(norms), dropped

    def _check_shape(self, rows: Floats) -> None:
        d = self.global_peaks.shape[1]
        if rows.ndim != 2 or rows.shape[1] != d:
            raise InputError(
                "feature_count_mismatch",
                t"The model takes rows of {d} numbers, not shape {rows.shape}.",
            )

    def _scaled_prototypes(self) -> tuple[Floats, Floats, Ints]:
        """Return an origin, the prototypes as seen from it, and their clusters' positions."""
        points, labels = self.labelled_points()
        peaks = self.global_peaks
        if preparation := self.scaling.preparation:
            points, peaks = preparation.redo(points), preparation.redo(peaks)
        # The search loses digits far from its origin, so that is put among the clusters.
        origin = np.median(peaks, axis=0)
        scaled_points = self._warped((points - origin) / self.scaling.spread, origin)
        return origin, scaled_points, np.searchsorted(self.clusters, labels)

    def _place(self, rows: Floats, origin: Floats, out: Floats) -> tuple[Floats, Bools]:
        """Do as `_scale` does, with the transforms before it and the warp after it."""
        norms, dropped = self._scale(self._prepared(rows), origin, out=out)
        if self.warp:
            out[:] = self._warped(out, origin)
            norms = np.einsum("ij,ij->i", out, out)
        return norms, dropped

    def _prepared(self, rows: Floats) -> Floats:
        """Return the rows as the job's transforms and distance make them, or raise `UnfitRow`."""
        preparation = self.scaling.preparation
        if preparation is None:
            return rows
        _check_magnitude(rows)
        return preparation.apply(self.columns.without_dropped_cells(rows))

    def _warped(self, scaled: Floats, origin: Floats) -> Floats:
        """Warp points that are scaled but measured from `origin`, and keep them so measured."""
        if self.warp is None:
            return scaled
        scaled_origin = (origin - self.scaling.centre) / self.scaling.spread
        return self.warp.apply(scaled + scaled_origin) - self.warp.apply(scaled_origin)

    def _scale(self, rows: Floats, origin: Floats, out: Floats) -> tuple[Floats, Bools]:
        """Write the rows into `out`, measured from `origin` and scaled.

        Return their squared lengths there, and which of them are dropped for a missing cell.
        """
        spread = self.scaling.spread
        dropped = np.zeros(len(rows), bool)
        with np.errstate(all="ignore"):  # the cells have not been checked yet
            np.subtract(rows, origin, out=out)
            if (spread != 1).any():
                out /= spread
            norms = np.einsum("ij,ij->i", out, out)

            # Checking every cell would be slow. But a cell that is too large makes its row long,
            # and a missing one makes the length NaN, so only such rows need a closer look.
            shortest_bad_row = ((MAX_MAGNITUDE - abs(origin)) / spread).min()
            safe_length = min(_MAX_SCALED, shortest_bad_row / 2)  # halved, to allow for rounding
            is_safe = np.sqrt(norms) < safe_length
            suspects = np.flatnonzero(~is_safe)
            if len(suspects):
                filled, dropped[suspects] = self._filled(rows[suspects].astype(float), origin)
                # Clipping changes no answer: out there, a row is equally far from all clusters.
                out[suspects] = ((filled - origin) / spread).clip(-_MAX_SCALED, _MAX_SCALED)
                norms = np.einsum("ij,ij->i", out, out)
        return norms, dropped

    def _filled(self, rows: Floats, origin: Floats) -> tuple[Floats, Bools]:
        """Refuse bad cells. Return the rows with missing cells filled, and which are dropped."""
        _check_magnitude(rows)
        missing = np.isnan(rows)
        if self.columns.missing == "stop" and missing.any():
            raise InputError(
                "missing_cell", "A cell is missing (NaN). Fill it, or leave its row out."
            )
        dropped = self.columns.gets_no_label(rows)
        # Without the means, the row is one that is dropped, and any finite value will do.
        fill = origin if self.scaling.fill is None else self.scaling.fill
        return np.where(missing, fill, rows), dropped

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Check that the fields fit each other. A model may come from a file or another member."""
        d = len(self.columns.names)
        self._check_ids()
        self._check_scaling(d)
        self._check_shapes(d)
        self._check_points(d)
        return self

    def _check_ids(self) -> None:
        k = len(self.clusters)
        if not 1 <= k <= MAX_CLUSTERS:
            raise ValueError(f"there must be 1 to {MAX_CLUSTERS:,} clusters, not {k:,}")
        if self.clusters.min() < 0 or (np.diff(self.clusters) <= 0).any():
            raise ValueError("cluster ids must rise from 0 or more")

    def _check_scaling(self, d: int) -> None:
        if len(self.scaling.centre) != d:
            raise ValueError(f"the scaling must have {d} columns")
        if self.warp and len(self.warp.gain) != d:
            raise ValueError(f"the warp must have {d} columns")
        if self.columns.missing == "mean" and self.scaling.fill is None:
            raise ValueError('missing = "mean" needs the means, in scaling.fill')

    def _check_shapes(self, d: int) -> None:
        k = len(self.clusters)
        if self.global_peaks.shape != (k, d):
            raise ValueError(f"global_peaks must be {k} rows of {d} numbers")
        if len(self.reach) != k or (self.reach < 0).any():
            raise ValueError("reach must hold one distance for each cluster")
        if (self.prototypes is None) != (self.prototype_labels is None):
            raise ValueError("prototypes and prototype_labels go together")
        if self.metric is not None:
            directions, features = self.metric.shape
            if directions > d or features != d or abs(self.metric).max(initial=0) > _MAX_METRIC:
                raise ValueError(f"metric must be at most {d} rows of {d} moderate numbers")

    def _check_points(self, d: int) -> None:
        points, labels = self.labelled_points()
        if points.shape != (len(labels), d):
            raise ValueError(f"prototypes must be {len(labels)} rows of {d} numbers")
        if not np.array_equal(np.unique(labels), self.clusters):
            raise ValueError("prototype_labels must name every cluster, and no other")
        try:
            with np.errstate(over="ignore"):
                largest = max(abs(self.scaling.redo(p)).max() for p in (points, self.global_peaks))
        except InputError:
            raise ValueError("global_peaks and prototypes must suit the transforms") from None
        if largest > _MAX_SCALED:
            raise ValueError("global_peaks and prototypes are too large for the scaling")


def _check_magnitude(rows: Floats) -> None:
    # The limit is a float64, so that rows of float32 are not compared with infinity.
    if (abs(rows) > np.float64(MAX_MAGNITUDE)).any():
        raise InputError(
            "cell_out_of_range", t"A cell is infinite or over {MAX_MAGNITUDE:g} in size. Fix it."
        )


def _first_cluster_at(least: Floats, squared: Floats) -> Ints:
    """Do as `squared.argmin(axis=0)` does, without the transposed copy that makes that slow."""
    k = len(squared)
    counting_down = np.arange(k, 0, -1, dtype=np.min_scalar_type(k))
    highest = ((squared == least) * counting_down[:, None]).max(axis=0)
    return np.asarray(k - highest.astype(np.int64))


def _sum_over_clusters(weights: Floats) -> Floats:
    """Sum a matrix of clusters × rows, one cluster after another.

    NumPy's own sum would choose its order by the matrix's shape, so a row's result could depend on
    how many rows came with it.
    """
    return np.asarray(sum(weights), np.float64)
