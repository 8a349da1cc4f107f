"""The bins in which sites count a column's values.

They follow from the column's mean and spread, which an earlier round has given. Most bins have one
width, and lie around the mean. Beyond those they double in width at every second bin, so that a far
cluster or a pile of some code still falls into one. Just above zero they halve in the same way,
since that is where most values of a skewed column lie.

The width is a power of two, and the middle a multiple of it. So a small change in the rows leaves
the grid as it was, and whole numbers lie on the edges of narrow bins.
"""

from functools import cached_property
from math import ceil, log2
from typing import Self

import numpy as np
from pydantic import Field

from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.storage.documents import Document

#: A standard deviation is at most this many even bins wide, and over half as many.
_BINS_PER_SD = 8
#: So many even bins lie on each side of the middle. They reach 3.5 standard deviations or more
#: from the mean, and a quartile never lies beyond 1.8.
_EVEN_BINS = 32
#: So many widening bins follow on each side. They reach over 700 standard deviations.
_WIDENING_BINS = 15
#: So many narrowing bins lie between zero and the width of an even one.
_NARROWING_BINS = 32
#: The number of bins. The first and the last are open, and hold whatever lies beyond the others.
BINS = 2 * (_EVEN_BINS + _WIDENING_BINS) + _NARROWING_BINS + 2

#: Codebooks use these numbers for "no answer", and sites count each of them in every column.
USUAL_CODES = (
    *(-9999999, -999999, -99999, -9999, -9998, -9997, -8888, -7777, -999, -998, -997, -888, -777),
    *(-99, -98, -97, -88, -77, -9, -8, -7, -3, -2, -1, 0, 7, 8, 9, 77, 88, 97, 98, 99),
    *(777, 888, 997, 998, 999, 7777, 8888, 9997, 9998, 9999, 99999, 999999, 9999999),
)


class Grid(Document):
    """A value belongs to the bin whose lower edge is the highest that it reaches."""

    middle: float = Field(ge=-4 * MAX_MAGNITUDE, le=4 * MAX_MAGNITUDE)
    #: The width of the even bins.
    step: float = Field(gt=0, le=MAX_MAGNITUDE)

    @classmethod
    def around(cls, mean: float, sd: float) -> Self:
        spread = sd or abs(mean) or 1.0  # Any grid will do for a constant column.
        step = 2.0 ** ceil(log2(spread / _BINS_PER_SD))
        stride = step * _BINS_PER_SD
        return cls(middle=round(mean / stride) * stride, step=step)

    @cached_property
    def edges(self) -> Floats:
        """The edges between the bins, rising. Two may be equal, and their bin is then empty."""
        even = np.arange(-_EVEN_BINS, _EVEN_BINS + 1)
        widening = _EVEN_BINS * 2 ** (np.arange(1, _WIDENING_BINS + 1) / 2)
        around_middle = self.middle + self.step * np.concatenate([-widening, even, widening])
        narrowing = self.step * 2 ** (-np.arange(1, _NARROWING_BINS + 1) / 2)
        edges: Floats = np.sort(np.concatenate([around_middle, narrowing]))
        return edges

    def count(self, rising: Floats) -> Ints:
        """Return how many of the values, which must be sorted, lie in each bin."""
        below_each_edge = np.searchsorted(rising, self.edges)
        return np.diff(below_each_edge, prepend=0, append=len(rising))

    def carry_over(self, counts: Ints, to: Grid) -> Ints:
        """Give each bin's count to the bin of another grid that holds its middle."""
        edges = self.edges
        middles = np.concatenate([edges[:1], (edges[:-1] + edges[1:]) / 2, edges[-1:]])
        carried = np.zeros(BINS, np.int64)
        np.add.at(carried, np.searchsorted(to.edges, middles, side="right"), counts)
        return carried
