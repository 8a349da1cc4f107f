"""What one round of a noisy job asks. It is public, and made only from earlier noisy totals.

A question says how each row, by itself, gets some vectors and a group. Its parts (`parts.py`) then
count the rows, or add the vectors up. These are the vectors:

    points       the row's cells in the `frame`: clipped, filled and scaled
    projected    the points times the `projection`, or the points themselves if there is none
    offsets      the projected point less its nearest centre
    inputs       the points, followed by the `predictor`'s constant
    target       the scaled target, or a 1 for the row's class among 0s
    errors       the prediction less the target
    loss         the cross-entropy, or half the squared error
    hit          1 if the class that `confidence` is about came true, or else 0
    confidence   the probability of the second of two classes, or else of the predicted one
"""

from fractions import Fraction
from functools import cached_property
from math import isqrt, prod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from efdpc_common.limits import MAX_CLASSES, MAX_FEATURES, MAX_NOISY_WORDS, MAX_PEAKS
from efdpc_common.storage.arrays import Floats, Indices, Ints, Matrix, Vector
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.noisy.parts import Edges, Part, Vectors

#: One row moves an answer by at most this. It is large, so that rounding to whole numbers costs
#: nothing, and yet eight billion rows fit a signed word.
SENSITIVITY = 2**30
#: A broadcast that holds a question begins with this, after any model. No document does.
QUESTION_MARK = b"?"
#: A question has at most so many parts. Each costs a site one more step for every row.
_MOST_PARTS = 16


def _no_positions() -> Ints:
    return np.zeros(0, np.int64)


class Frame(Document):
    """Some cells are clipped to `low` and `high`, and then become (cell - centre) / spread.

    A missing cell is taken to be `fill`. All are in the units that follow any transform.
    """

    #: Positions among the names of the query's columns. The other arrays have an entry for each.
    positions: Indices
    low: Vector
    high: Vector
    fill: Vector
    centre: Vector
    spread: Vector

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        arrays = (self.positions, self.low, self.high, self.fill, self.centre, self.spread)
        if len({len(array) for array in arrays}) > 1 or not 0 < len(self.low) <= MAX_FEATURES:
            raise ValueError("a frame's arrays must have one length, within the limit on features")
        if (self.spread <= 0).any() or (self.low > self.high).any():
            raise ValueError("a frame needs spreads above 0, and no low above its high")
        return self

    def take(self, which: Ints | slice) -> Frame:
        return Frame(**{name: array[which] for name, array in self})


class Predictor(Document):
    """A softmax or linear model: the inputs times the `weights`."""

    #: A line for each of the points' numbers, and a last one for the constant.
    weights: Matrix
    constant: float = 1.0
    #: The target's one column, or a column of 0 and 1 for each class.
    target: Frame


class Nearest(Document):
    """A row's group is its nearest centre, in the projected space."""

    kind: Literal["nearest"] = "nearest"
    centres: Matrix


class Grid(Document):
    """A row's group is its cell of a grid, in the projected space. The last axis varies fastest."""

    kind: Literal["grid"] = "grid"
    edges: tuple[Edges, ...] = Field(min_length=1, max_length=8)


class Clusters(Document):
    """A row's group is its cluster in the job's model. A last group has the rows with no label."""

    kind: Literal["clusters"] = "clusters"
    count: int = Field(ge=1)


class Outcomes(Document):
    """A row's group is its true class and its predicted one. The latter varies faster."""

    kind: Literal["outcomes"] = "outcomes"


class Bands(Document):
    """A row's group is the band of its `confidence`. A band includes its upper edge."""

    kind: Literal["bands"] = "bands"
    edges: Edges


Grouping = Annotated[Nearest | Grid | Clusters | Outcomes | Bands, Field(discriminator="kind")]


class Question(Document):
    #: What the round is for. The job's status and the sites' ledgers show it.
    name: str = Field(pattern="^[a-z][a-z ]{0,23}$")
    #: Which side of the job's holdout is asked, if it has one.
    side: Literal["training", "held out"] = "training"
    #: A row adds nothing unless it has every cell of the first list, and one of the second if that
    #: lists any. Both hold positions among the names of the query's columns.
    needs_all: Indices = Field(default_factory=_no_positions)
    needs_any: Indices = Field(default_factory=_no_positions)
    frame: Frame | None = None
    projection: Matrix | None = None
    predictor: Predictor | None = None
    #: With none, all rows are one group.
    grouping: Grouping | None = None
    parts: tuple[Part, ...] = Field(min_length=1, max_length=_MOST_PARTS)

    @cached_property
    def limits(self) -> list[int]:
        """How far one row may move each part. The squares add up to at most SENSITIVITY ** 2."""
        weights = [Fraction(part.weight) for part in self.parts]
        return [isqrt(SENSITIVITY**2 * weight // sum(weights)) for weight in weights]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return [part.shape(self) for part in self.parts]

    @property
    def words(self) -> int:
        return sum(map(prod, self.shapes))

    @property
    def classes(self) -> int:
        """How many classes the predictor has. A linear one has none."""
        outputs = self.width("errors")
        return outputs if outputs > 1 else 0

    @property
    def groups(self) -> int:
        match self.grouping:
            case Nearest(centres=centres):
                return len(centres)
            case Grid(edges=edges):
                return prod(len(one) + 1 for one in edges)
            case Clusters(count=count):
                return count + 1
            case Outcomes():
                return self.classes**2
            case Bands(edges=edges):
                return len(edges) + 1
        return 1

    @property
    def units(self) -> list[float]:
        """What stands for 1 in each part."""
        return [part.unit(limit) for part, limit in zip(self.parts, self.limits, strict=True)]

    def in_natural_units(self, words: Ints) -> list[Floats]:
        """Cut an answer or a total into its parts, each in rows or in the units of its vectors."""
        parts = []
        for shape, unit in zip(self.shapes, self.units, strict=True):
            own, words = words[: prod(shape)], words[prod(shape) :]
            parts.append(np.asarray(own.reshape(shape) / unit))
        return parts

    def in_words(self) -> tuple[str, ...]:
        """Say what each part holds, for the preview and the ledger."""
        lines = []
        for part, shape in zip(self.parts, self.shapes, strict=True):
            vectors = [
                getattr(part, name) for name in ("of", "left", "right") if hasattr(part, name)
            ]
            of = f" of {' and '.join(vectors)}" if vectors else ""
            lines.append(f"{part.kind}{of} ({' × '.join(map(str, shape))})")
        return tuple(lines)

    def width(self, vectors: Vectors) -> int:
        """Return how many numbers such a vector has. Raise a `ValueError` if rows have none."""
        if self.frame is None:
            raise ValueError(f"{vectors} need a frame")
        points = len(self.frame.positions)
        if vectors == "offsets" and not isinstance(self.grouping, Nearest):
            raise ValueError("offsets need centres")
        if vectors in ("projected", "offsets") and self.projection is not None:
            return int(self.projection.shape[1])
        if vectors in ("points", "projected", "offsets"):
            return points
        if self.predictor is None:
            raise ValueError(f"{vectors} need a predictor")
        outputs = len(self.predictor.target.positions)
        if vectors in ("hit", "confidence") and outputs == 1:
            raise ValueError(f"{vectors} need classes")
        return {"inputs": points + 1, "target": outputs, "errors": outputs}.get(vectors, 1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Whatever could go wrong for some row is refused here, before any row is read."""
        if self.projection is not None:
            lines, width = self.projection.shape
            if lines != self.width("points") or not 0 < width <= MAX_FEATURES:
                raise ValueError("the projection does not fit the frame")
        if self.predictor:
            shape = self.width("inputs"), self.width("target")
            if self.predictor.weights.shape != shape or shape[1] > MAX_CLASSES:
                raise ValueError("the weights do not fit the frame and the target")
        self._check_grouping()
        if not self.groups <= MAX_NOISY_WORDS >= self.words:
            raise ValueError(f"the answer would have over {MAX_NOISY_WORDS:,} numbers")
        return self

    def _check_grouping(self) -> None:
        match self.grouping:
            case Nearest(centres=centres):
                fits = centres.shape[1] == self.width("projected") and 0 < len(centres) <= MAX_PEAKS
            case Grid(edges=edges):
                fits = len(edges) == self.width("projected")
            case Outcomes() | Bands():
                fits = self.classes > 0
            case _:
                fits = True
        if not fits:
            raise ValueError("the groups do not fit the rows' vectors")
