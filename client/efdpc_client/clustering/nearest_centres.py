"""Finds the nearest centre of each row in a batch, and adds the rows to those centres.

This search is where a site spends most of its time, so it is written as matrix products. For a row
x and a centre c,

    |x − c|² = |x|² + (|c|² − 2 x·c).

The part in brackets is called the score. |x|² is the same for every centre, so the nearest centre
is the one with the lowest score, and one product gives the scores of many rows for all centres.

The formula subtracts large numbers to get small ones, so its rounding error grows with |x|². Two
things keep that in check. Rows are measured from the middle of the data rather than from zero. And
the search runs in float32, which is faster, only if the distances come out well above the rounding
error; otherwise it is repeated in float64.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from efdpc_common.errors import InputError
from efdpc_common.geometry.merging import group_sums
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats, Ints

#: Rows with more features than this are "wide". For wide rows, reading the rows is the main cost;
#: for narrow ones, it is writing and searching the scores. Each kind has its own layout.
_MOST_NARROW_FEATURES = 32

# The rows are searched in blocks. Larger blocks fall out of the processor's cache, and smaller
# ones spend more of their time in Python.
#: A block of narrow rows has about this many scores, which take 224 KiB in float32.
_NARROW_BLOCK_SCORES = 7 * 2**13
#: A block of narrow rows has at least this many rows, however many centres there are.
_LEAST_NARROW_BLOCK_ROWS = 64
#: A block of wide rows has this many rows.
_WIDE_BLOCK_ROWS = 512

#: The middle of a batch is estimated from at most this many rows. It need only be rough.
_SAMPLE_ROWS = 32
#: Rows are left where they are if their middle is within this many spreads of zero. A higher value
#: saves the subtraction more often, and loses more digits.
_NEAR_ZERO_SPREADS = 4

#: The rounding error of a squared distance is taken to be this many times eps · |x|². With a lower
#: value, duplicates of a centre pass for distinct rows; with a higher one, close rows for equal.
_NOISE_FACTOR = 32
#: A squared distance is trusted if it is this many times its rounding error.
_TRUSTED_ABOVE_NOISE = 100
#: float32 is accepted if more than this share of the rows have a trusted distance. It is below 1
#: because some rows may lie exactly on a centre. Raising this or the last uses float64 more often.
_TRUSTED_SHARE = 0.75
#: Squares between these two are well clear of underflow and overflow in float32.
_SMALLEST_SQUARE = 1e-25
_LARGEST_SQUARE = 1e30


def check_cells(rows: NDArray[Any]) -> None:
    """Raise `InputError` if a cell is NaN, infinite or too large."""
    # A NaN makes both comparisons false.
    if not (float(rows.max()) <= MAX_MAGNITUDE and float(rows.min()) >= -MAX_MAGNITUDE):
        raise InputError(
            "cell_out_of_range",
            t"A cell is NaN, infinite or over {MAX_MAGNITUDE:g} in size. Fix it, or drop its row.",
        )


class AssignedBatch:
    """A batch of rows, each assigned to its nearest centre.

    The centres are at first the means of the existing micro-clusters. Centres that are added later
    are numbered after those.
    """

    #: For each row, the number of its nearest centre.
    nearest: Ints
    #: For each row, the squared distance to that centre.
    squared: Floats
    #: For each row, the rounding error of `squared`. A distance within it counts as zero.
    noise: Floats

    #: The point from which rows and centres are measured, and whether it is other than zero.
    _origin: Floats
    _is_shifted: bool
    #: The rows less the origin, with all the precision that they came in. Sums use these.
    _rows: NDArray[Any]
    #: The same rows in the precision of the search. Narrow rows have an extra column of ones.
    _search_rows: NDArray[Any]
    #: For each row, |x|².
    _norms: NDArray[Any]

    def __init__(self, rows: NDArray[Any], held: Peaks) -> None:
        """Assign `rows` to the means of `held`. Raise `InputError` if a cell is bad.

        A bad cell makes every float32 attempt fail, so the cells need a check of their own only
        before the last attempt. That saves a pass over most batches.
        """
        self.centre_count = len(held)
        self.is_wide = rows.shape[1] > _MOST_NARROW_FEATURES

        # Usually the earlier rows tell where the middle of the data is, and float32 is enough.
        has_earlier_rows = held.masses.any()
        if has_earlier_rows:
            middle = held.masses @ held.means / held.masses.sum()
            squared_spread = held.masses @ held.radii**2 / held.masses.sum()
            self._assign(rows, held.means, _origin_for(middle, squared_spread), np.float32)
            if self._is_precise_enough():
                return

        # Otherwise the middle is the median of a sample of this batch.
        sample = rows[:: 1 + len(rows) // _SAMPLE_ROWS].astype(float)
        check_cells(sample)
        middle = np.sort(sample, axis=0)[len(sample) // 2]

        # A first batch of narrow rows skips float32. In few dimensions there may be detail at any
        # scale, and there are no micro-clusters yet whose distances would reveal it.
        if self.is_wide and not has_earlier_rows:
            offsets = sample - middle
            squared_spread = np.median(np.vecdot(offsets, offsets))
            self._assign(rows, held.means, _origin_for(middle, squared_spread), np.float32)
            if self._is_precise_enough():
                return

        check_cells(rows)
        self._assign(rows, held.means, middle, np.float64)

    def __len__(self) -> int:
        return len(self._rows)

    def rows_at(self, which: Ints) -> Floats:
        """Return the rows at these positions, measured from zero again."""
        return np.asarray(self._rows[which] + self._origin)

    def squared_between(self, which: Ints) -> NDArray[Any]:
        """Return the squared distances between all pairs of the rows at these positions."""
        rows, norms = self._search_rows[which], self._norms[which]
        # This holds for wide rows only: the column of ones would count as a feature.
        between: NDArray[Any] = norms[:, None] + norms - 2 * (rows @ rows.T)
        between[between <= self.noise[which]] = 0
        np.fill_diagonal(between, 0)
        return between

    def add_centres(self, which: Ints) -> None:
        """Make centres of the rows at these positions, and move the rows that are nearer to one."""
        features = len(self._origin)
        nearest_new, squared_to_new = self._search(self._search_rows[which, :features])
        is_nearer = squared_to_new < self.squared
        self.nearest = np.where(is_nearer, nearest_new + self.centre_count, self.nearest)
        self.squared = np.minimum(squared_to_new, self.squared)
        self.centre_count += len(which)

    def refine_new_centres(self, held: Peaks, new_centres: Floats) -> Floats:
        """Move each new centre to the mean of its rows, and assign all the rows again.

        This is one step of k-means in which the means of `held` stay where they are. It returns
        the new centres' positions.
        """
        new = slice(len(held), None)
        counts = np.bincount(self.nearest, minlength=self.centre_count)[new, None]
        # A centre need not be exact, so wide rows are summed from the copy that is faster to read.
        rows = self._search_rows if self.is_wide else self._rows
        sums = group_sums(rows, self.nearest, self.centre_count)[new]
        means = sums / np.maximum(counts, 1) + self._origin
        new_centres = np.where(counts > 0, means, new_centres)

        all_centres = np.vstack([held.means, new_centres])
        self.nearest, self.squared = self._search(self._from_origin(all_centres))
        return new_centres

    def added_to(self, micro: Peaks) -> Peaks:
        """Return `micro` with each row added to its nearest. Its means must be the centres."""
        counts = np.bincount(self.nearest, minlength=len(micro))
        masses = micro.masses + counts
        divisor = np.maximum(masses, 1)  # a centre may have attracted no row

        # A mean moves by Σ(x − old mean) / new mass, where the sum is over the added rows.
        shift = group_sums(self._rows, self.nearest, len(micro))
        shift -= counts[:, None] * self._from_origin(micro.means)
        shift *= 1 / divisor[:, None]

        # The scatter about the old mean is the earlier rows' plus the added rows'. About the new
        # mean it is less by mass · |shift|², so radius² = scatter / mass − |shift|².
        squared = np.where(self.squared > self.noise, self.squared, 0)
        scatter = micro.masses * micro.radii**2 + np.bincount(self.nearest, squared, len(micro))
        squared_radii = np.maximum(scatter / divisor - np.vecdot(shift, shift), 0)
        squared_radii *= masses > 1  # a single row has no radius, whatever the rounding says

        means = np.add(shift, micro.means, out=shift)
        return micro.but(masses=masses, means=means, radii=np.sqrt(squared_radii))

    def _assign(
        self, rows: NDArray[Any], centres: Floats, origin: Floats | None, dtype: type[Any]
    ) -> None:
        """Lay the rows out for a search in `dtype`, measured from `origin`, and search them."""
        count, features = rows.shape
        # The cells may be unchecked, or too large for float32. `_is_precise_enough` notices both.
        with np.errstate(all="ignore"):
            self._origin = np.zeros(features)
            self._is_shifted = origin is not None
            if origin is not None:
                # The origin is rounded first, so that float32 rows stay float32, and so that what
                # is added back later is exactly what was subtracted.
                origin = origin.astype(np.result_type(rows, dtype))
                self._origin[:] = origin
                rows = rows - origin
            self._rows = rows

            if self.is_wide:
                # The first search fills these in, so that the rows are read from memory only once.
                self._search_rows = rows if rows.dtype == dtype else np.empty(rows.shape, dtype)
                self._norms = np.empty(count, dtype)
            else:
                # The column of ones lets the product add |c|² too: (x, 1)·(−2c, |c|²) is the score.
                self._search_rows = np.ones((count, features + 1), dtype)
                cells = self._search_rows[:, :features]
                cells[:] = rows
                self._norms = np.einsum("ij,ij->i", cells, cells)

            centres = self._from_origin(centres)
            self.nearest, self.squared = self._search(centres, fill_in=self.is_wide)
            self.noise = _NOISE_FACTOR * np.finfo(dtype).eps * self._norms

    def _is_precise_enough(self) -> bool:
        """Say whether a float32 search can be trusted. It cannot if a cell was not finite."""
        with np.errstate(all="ignore"):
            is_trusted = self.squared > _TRUSTED_ABOVE_NOISE * self.noise + _SMALLEST_SQUARE
            in_range = self._norms.max() < _LARGEST_SQUARE
        return bool(in_range and np.count_nonzero(is_trusted) > _TRUSTED_SHARE * len(self))

    def _from_origin(self, points: Floats) -> Floats:
        return points - self._origin if self._is_shifted else points

    def _search(self, centres: NDArray[Any], *, fill_in: bool = False) -> tuple[Ints, Floats]:
        """Return each row's nearest among `centres`, and its squared distance to that one.

        The centres must be measured from the origin. With `fill_in`, each block of `_search_rows`
        and `_norms` is computed on the way, while the block is in the cache.
        """
        rows = self._search_rows
        centres = centres.astype(rows.dtype)  # always a copy, so it may be changed in place
        centre_norms = np.vecdot(centres, centres)
        centres *= -2
        if self.is_wide:
            factors = np.ascontiguousarray(centres.T)
            block_rows = _WIDE_BLOCK_ROWS
        else:
            factors = np.vstack([centres.T, centre_norms])
            block_rows = max(_NARROW_BLOCK_SCORES // len(centres), _LEAST_NARROW_BLOCK_ROWS)
        block_rows = min(block_rows, len(rows))

        buffer = np.empty((block_rows, len(centres)), rows.dtype)
        row_starts = np.arange(0, buffer.size, len(centres))  # in the flattened buffer
        nearest = np.empty(len(rows), np.int64)
        lowest_scores = np.empty(len(rows))
        for start in range(0, len(rows), block_rows):
            part = slice(start, start + block_rows)
            block = rows[part]
            if fill_in and rows is not self._rows:
                block[:] = self._rows[part]
            scores = np.matmul(block, factors, out=buffer[: len(block)])
            if self.is_wide:
                scores += centre_norms
            if fill_in:
                np.vecdot(block, block, out=self._norms[part])
            winners = scores.argmin(axis=1, out=nearest[part])
            # Looking the winners up is faster than a second search with `min`.
            lowest_scores[part] = scores.take(winners + row_starts[: len(block)])
        return nearest, np.maximum(lowest_scores + self._norms, 0)


def _origin_for(middle: Floats, squared_spread: float) -> Floats | None:
    """Return the point to measure rows from: their middle, or None if zero is near enough to it."""
    is_near_zero = middle @ middle < _NEAR_ZERO_SPREADS**2 * squared_spread
    return None if is_near_zero else middle
