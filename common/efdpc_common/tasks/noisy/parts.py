"""The parts of a noisy question. Each is an array of whole numbers, summed over a site's rows.

A part is given a *limit*, and no row's own array is longer than that, as a Euclidean length. It is
made so in one of three ways, which the client's `noisy/bounding.py` carries out:

- A row adds the same unit to a fixed number of places: `Counts`, `Bins`, `Lengths` and `Ranks`.
- A row adds one vector, which is shortened to the limit if it is longer: `Sums` and `Squares`.
- A row adds the outer product of two vectors, shortened likewise: `Products`.

A part's `unit` is what stands in it for 1. The server divides a total by that.
"""

from abc import abstractmethod
from math import isqrt
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from efdpc_common.storage.arrays import Floats, Indices, Vector
from efdpc_common.storage.documents import Document

if TYPE_CHECKING:
    from efdpc_common.tasks.noisy.question import Question

#: The vectors that a row has. `Question` says how each is made.
Vectors = Literal[
    "points", "projected", "offsets", "inputs", "target", "errors", "loss", "hit", "confidence"
]


def _rising(edges: Floats) -> Floats:
    if (edges[1:] < edges[:-1]).any():
        raise ValueError("edges must not fall")
    return edges


#: The edges between some bins. A bin includes its lower edge, and the two outer bins are open.
Edges = Annotated[Vector, AfterValidator(_rising)]
Radius = Annotated[float, Field(ge=1e-100, le=1e100)]


class _Part(Document):
    #: A question's parts share its squared sensitivity in proportion to their weights.
    weight: float = Field(default=1.0, ge=1e-6, le=1e6)

    @abstractmethod
    def shape(self, question: Question) -> tuple[int, ...]:
        """The shape of the part's array."""

    @abstractmethod
    def unit(self, limit: int) -> float:
        """What stands for 1, if no row's array may be longer than `limit`."""


class _Counting(_Part):
    @property
    def places_per_row(self) -> int:
        """The most places in which one row is counted."""
        return 1

    def unit(self, limit: int) -> int:
        return isqrt(limit * limit // self.places_per_row)


class Counts(_Counting):
    """The rows of each group."""

    kind: Literal["counts"] = "counts"

    def shape(self, question: Question) -> tuple[int, ...]:
        return (question.groups,)


class Bins(_Counting):
    """For each group, a histogram of each of some features, end to end.

    A number is counted after any transform, and is not clipped. A category is counted by the
    position of its value. Each histogram ends with one more bin, for missing cells.
    """

    kind: Literal["bins"] = "bins"
    #: Positions among the query's features, and the edges of each.
    features: Indices
    edges: tuple[Edges, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.features) != len(self.edges):
            raise ValueError("features and edges differ in length")
        return self

    @property
    def lengths(self) -> list[int]:
        return [len(edges) + 2 for edges in self.edges]

    @property
    def places_per_row(self) -> int:
        return len(self.edges)

    def shape(self, question: Question) -> tuple[int, ...]:
        return question.groups, sum(self.lengths)


class Lengths(_Counting):
    """One histogram of the lengths of the rows' vectors, over all groups."""

    kind: Literal["lengths"] = "lengths"
    of: Vectors
    edges: Edges

    def shape(self, question: Question) -> tuple[int, ...]:
        question.width(self.of)  # This refuses vectors that the question does not have.
        return (len(self.edges) + 1,)


class Ranks(_Counting):
    """For some classes, a histogram of their probability: among other rows, and among their own."""

    kind: Literal["ranks"] = "ranks"
    classes: tuple[Annotated[int, Field(ge=0)], ...] = Field(min_length=1)
    edges: Edges

    @property
    def places_per_row(self) -> int:
        return len(self.classes)

    def shape(self, question: Question) -> tuple[int, ...]:
        if max(self.classes) >= question.classes:
            raise ValueError("the predictor has no such class")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is listed twice")
        return len(self.classes), len(self.edges) + 1, 2


class Sums(_Part):
    """For each group, the sum of its rows' vectors. One longer than `radius` is shortened."""

    kind: Literal["sums"] = "sums"
    of: Vectors
    radius: Radius

    def shape(self, question: Question) -> tuple[int, ...]:
        return question.groups, question.width(self.of)

    def unit(self, limit: int) -> float:
        return limit / self.radius


class Squares(_Part):
    """As `Sums`, of each number's square less `less`. A missing cell of a point adds nothing.

    Subtracting half of the largest square halves the radius that is needed, and so the noise.
    """

    kind: Literal["squares"] = "squares"
    of: Vectors
    less: float = 0.0
    radius: Radius

    def shape(self, question: Question) -> tuple[int, ...]:
        return question.groups, question.width(self.of)

    def unit(self, limit: int) -> float:
        return limit / self.radius


class Products(_Part):
    """The sum over all groups of each row's `left` times its `right`, as an outer product.

    That has the length of the two lengths multiplied. One longer than `radius` is shortened.
    """

    kind: Literal["products"] = "products"
    left: Vectors
    right: Vectors
    radius: Radius

    def shape(self, question: Question) -> tuple[int, ...]:
        return question.width(self.left), question.width(self.right)

    def unit(self, limit: int) -> float:
        return isqrt(limit) ** 2 / self.radius


Part = Annotated[
    Counts | Bins | Lengths | Ranks | Sums | Squares | Products, Field(discriminator="kind")
]
