"""Summarises any number of rows, in one pass, as a bounded number of micro-clusters.

A micro-cluster is three figures about a group of rows: their count (also called their mass), their
mean, and their radius, which is their root mean square distance to that mean. Every row belongs to
exactly one micro-cluster. The "scatter" of a micro-cluster is the sum of its rows' squared
distances to the mean, so it equals count · radius².

Rows are learned in batches, and each batch goes through four steps:

1. Each row is assigned to the nearest mean (`nearest_centres.py`). This is most of the cost.
2. If there is room, or if the rows fit badly, some of them become the centres of new
   micro-clusters (`new_centres.py`), and the rows that are nearer to those move over.
3. Each micro-cluster's count, mean and radius are updated with its new rows.
4. If there are now too many micro-clusters, the pairs that add the least scatter are merged.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from efdpc_client.clustering.nearest_centres import AssignedBatch, check_cells
from efdpc_client.clustering.new_centres import add_new_centres
from efdpc_client.migrations.micro_clusters import migrate_micro_clusters_state
from efdpc_common.errors import InputError
from efdpc_common.geometry.batches import BATCH_ROWS
from efdpc_common.geometry.merging import combine, ward_groups
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.limits import MAX_FEATURES, MAX_PEAKS
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.storage.documents import Versioned

#: The largest `capacity`. Merging compares all pairs, so its memory grows with the square of this.
MAX_CAPACITY = 2 * MAX_PEAKS

#: A row is a misfit if joining its nearest micro-cluster would add this many times more scatter
#: than the cheapest merge would. A lower value starts more micro-clusters that are merged at once.
_MISFIT_FACTOR = 3
#: In one batch, misfits may start one micro-cluster for each this many places of the capacity.
#: A lower value gives rare rows a place sooner, and costs more merging in every batch.
_PLACES_PER_MISFIT = 8
#: The data count as having drifted once a batch fits this many times worse than the earlier rows
#: did. New rows always fit a little worse, so a value near 1 would see drift in every batch.
_DRIFT_FACTOR = 1.3
#: New centres are refined when they number more than this share of the existing micro-clusters.
#: Refining searches the batch once more, so a lower value is slower.
_REFINE_ABOVE = 1 / 4
#: When merges are chosen, counts are scaled down to this average. A higher value lets heavy
#: micro-clusters swallow small distinct ones; a lower one spends more places on stray rows.
_AVERAGE_MERGE_WEIGHT = 16
#: That scaling never takes a count below this, so that a small micro-cluster keeps some weight
#: however long the stream is. A higher value protects small micro-clusters more.
_LEAST_MERGE_WEIGHT = 4


class _PickledState(Versioned):
    """What a pickle of `MicroClusters` holds."""

    capacity: int
    micro_clusters: Peaks | None
    tolerance: float
    #: The state of NumPy's PCG64 bit generator.
    random_state: dict[str, Any]


class MicroClusters:
    """A summary of any number of rows, as at most `capacity` counts, means and radii.

    A row joins its nearest micro-cluster. Rows that fit none start new ones, and the pairs that
    are cheapest to merge make room. The same batches always give the same summary.

    >>> summary = MicroClusters(capacity=2).partial_fit([[0.0], [1.0], [10.0]])
    >>> sorted(summary.counts_.tolist())
    [1, 2]
    """

    # People pickle this class, so it must stay importable from this module.
    def __init__(self, capacity: int = 128) -> None:
        if not isinstance(capacity, int | np.integer) or not 1 <= capacity <= MAX_CAPACITY:
            raise InputError(
                "invalid_capacity", t"capacity must be a whole number from 1 to {MAX_CAPACITY:,}."
            )
        self.capacity = int(capacity)
        #: The micro-clusters, or None before the first row.
        self._held: Peaks | None = None
        #: The scatter that the cheapest further merge would have added, when merging last stopped.
        self._tolerance = 0.0
        self._random = np.random.default_rng(0)

    def __getstate__(self) -> bytes:
        return _PickledState(
            capacity=self.capacity,
            micro_clusters=self._held,
            tolerance=self._tolerance,
            random_state=dict(self._random.bit_generator.state),
        ).pack()

    def __setstate__(self, pickled: bytes | dict[str, Any]) -> None:
        if isinstance(pickled, bytes):
            state = _PickledState.parse(pickled, "the pickled micro-clusters")
        else:
            state = _PickledState(**migrate_micro_clusters_state(pickled))
        self.capacity = state.capacity
        self._held = state.micro_clusters
        self._tolerance = state.tolerance
        self._random = np.random.default_rng(0)
        self._random.bit_generator.state = state.random_state

    def __repr__(self) -> str:
        return f"MicroClusters(capacity={self.capacity})"

    @property
    def means_(self) -> Floats:
        """The mean of each micro-cluster's rows."""
        return self._fitted().means.copy()

    @property
    def counts_(self) -> Ints:
        """The number of rows in each micro-cluster."""
        return self._fitted().masses.astype(np.int64)

    @property
    def radii_(self) -> Floats:
        """The root mean square distance of each micro-cluster's rows to its mean."""
        return self._fitted().radii.copy()

    def partial_fit(self, batch: ArrayLike) -> Self:
        """Add rows, given as a two-dimensional array of finite numbers.

        A batch with a bad cell raises `InputError`, and leaves the summary as it was.
        """
        rows = _as_rows(batch)
        self._check_width(rows.shape[1])
        if len(rows) > BATCH_ROWS:
            # `_learn` notices a bad cell too, but by then earlier parts would have been learned.
            check_cells(rows)
        for start in range(0, len(rows), BATCH_ROWS):
            self._learn(rows[start : start + BATCH_ROWS])
        return self

    def merge(self, other: MicroClusters) -> Self:
        """Add all the rows that `other` has seen. `other` is unchanged."""
        if other._held is None:
            return self
        self._check_width(other._held.means.shape[1])
        both = [other._held] if self._held is None else [self._held, other._held]
        self._keep_within_capacity(Peaks.join(both))
        return self

    def _fitted(self) -> Peaks:
        if self._held is None:
            raise AttributeError("This summary has seen no rows. Call partial_fit first.")
        return self._held

    def _check_width(self, features: int) -> None:
        if self._held is None:
            return
        expected = self._held.means.shape[1]
        if features != expected:
            raise InputError(
                "feature_count_mismatch",
                t"Earlier rows had {expected} features, but these have {features}.",
            )

    def _learn(self, rows: NDArray[Any]) -> None:
        """Take one batch of at most `BATCH_ROWS` rows through the four steps."""
        held = self._held
        if held is None:
            # The search needs at least one centre, so the very first row serves as one.
            check_cells(rows[:1])
            held = Peaks.massless(rows[:1].astype(float))

        batch = AssignedBatch(rows, held)
        wanted = self._new_centres_wanted(held, batch)
        if not wanted:
            self._held = batch.added_to(held)
            return

        new_centres = add_new_centres(batch, wanted, self._random)
        many_are_new = len(new_centres) > _REFINE_ABOVE * len(held)
        several_rows_each = len(new_centres) < len(rows) / 2
        if many_are_new and several_rows_each:
            # A single row is a poor centre, in many dimensions most of all.
            new_centres = batch.refine_new_centres(held, new_centres)
        old_and_new = Peaks.join([held, Peaks.massless(new_centres)])
        self._keep_within_capacity(batch.added_to(old_and_new))

    def _new_centres_wanted(self, held: Peaks, batch: AssignedBatch) -> int:
        """Return how many micro-clusters this batch should start."""
        # If the data have drifted, the rows lie farther from their centres than the radii predict.
        # The excess gets the same share of the places as it has of all the scatter.
        earlier_scatter = held.masses @ held.radii**2
        predicted_scatter = (held.radii**2).take(batch.nearest).sum()
        excess = batch.squared.sum() - _DRIFT_FACTOR * predicted_scatter
        for_drift = int(self.capacity * excess / (earlier_scatter + excess)) if excess > 0 else 0

        # Even without drift, the free places are filled, and a few misfits get a place each.
        free_places = max(self.capacity - int(np.count_nonzero(held.masses)), 0)
        misfits = int(np.count_nonzero(batch.squared > _MISFIT_FACTOR * self._tolerance))
        for_misfits = min(misfits, 1 + self.capacity // _PLACES_PER_MISFIT)
        return max(for_drift, free_places + for_misfits)

    def _keep_within_capacity(self, micro: Peaks) -> None:
        """Make `micro` the summary, without its empty members and merged down to the capacity."""
        micro = micro.take(micro.masses > 0)
        if len(micro) > self.capacity:
            # The cost of a merge grows with the counts. By true counts, it would in the end always
            # be cheaper to swallow a small cluster, however distinct, than to join two heavy
            # neighbours. So the counts are scaled down for choosing the merges.
            scale = min(1, _AVERAGE_MERGE_WEIGHT * self.capacity / micro.masses.sum())
            least_weights = np.minimum(micro.masses, _LEAST_MERGE_WEIGHT)
            weights = np.maximum(micro.masses * scale, least_weights)
            groups, self._tolerance = ward_groups(weights, micro.means, self.capacity)
            micro = combine(micro, groups)
        self._held = micro


def _as_rows(batch: ArrayLike) -> NDArray[Any]:
    """Check a batch's shape and type, and return it in C order. Only float32 stays float32."""
    try:
        rows = np.asarray(batch)
    except ValueError:
        raise InputError(
            "ragged_batch", "The rows of a batch must all have the same length."
        ) from None
    if rows.dtype.kind not in "biuf":  # booleans, integers, unsigned integers or floats
        raise InputError("non_numeric_batch", t"A batch must hold numbers, not {rows.dtype}.")
    if rows.ndim != 2 or not 1 <= rows.shape[1] <= MAX_FEATURES:
        raise InputError(
            "invalid_batch_shape",
            t"A batch must be rows of 1 to {MAX_FEATURES:,} features, not shape {rows.shape}.",
        )
    return np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)
