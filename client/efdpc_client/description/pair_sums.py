"""A site's sums over each pair of standardised columns, which give their correlations.

Exact ones would undo the cells rule. The sum of x over the rows that have y, less the sum of all x,
is the x of a lone row that lacks y. And the sum of x times a yes-or-no column is the sum of x over
a group, which may differ from another such group by one row. So a site that guards its cells takes
the mean for each missing value, and rounds its own correlations coarsely enough to hide any one
row.

It rounds the correlations about its own means. About the means that the server announces, they
would shift with those, and a server could search for the point at which the rounding flips.
"""

import numpy as np

from efdpc_common.storage.arrays import Floats

#: One step of the rounding is at least what this many standard deviations of x would add to a
#: correlation, in the row whose y stands out most. More hides rows better, and blurs the figures.
_HIDDEN_SDS = 3


class PairSums:
    def __init__(self, d: int, *, own_means: Floats | None) -> None:
        """A site that guards its cells gives the means of its own standardised columns."""
        self._exact = own_means is None
        self._own_means = np.zeros(d) if own_means is None else own_means
        #: How many values each column has.
        self._counts = np.zeros(d)
        #: `HistogramsQuery.layout` says what the four matrices are.
        self._sums = np.zeros((4, d, d))
        self._largest = np.zeros(d)

    def add(self, standardised: Floats) -> None:
        """Take in some rows. NaN stands for a value that is not there."""
        rows, sums, squares, products = self._sums
        is_missing = np.isnan(standardised)
        values = standardised if self._exact else standardised - self._own_means
        if is_missing.any():
            values = np.where(is_missing, 0, values)
        products += values.T @ values
        if self._exact and is_missing.any():
            has_value = 1.0 - is_missing
            rows += has_value.T @ has_value
            sums += values.T @ has_value
            squares += (values**2).T @ has_value
        else:
            rows += len(values)
            sums += np.einsum("ij->j", values)[:, None]
            squares += np.einsum("ij,ij->j", values, values)[:, None]
        if not self._exact:
            self._counts += len(values) - is_missing.sum(axis=0)
            self._largest = np.maximum(self._largest, abs(values).max(axis=0, initial=0))

    def merge(self, other: PairSums) -> None:
        self._sums += other._sums
        self._counts += other._counts
        self._largest = np.maximum(self._largest, other._largest)

    def to_send(self) -> Floats:
        if self._exact or not self._sums.size:
            return self._sums
        rows, _, squares, products = self._sums
        lengths = np.sqrt(np.diagonal(squares))
        scale = np.outer(lengths, lengths)
        correlations = np.divide(products, scale, out=np.zeros_like(scale), where=scale > 0)
        steps = self._steps_up_to_one(lengths)
        rounded = np.round(correlations * steps) / np.maximum(steps, 1)

        # Back to sums about the overall means. This adds only the site's counts and means.
        sums = self._counts * self._own_means
        all_squares = lengths**2 + sums * self._own_means
        all_products = rounded * scale + np.outer(sums, sums) / (rows[0, 0] or 1)
        np.fill_diagonal(all_products, all_squares)
        by_line = np.ones_like(rows)
        return np.stack(
            [rows, by_line * sums[:, None], by_line * all_squares[:, None], all_products]
        )

    def _steps_up_to_one(self, lengths: Floats) -> Floats:
        """Return, for each pair, into how many steps the range from 0 to 1 may be cut.

        It is a power of two, so that it says little of the largest values from which it comes.
        It is 0 if even one step would not hide a row.
        """
        standing_out = np.divide(
            self._largest, lengths, out=np.ones_like(lengths), where=lengths > 0
        )
        per_sd = np.outer(1 / np.sqrt(np.maximum(self._counts, 1)), standing_out)
        least_step = _HIDDEN_SDS * np.maximum(per_sd, per_sd.T)
        return np.where(least_step > 1, 0, 2 ** np.floor(np.log2(1 / least_step)))
