"""The whole federation in one process, as a scikit-learn estimator."""

import re
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from efdpc import frames
from efdpc.in_process import InProcessFederation, sites_in_memory, with_whoever_answers
from efdpc.migrations.estimator import migrate_estimator_state
from efdpc.report.evidence import evidence
from efdpc.report.noise import TOO_FEW_ROWS
from efdpc.report.notes import pool_notes
from efdpc_client.rows.in_memory import RowsInMemory
from efdpc_client.tables.notes import empty_rows_notes
from efdpc_common.diagnostics import PythonFrontend
from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import JobState
from efdpc_common.storage.arrays import Bools, Floats, Ints
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.clustering.settings import Labels, Settings
from efdpc_common.tasks.columns import Columns, Missing
from efdpc_common.tasks.noisy.job import ALL_OTHERS, DEFAULT_DELTA
from efdpc_common.tasks.preparation import Distance, Function
from efdpc_server.plans.plan import Step

#: The estimator's parameters whose names differ from a job's settings.
_PARAMETER_NAMES = {
    "clusters": "n_clusters",
    "peaks": "n_peaks",
    "seed": "random_state",
    "transform": "transforms",
}


class _EstimatorFrontend(PythonFrontend):
    def format_field_name(self, name: str) -> str:
        return _PARAMETER_NAMES.get(name, name)


_FRONTEND = _EstimatorFrontend()


class FederatedDPC(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Federated density peaks clustering, on the same code as the services.

    Each site's rows become a few peaks, and the clusters are found from the peaks alone. All of
    it runs in this process, so nothing is hidden from anyone: use it to see what a federation
    would find.

    Parameters
    ----------
    n_clusters : int or "auto"
    n_peaks : int
        The most peaks that one site releases.
    min_rows : int
        The fewest rows behind a released peak.
    labels : {"auto", "peaks", "graph"}
        How the pool and the rows are labelled. The last two are eFDPC-P and eFDPC-G.
    scale : {"none", "standard"}
    random_state : int, RandomState or None
        An int gives the labels of `efdpc run --seed` with that number. None means 0, as there.
    distance : {"euclidean", "cosine"}
        The cosine compares rows by direction, as suits embeddings. It scales no column.
    transforms : dict or None
        "log", "log1p", "sqrt" or "asinh", by the name or the position of a column.
    missing : {"stop", "drop", "mean"}
        At a missing cell: raise an error, give its row the label -1, or fill in the mean. A row
        whose cells are all missing gets -1 under "mean" too.
    one_hot : bool or list of str
        The columns of a data frame that hold categories. True means all of text or categoricals.
    epsilon : float or None
        With this, the model is differentially private, with the noise of three shufflers. The
        noise ignores `random_state`, so no two fits are the same.
    delta : float
    bounds : (low, high), dict or None
        With `epsilon`, the public range to which cells are clipped. Each end is one number, or
        one for each column. A dict has (low, high) by the name or the position of a column.
        Part of the budget is spent on finding the bounds that are not given.

    Attributes
    ----------
    labels_ : the cluster of each row, from 0 to `n_clusters_` - 1
    n_clusters_ : int
    cluster_centers_ : the global peaks, in the units of `X`, with a column for each category
    stability_ : for each cluster, from 0 to 1, how well it survives resampling; None for just one
    verdict_ : "clusters" or "one cloud"; both are None with the published `labels`
    noise_ : with `epsilon`, the noisy count of rows, the bounds and more; otherwise None

    With `epsilon`, all of these but `labels_` come from noisy totals alone.

    Warns
    -----
    UserWarning
        For each note that `efdpc run` would print, and for clusters that are not to be trusted.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(600, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> FederatedDPC().fit(X, sites=np.arange(600) % 3).n_clusters_
    3
    """

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        n_peaks: int = 128,
        min_rows: int = 5,
        labels: Labels = "auto",
        scale: Literal["none", "standard"] = "none",
        random_state: int | np.random.RandomState | None = None,
        distance: Distance = "euclidean",
        transforms: Mapping[Any, Function] | None = None,
        missing: Missing = "stop",
        one_hot: bool | Sequence[str] = False,
        epsilon: float | None = None,
        delta: float = DEFAULT_DELTA,
        bounds: tuple[ArrayLike, ArrayLike] | Mapping[Any, tuple[float, float]] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_peaks = n_peaks
        self.min_rows = min_rows
        self.labels = labels
        self.scale = scale
        self.random_state = random_state
        self.distance = distance
        self.transforms = transforms
        self.missing = missing
        self.one_hot = one_hot
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds

    def fit(self, X: ArrayLike, y: object = None, sites: ArrayLike | None = None) -> Self:
        """`sites` names the site of each row. Without it, one site holds them all."""
        settings = self._settings()
        if frames.is_frame(X):
            validate_data(self, X, skip_check_array=True)
            columns = self._columns(X)
            rows = frames.rows_of(X, columns)
        else:
            rows = self._array(X, reset=True)
            columns = self._columns(X)
        # A noisy job has no rule on the number of rows.
        members = _members(sites, len(rows), settings.min_rows if self.epsilon is None else 1)
        try:
            job = ClusteringJob.checked(
                **dict(columns),
                **dict(settings),
                scale=self.scale,
                distance=self.distance,
                transform=self._transforms(columns),
                epsilon=_plain(self.epsilon),
                delta=_plain(self.delta),
                bounds=_bounds_by_name(self.bounds, columns),
            )
            self._model, self._pool = _cluster(rows, members, job)
        except InputError as error:
            raise error.bind_frontend(_FRONTEND) from None

        self.labels_ = self._model.label(rows)
        self._set_fitted_attributes()
        empty_rows = np.count_nonzero(self.labels_ < 0) if self.missing == "mean" else 0
        for note in [*_notes(self._pool), *map(str, empty_rows_notes(int(empty_rows)))]:
            warnings.warn(note, UserWarning, stacklevel=2)
        return self

    def predict(self, X: ArrayLike) -> Ints:
        rows = self._rows(X)
        return self._model.label(rows)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Fuzzy memberships, one column for each cluster. Each row sums to 1."""
        rows = self._rows(X)
        return self._model.memberships(rows)

    def predict_far(self, X: ArrayLike) -> Bools:
        """Which rows are far from every cluster. `predict` still gives them the nearest."""
        rows = self._rows(X)
        return self._model.assign(rows).far

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "stop"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model and the pool as versioned documents, so no internal class is named."""
        state = dict(super().__getstate__())
        if "_model" in state:
            state.pop("noise_", None)  # It is part of the pool.
            state |= {"_model": self._model.pack(), "_pool": self._pool.pack()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_estimator_state(state)
        super().__setstate__(state)
        if "_model" in state:
            self._model = Model.parse(state["_model"], "the pickled model")
            self._pool = Pool.parse(state["_pool"], "the pickled pool")
            self._set_fitted_attributes()

    def _set_fitted_attributes(self) -> None:
        self.n_clusters_ = len(self._model.clusters)
        self.cluster_centers_ = self._model.global_peaks.copy()
        self.stability_ = None if self._pool.stability is None else self._pool.stability.copy()
        self.verdict_ = self._pool.verdict
        self.noise_ = self._pool.noise

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self, "labels_")
        columns = self._model.columns
        if frames.is_frame(X):
            validate_data(self, X, skip_check_array=True, reset=False)
            return frames.rows_of(X, columns)
        if columns.categories:
            raise InputError("data_frame_required", "X must be a data frame, as it was in fit.")
        return self._array(X, reset=False)

    def _array(self, X: ArrayLike, *, reset: bool) -> Any:
        if getattr(getattr(X, "dtype", None), "kind", "") in ("m", "M"):
            raise InputError(
                "datetime_array",
                "X holds dates or durations. Convert them to numbers, such as days.",
            )
        finite = True if self.missing == "stop" else "allow-nan"
        floats = [np.float64, np.float32]
        return validate_data(self, X, dtype=floats, ensure_all_finite=finite, reset=reset)

    def _columns(self, X: Any) -> Columns:
        """Name the features, as a data frame does or else x0, x1, ..., and list the categories."""
        unnamed = [f"x{j}" for j in range(self.n_features_in_)]
        names = [str(name) for name in getattr(self, "feature_names_in_", unnamed)]
        categories = {}
        if isinstance(self.one_hot, str):
            raise InputError(
                "one_hot_not_a_list",
                t"one_hot must be True, False or a list, such as [{self.one_hot!r}].",
            )
        if frames.is_frame(X):
            wanted = self.one_hot
            if isinstance(wanted, bool):
                wanted = frames.text_features(X, names) if wanted else ()
            categories = frames.categories_of(X, names, wanted)
        elif not isinstance(self.one_hot, bool):
            raise InputError(
                "data_frame_required", "one_hot names columns, so X must be a pandas data frame."
            )
        return Columns.checked(features=tuple(names), categories=categories, missing=self.missing)

    def _transforms(self, columns: Columns) -> dict[str, Function]:
        """Return `transforms` by the features' names."""
        if not isinstance(self.transforms, Mapping | None):
            raise InputError(
                "transforms_not_a_dict", 'transforms must be a dict, such as {"income": "log"}.'
            )
        names: dict[Any, str] = dict(enumerate(columns.features))
        return {names.get(key, str(key)): value for key, value in (self.transforms or {}).items()}

    def _settings(self) -> Settings:
        if self.scale not in ("none", "standard"):
            raise InputError(
                "invalid_scale", t'scale must be "none" or "standard", not {self.scale!r}.'
            )
        seed: Any = 0 if self.random_state is None else self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        k: Any = self.n_clusters
        try:
            return Settings.checked(
                clusters=int(k) if isinstance(k, np.integer) else k,
                peaks=self.n_peaks,
                min_rows=self.min_rows,
                labels=self.labels,
                seed=seed,
            )
        except InputError as error:
            raise error.bind_frontend(_FRONTEND) from None


def _plain(number: Any) -> Any:
    """Return NumPy's numbers as Python's. The job itself refuses whatever is not a number."""
    return number.item() if isinstance(number, np.generic) else number


def _bounds_by_name(bounds: Any, columns: Columns) -> dict[str, tuple[float, float]]:
    """Return the estimator's `bounds` as a job takes them."""
    if bounds is None:
        return {}
    if isinstance(bounds, Mapping):
        names: dict[Any, str] = dict(enumerate(columns.features))
        return {names.get(key, str(key)): _numbers(_ends(pair)) for key, pair in bounds.items()}
    ends = _ends(bounds)
    is_list = [np.iterable(end) and not isinstance(end, str) for end in ends]
    if not any(is_list):
        return {ALL_OTHERS: _numbers(ends)}
    d = len(columns.features)
    lows, highs = (
        list(end) if many else [end] * d for end, many in zip(ends, is_list, strict=True)
    )
    if not len(lows) == len(highs) == d:
        raise InputError(
            "bounds_length_mismatch",
            t"bounds: low and high must each be one number, or {d}, one for a column.",
        )
    by_name = zip(columns.features, zip(lows, highs, strict=True), strict=True)
    return {name: _numbers(pair) for name, pair in by_name if name not in columns.categories}


def _ends(pair: Any) -> tuple[Any, ...]:
    if not np.iterable(pair) or isinstance(pair, str) or len(ends := tuple(pair)) != 2:
        raise InputError(
            "bounds_not_a_pair",
            "bounds must be (low, high), such as (0, 1), or a dict of those by column.",
        )
    return ends


def _numbers(ends: tuple[Any, ...]) -> tuple[float, float]:
    for end in ends:
        if not isinstance(end, Real) or not np.isfinite(float(end)):
            raise InputError(
                "bounds_not_finite", t"bounds must be finite numbers, not {_plain(end)!r}."
            )
    return float(ends[0]), float(ends[1])


def _cluster(rows: NDArray[Any], members: list[Ints], job: ClusteringJob) -> tuple[Model, Pool]:
    """Run the job at sites that hold these row numbers."""
    sites = sites_in_memory([RowsInMemory(rows, numbers) for numbers in members])

    def steer_step(step: Step) -> Step:
        if isinstance(step.error, InputError):
            raise step.error
        # A site whose rows make no peak is left out, where a real federation would stop.
        return with_whoever_answers(step)

    federation = InProcessFederation(sites, steer=steer_step)
    job_id = federation.submit(job)
    while federation.record(job_id).state is JobState.RUNNING:
        delivery = federation.run_round(job_id)
        for error in federation.errors[job_id].values():
            if isinstance(error, InputError):
                raise error
        if delivery is None and not job.is_noisy:
            raise InputError(
                "empty_pool",
                t"The pool has 0 peaks: no site had {job.min_rows} rows close enough together "
                t"to make one. Add rows, or lower min_rows.",
            )
    if problem := federation.record(job_id).reason:
        raise InputError("invalid_job", problem)
    results = federation.results(job_id)
    model = Broadcast.parse(results.broadcast, "the result").model
    assert model
    return model, Pool.parse(results.findings, "the result")


def _notes(pool: Pool) -> list[str]:
    """Return the command line's notes, with the estimator's ways in place of its flags."""
    found = evidence(pool)
    notes = [TOO_FEW_ROWS] if pool.noise and pool.noise.too_few_rows else []
    notes += [found.verdict] if found.is_cut_cloud else []
    notes += [found.doubt] if found.doubt else []
    # The caller asked for the preparation, so it is nothing to warn of.
    asked_for = pool.scaling.preparation.describe() if pool.scaling.preparation else None
    for note in pool_notes(pool):
        if note != asked_for:
            note = re.sub(r"--scale (\w+)", r'scale="\1"', note)
            notes.append(re.sub(r"(?<=columns show, ).*", "leave those out of X.", note))
    return notes


def _members(sites: ArrayLike | None, n: int, min_rows: int) -> list[Ints]:
    """Return the row numbers of each site."""
    if n < min_rows:
        raise InputError(
            "too_few_rows",
            t"n_samples={n} is under min_rows={min_rows}. Add rows or lower min_rows.",
        )
    if sites is None:
        return [np.arange(n)]
    sites = np.asarray(sites)
    if sites.shape != (n,):
        raise InputError(
            "sites_shape_mismatch",
            t"sites must name one site for each of {n} rows, not shape {sites.shape}.",
        )
    try:
        names, site, counts = np.unique(sites, return_inverse=True, return_counts=True)
    except TypeError:
        raise InputError(
            "sites_mixed_types", "sites must be all numbers or all text, with none missing."
        ) from None
    if counts.min() < min_rows:
        raise InputError(
            "too_few_rows",
            t"Site {names[counts.argmin()]} has {counts.min()} rows, under min_rows={min_rows}. "
            t"Leave it out or lower min_rows.",
        )
    return np.split(np.argsort(site, kind="stable"), np.cumsum(counts)[:-1])
