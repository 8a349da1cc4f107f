"""A change of each scaled column by itself, so that distances between rows mean more."""

from typing import Self

import numpy as np
from pydantic import model_validator

from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats, Indices, Vector
from efdpc_common.storage.documents import Document

#: With no more gain than this, squared distances between bent cells are still finite.
_MOST_GAIN = 1e20 * MAX_MAGNITUDE


class Warp(Document):
    """Draws in the long tails of skewed columns, and weighs every column.

    A cell z of a bent column becomes gain · asinh((z − middle) / knee). That is nearly a straight
    line within one knee of the middle, and a logarithm beyond. Any other cell becomes gain · z.
    """

    #: The positions of the bent columns, rising.
    bent: Indices
    #: One for each bent column, in scaled units.
    middle: Vector
    knee: Vector
    #: One for every column.
    gain: Vector

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.bent) == len(self.middle) == len(self.knee):
            raise ValueError("bent, middle and knee differ in length")
        if (np.diff(self.bent, prepend=-1, append=len(self.gain)) <= 0).any():
            raise ValueError("bent must hold rising column numbers")
        if (self.knee <= 0).any() or (self.gain <= 0).any():
            raise ValueError("every knee and gain must be above 0")
        if (np.delete(self.gain, self.bent) > 1).any() or (self.gain > _MOST_GAIN).any():
            raise ValueError("a gain is too large")
        return self

    @property
    def lightened(self) -> list[int]:
        """The positions of the columns that were not bent, but count for less."""
        return list(np.setdiff1d(np.flatnonzero(self.gain < 1), self.bent).tolist())

    def apply(self, scaled: Floats) -> Floats:
        """Warp points that are in scaled units."""
        warped = scaled.copy()
        with np.errstate(over="ignore"):
            knees = (scaled[..., self.bent] - self.middle) / self.knee
        largest = np.finfo(float).max
        warped[..., self.bent] = np.arcsinh(knees.clip(-largest, largest))
        warped *= self.gain
        return warped

    def undo(self, warped: Floats) -> Floats:
        """Bring warped points back to scaled units."""
        scaled = warped / self.gain
        scaled[..., self.bent] = np.sinh(scaled[..., self.bent]) * self.knee + self.middle
        return scaled
