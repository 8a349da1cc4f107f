"""Arithmetic on many rows at once, in which each row's result depends on that row alone.

A library adds up a product of matrices in an order that depends on where a row lies in its batch,
and rounding depends on that order. So one more row could change the last digits of all the others,
and move some of them to another group. The guarantee would not survive that.

Here every sum is exact, so its order does not matter. Each vector is first rounded to whole
multiples of its own *step*, which is a power of two. A product of two vectors, and every partial
sum of it, is then a power of two times a whole number of at most 2**53, which a float64 holds.

Matrices have a line for each row. They are fastest if each column is contiguous in memory, because
NumPy then works along the rows and not along each row's few numbers. No result depends on that.
"""

from functools import cached_property

import numpy as np

from efdpc_common.limits import MAX_FEATURES
from efdpc_common.storage.arrays import Floats, Ints

#: A vector's largest number is between half this many steps and this many.
_STEPS = 2.0**19
assert _STEPS**2 * (MAX_FEATURES + 1) <= 2**53, "a sum of products must be exact"
#: A vector whose largest number is outside this range, or is NaN, is taken for zeros. Within it,
#: no sum of products overflows, and no product of two steps underflows.
LEAST, _MOST = 1e-140, 1e140
#: Floats near this many steps lie one step apart. So adding it rounds a number to whole steps.
_ROUNDING_STEPS = 1.5 * 2.0**52
#: Shares of 1 are rounded to so many steps before they are added up.
_SHARE_STEPS = 2.0**40
#: Rows are compared with the centres in blocks of about so many pairs, which stay in the cache.
_PAIRS_AT_A_TIME = 2**16
_LEAST_ROWS_AT_A_TIME = 64


class Rounded:
    """Vectors, each rounded to five or six digits of its own largest number."""

    def __init__(self, vectors: Floats) -> None:
        largest = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
        is_usable = (largest >= LEAST) & (largest <= _MOST)
        if not is_usable.all():
            vectors = np.where(is_usable[:, None], vectors, 0)
            largest = np.where(is_usable, largest, 1)
        # This is exact, and gives the next power of two above the largest number.
        power_above = largest / np.frexp(largest)[0]
        shift = (power_above * (_ROUNDING_STEPS / _STEPS))[:, None]
        #: A line for each vector. Each number is a whole number of steps, at most 2**19.
        self.values: Floats = vectors + shift
        self.values -= shift

    @cached_property
    def lengths(self) -> Floats:
        """The length of each vector. It is 0, or over half of `LEAST`."""
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", self.values, self.values)))

    def times(self, columns: Rounded) -> Floats:
        """Return the exact product with a matrix. `columns` is its transpose, rounded."""
        return np.asarray(columns.values @ self.values.T).T


class Centres:
    """Finds each row's nearest among some public points."""

    def __init__(self, centres: Floats) -> None:
        # Digits are lost far from the origin, so that is put among the centres.
        self._origin = np.median(centres, axis=0)
        rounded = Rounded(centres - self._origin)
        self._factors = np.ascontiguousarray(rounded.values.T)
        # It is repeated for a whole block of rows, which lets NumPy subtract it in one sweep.
        block_rows = max(_PAIRS_AT_A_TIME // len(centres), _LEAST_ROWS_AT_A_TIME)
        self._half_squares = np.tile(rounded.lengths**2 / 2, (block_rows, 1))

    def nearest(self, points: Floats) -> Ints:
        """Of equally near centres, the first is taken."""
        rows = Rounded(points - self._origin).values
        nearest = np.empty(len(rows), np.int64)
        block_rows = len(self._half_squares)
        for start in range(0, len(rows), block_rows):
            block = slice(start, start + block_rows)
            closeness = rows[block] @ self._factors
            closeness -= self._half_squares[: len(closeness)]
            closeness.argmax(axis=1, out=nearest[block])
        return nearest


def softmax(scores: Floats) -> Floats:
    """Turn each row of scores into probabilities."""
    powers = np.rint(np.exp(scores - scores.max(axis=1, keepdims=True)) * _SHARE_STEPS)
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def directions(vectors: Floats) -> Floats:
    """Scale each row to length 1. A row of zeros, or with a gap, has no direction and is NaN."""
    rounded = Rounded(vectors)
    return np.asarray(rounded.values / rounded.lengths[:, None])
