"""What a job does to each row before it is scaled: `transform` and `distance`.

A row is prepared by itself, whatever the other rows are. Sites choose, mark and compare their rows
before this step, so a transformed column is still the same column to a site's gate.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats
from efdpc_common.storage.documents import Document

Function = Literal["log", "log1p", "sqrt", "asinh"]
Distance = Literal["euclidean", "cosine"]


class _Curve(NamedTuple):
    forward: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]
    #: The lowest number that `forward` takes, and the same in words.
    lowest: float
    domain: str


def _square(roots: Floats) -> Floats:
    """Rounding can leave a mean of roots just below 0, and squaring must keep their order."""
    return np.square(np.maximum(roots, 0))


_CURVES: dict[Function, _Curve] = {
    "log": _Curve(np.log, np.exp, float(np.nextafter(0, 1)), "above 0"),
    "log1p": _Curve(np.log1p, np.expm1, float(np.nextafter(-1, 0)), "above -1"),
    "sqrt": _Curve(np.sqrt, _square, 0.0, "of 0 or more"),
    "asinh": _Curve(np.arcsinh, np.sinh, -np.inf, "of any size"),
}


def takes(function: Function, number: float) -> bool:
    return number >= _CURVES[function].lowest


class Transform(Document):
    """A function that is applied to every cell of one column."""

    #: The column's position among a row's numbers, and its name.
    column: int = Field(ge=0)
    name: str
    function: Function

    @property
    def label(self) -> str:
        return f"{self.function}({self.name})"

    def undo(self, values: Floats) -> Floats:
        """Return transformed values in the column's own units, within the range of a cell."""
        curve = _CURVES[self.function]
        with np.errstate(over="ignore"):
            return np.clip(curve.back(values), max(curve.lowest, -MAX_MAGNITUDE), MAX_MAGNITUDE)


class UnfitRow(InputError):
    """A row cannot be prepared. Whoever knows where the row came from can say so in its place."""

    #: The row's position among those that were given.
    row = -1
    #: The transform that does not take its cell, or None if the row has no direction.
    transform: Transform | None = None
    #: What is wrong with the cell or the row, to follow the words that name it.
    words = ""


class Preparation(Document):
    """Transforms some columns. With the cosine distance, each row is then scaled to length 1."""

    transforms: tuple[Transform, ...] = ()
    distance: Distance = "euclidean"

    @property
    def is_cosine(self) -> bool:
        return self.distance == "cosine"

    def apply(self, rows: Floats) -> Floats:
        """Return a prepared copy of the rows, or raise `UnfitRow`. A missing cell stays missing."""
        prepared = self._transformed(rows)
        if not self.is_cosine:
            return prepared
        # Dividing by the largest cell first keeps the squares from overflowing or vanishing.
        largest = abs(prepared).max(axis=1, keepdims=True, initial=0)
        if (largest == 0).any():
            raise _without_direction(int((largest == 0).argmax()))
        prepared /= largest
        prepared /= np.sqrt(np.einsum("ij,ij->i", prepared, prepared))[:, None]
        return prepared

    def transform_any(self, rows: Floats) -> Floats:
        """Return a transformed copy. A cell that is too low is first raised until it is not."""
        return self._transformed(self._raised(rows))

    def made_fit(self, rows: Floats) -> Floats:
        """Return a copy that `apply` takes. A row with no direction has every cell missing."""
        raised = self._raised(rows)
        if self.is_cosine:
            raised[~self._transformed(raised).any(axis=1)] = np.nan
        return raised

    def _raised(self, rows: Floats) -> Floats:
        raised = np.array(rows, np.float64, order="C")
        for transform in self.transforms:
            cells = raised[:, transform.column]
            np.maximum(cells, _CURVES[transform.function].lowest, out=cells)
        return raised

    def undo(self, points: Floats) -> Floats:
        """Return prepared points in the users' units. A direction has none, and stays as it is."""
        restored = np.array(points, np.float64)
        for transform in self.reversible:
            restored[..., transform.column] = transform.undo(restored[..., transform.column])
        return restored

    def redo(self, points: Floats) -> Floats:
        """Reverse `undo`. Unlike a row, a mean of directions is not made to have length 1."""
        return points if self.is_cosine else self._transformed(points)

    @property
    def reversible(self) -> tuple[Transform, ...]:
        """The transforms that `undo` reverses."""
        return () if self.is_cosine else self.transforms

    def describe(self) -> str:
        """Say in a sentence or two what is done to the rows, and how peaks must then be read."""
        labels = ", ".join(transform.label for transform in self.transforms)
        if not self.is_cosine:
            return (
                f"The job uses {labels}. Peaks are means taken after that, and are shown in the "
                "columns' own units: under log, a peak is a geometric mean."
            )
        first = f"takes {labels}, and then " if labels else ""
        return (
            f"The job {first}compares rows by direction: each is scaled to length 1, and columns "
            "are not scaled. Peaks are means of the directions."
        )

    def _transformed(self, rows: Floats) -> Floats:
        transformed = np.array(rows, np.float64, order="C")
        for transform in self.transforms:
            curve = _CURVES[transform.function]
            cells = np.ascontiguousarray(transformed[:, transform.column])
            if (too_low := cells < curve.lowest).any():
                raise _outside_domain(int(too_low.argmax()), transform)
            transformed[:, transform.column] = curve.forward(cells)
        return transformed


def _outside_domain(row: int, transform: Transform) -> UnfitRow:
    function = transform.function
    words = (
        f"has no {function}, which takes only numbers {_CURVES[function].domain}.\n"
        "Fix the cell, or transform the column with asinh, which takes any number."
    )
    error = UnfitRow(
        "outside_transform_domain",
        t'A cell in column "{transform.name}" {words}',
        shareable=f'a cell in column "{transform.name}" has no {function}',
    )
    error.row, error.transform, error.words = row, transform, words
    return error


def _without_direction(row: int) -> UnfitRow:
    words = "has 0 in every feature, so it has no direction for the cosine distance.\nLeave it out."
    error = UnfitRow(
        "zero_row", t"A row {words}", shareable="a row has no direction for the cosine distance"
    )
    error.row, error.words = row, words
    return error
