"""Each row's vectors and its group, as a question names them. `question.py` says what each means.

Every line here works on each number by itself, picks from one row, or goes through `arithmetic.py`.
So nothing that a row gets depends on another row.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from efdpc_client.noisy.arithmetic import Centres, Rounded, softmax
from efdpc_client.noisy.labels import Labeller, prepared
from efdpc_client.noisy.sides import is_held_out
from efdpc_common.storage.arrays import Bools, Floats, Ints
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.noisy.job import NoisyQuery
from efdpc_common.tasks.noisy.parts import Vectors
from efdpc_common.tasks.noisy.question import (
    Bands,
    Clusters,
    Frame,
    Grid,
    Nearest,
    Outcomes,
    Question,
)

#: A probability is taken to be at least this, so that its loss is finite.
_LEAST_PROBABILITY = 1e-12


class Asked:
    """A question, with whatever is worked out from it once and serves all rows."""

    def __init__(self, query: NoisyQuery, question: Question, model: Model | None) -> None:
        self.query = query
        self.question = question
        grouping, projection, predictor = question.grouping, question.projection, question.predictor
        self.projection = None if projection is None else Rounded(projection.T)
        self.weights = Rounded(predictor.weights.T) if predictor else None
        self.centres = Centres(grouping.centres) if isinstance(grouping, Nearest) else None
        self.labeller = Labeller(model, query.columns) if model else None
        matrices = (self.projection, self.weights, self.labeller.metric if self.labeller else None)
        #: The most numbers that any step keeps for one row. Batches are sized by it, so that no
        #: question can use up the memory at some count of rows.
        self.widest = max([len(query.columns.names), *(len(one.values) for one in matrices if one)])


class Rows:
    """A batch of rows. Each array has a line for every one, even if the question leaves it out.

    Otherwise a server could select one row, ask for slow work, and time whether the row is there.
    """

    def __init__(self, asked: Asked, batch: Floats) -> None:
        self._asked = asked
        self._question = question = asked.question
        cells = prepared(batch, asked.query.preparation)
        is_missing = np.isnan(cells)
        counts = np.ones(len(batch), bool)
        if holdout := asked.query.holdout:
            counts = is_held_out(batch, holdout) == (question.side == "held out")
        self._may_have_gaps = is_missing.any()
        if self._may_have_gaps:
            counts &= ~is_missing[:, question.needs_all].any(axis=1)
            if len(question.needs_any):
                counts &= ~is_missing[:, question.needs_any].all(axis=1)
        #: The cells after any transform, and which of them are missing.
        self.cells = cells
        self.is_missing = is_missing
        self._counts = counts
        self._rounded: dict[Vectors, Rounded] = {}

    def only_counted[Kind: np.generic](self, table: NDArray[Kind]) -> NDArray[Kind]:
        """Return the lines of those rows that the question is about."""
        return table if self._counts.all() else _rows(table, self._counts)

    def zero_unless_counted(self, table: Floats) -> Floats:
        """Set the lines of all other rows to zeros, in place. The table must be finite."""
        if not self._counts.all():
            table *= self._counts[:, None]
        return table

    def vectors(self, name: Vectors) -> Floats:
        found: Floats = getattr(self, name)
        return found

    def rounded(self, name: Vectors) -> Rounded:
        if name not in self._rounded:
            self._rounded[name] = Rounded(self.vectors(name))
        return self._rounded[name]

    @cached_property
    def groups(self) -> Ints:
        match self._question.grouping:
            case Nearest():
                assert self._asked.centres
                return self._asked.centres.nearest(self.projected)
            case Grid(edges=edges):
                by_axis = zip(edges, self.projected.T, strict=True)
                places = [np.searchsorted(one, cells, side="right") for one, cells in by_axis]
                return np.asarray(np.ravel_multi_index(places, [len(one) + 1 for one in edges]))
            case Clusters():
                assert self._asked.labeller
                return self._asked.labeller.groups(self.cells)
            case Outcomes():
                return np.asarray(self.true_class * self._question.classes + self._predicted_class)
            case Bands(edges=edges):
                return np.searchsorted(edges, self.confidence[:, 0])
        return np.zeros(len(self.cells), np.int64)

    # The vectors

    @cached_property
    def points(self) -> Floats:
        assert self._question.frame
        return self._in_frame(self._question.frame)

    @cached_property
    def projected(self) -> Floats:
        if self._asked.projection is None:
            return self.points
        return self.rounded("points").times(self._asked.projection)

    @cached_property
    def offsets(self) -> Floats:
        assert isinstance(self._question.grouping, Nearest)
        own_centres = self._question.grouping.centres.T.take(self.groups, axis=1, mode="wrap").T
        return np.subtract(self.projected, own_centres, out=own_centres)

    @cached_property
    def inputs(self) -> Floats:
        assert self._question.predictor
        constant = np.full((len(self.cells), 1), self._question.predictor.constant)
        return np.hstack([self.points, constant])

    @cached_property
    def target(self) -> Floats:
        assert self._question.predictor
        return self._in_frame(self._question.predictor.target)

    @cached_property
    def errors(self) -> Floats:
        return self.prediction - self.target

    @cached_property
    def loss(self) -> Floats:
        if not self._question.classes:
            return self.errors**2 / 2
        of_true_class = np.take_along_axis(self.prediction, self.true_class[:, None], axis=1)
        return np.asarray(-np.log(np.maximum(of_true_class, _LEAST_PROBABILITY)))

    @cached_property
    def hit(self) -> Floats:
        return np.asarray(self.true_class == self._class_in_question, np.float64)[:, None]

    @cached_property
    def confidence(self) -> Floats:
        return np.take_along_axis(self.prediction, self._class_in_question[:, None], axis=1)

    # What they are made of

    @cached_property
    def prediction(self) -> Floats:
        assert self._asked.weights
        scores = self.rounded("inputs").times(self._asked.weights)
        return softmax(scores) if self._question.classes else scores

    @cached_property
    def true_class(self) -> Ints:
        return np.asarray(self.target.argmax(axis=1))

    @cached_property
    def _predicted_class(self) -> Ints:
        return np.asarray(self.prediction.argmax(axis=1))

    @cached_property
    def _class_in_question(self) -> Ints:
        if self._question.classes == 2:
            return np.ones(len(self.cells), np.int64)
        return self._predicted_class

    def missing_in(self, frame: Frame) -> Bools:
        return _columns(self.is_missing, frame.positions)

    def _in_frame(self, frame: Frame) -> Floats:
        points = _columns(self.cells, frame.positions).clip(frame.low, frame.high)
        if self._may_have_gaps:
            np.copyto(points, frame.fill, where=self.missing_in(frame))
        points -= frame.centre
        points /= frame.spread
        return points


def _rows[Kind: np.generic](table: NDArray[Kind], wanted: Bools) -> NDArray[Kind]:
    """Pick rows, and keep each column contiguous."""
    return table.T.compress(wanted, axis=1).T


def _columns[Kind: np.generic](table: NDArray[Kind], positions: Ints) -> NDArray[Kind]:
    """Pick columns. The first few in their order are picked without a copy."""
    if np.array_equal(positions, np.arange(len(positions))):
        return table[:, : len(positions)]
    return table[:, positions]
