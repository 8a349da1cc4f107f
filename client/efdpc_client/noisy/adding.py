"""Adding rows up, for each kind of part. Each function says where one row's numbers go.

All sums are of whole numbers, and are exact. So an answer with one more row differs by that row's
own numbers and by nothing else.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import prod

import numpy as np

from efdpc_client.noisy.arithmetic import Rounded
from efdpc_client.noisy.bounding import bounded, bounded_pairs
from efdpc_client.noisy.vectors import Asked, Rows
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.noisy.parts import (
    Bins,
    Counts,
    Lengths,
    Part,
    Products,
    Ranks,
    Squares,
    Sums,
)
from efdpc_common.tasks.noisy.question import SENSITIVITY

#: Rows are taken in batches of about so many numbers, which stay in the processor's cache.
_NUMBERS_AT_A_TIME = 2**16
#: Histograms take a step in Python for each column of a batch, so their batches are larger.
_NUMBERS_AT_A_TIME_IN_BINS = 2**20
_LEAST_ROWS_AT_A_TIME = 256
assert SENSITIVITY * 2 * _NUMBERS_AT_A_TIME_IN_BINS < 2**53, (
    "a batch's sums must be exact as float64"
)


def add_up(asked: Asked, tables: Iterable[Floats]) -> Ints:
    """Return the answer's words for these rows. A sum wraps round, as shares do."""
    question = asked.question
    total = np.zeros(question.words, np.int64)
    ends = list(accumulate(map(prod, question.shapes)))
    by_part = np.split(total, ends[:-1])  # These are views.
    size = _batch_size(asked)
    # No row may cause an error or a warning. What is not a number ends as zeros, or in a last bin.
    with np.errstate(all="ignore"):
        np.setbufsize(_LEAST_ROWS_AT_A_TIME)  # Else NumPy copies short columns to join them up.
        for table in map(np.asfortranarray, tables):  # `arithmetic.py` says why.
            for batch in np.array_split(table, max(round(len(table) / size), 1)):
                if not len(batch):
                    continue
                rows = Rows(asked, batch)
                for words, part, limit in zip(
                    by_part, question.parts, question.limits, strict=True
                ):
                    words += _sum_of(part, limit, rows, asked, len(words)).astype(np.int64).ravel()
    return total


def _batch_size(asked: Asked) -> int:
    only_bins = all(isinstance(part, Bins | Counts) for part in asked.question.parts)
    numbers = _NUMBERS_AT_A_TIME_IN_BINS if only_bins else _NUMBERS_AT_A_TIME
    return max(numbers // asked.widest, _LEAST_ROWS_AT_A_TIME)


def _sum_of(part: Part, limit: int, rows: Rows, asked: Asked, words: int) -> Floats | Ints:
    match part:
        case Sums():
            return _by_group(rows.rounded(part.of), part.radius, limit, rows, words)
        case Squares():
            return _by_group(_squares(part, rows, asked), part.radius, limit, rows, words)
        case Products():
            pair = rows.rounded(part.left), rows.rounded(part.right)
            left, right = bounded_pairs(*pair, part.radius, limit)
            return np.asarray(left.T @ rows.zero_unless_counted(right))
        case Lengths():
            lengths = rows.only_counted(rows.rounded(part.of).lengths[:, None])
            return _histograms(lengths, [part.edges])[:-1] * part.unit(limit)
        case Bins() if asked.question.grouping is None:
            values = rows.only_counted(_values_to_bin(part, rows, asked))
            return _histograms(values, part.edges) * part.unit(limit)
    places = _places(part, rows, asked)
    assert places.shape == (len(rows.cells), part.places_per_row)
    return np.bincount(rows.only_counted(places).ravel(), minlength=words) * part.unit(limit)


def _by_group(vectors: Rounded, radius: float, limit: int, rows: Rows, words: int) -> Floats:
    """A row adds its one vector to the line of its one group."""
    whole = rows.zero_unless_counted(bounded(vectors, radius, limit))
    width = whole.shape[1]
    if width == words:
        return np.asarray(whole.sum(axis=0))
    places = rows.groups * width + np.arange(width)[:, None]
    return np.asarray(np.bincount(places.ravel(), whole.T.ravel(), words), np.float64)


def _squares(part: Squares, rows: Rows, asked: Asked) -> Rounded:
    squares = np.square(rows.vectors(part.of)) - part.less
    if part.of == "points":
        assert asked.question.frame
        squares[rows.missing_in(asked.question.frame)] = 0
    return Rounded(squares)


def _places(part: Counts | Bins | Ranks, rows: Rows, asked: Asked) -> Ints:
    """Return a line for each row, with the places that count it. No line has a place twice."""
    match part:
        case Counts():
            return rows.groups[:, None]
        case Ranks():
            classes = np.array(part.classes)
            bins = np.searchsorted(part.edges, rows.prediction[:, classes], side="right")
            is_own = rows.true_class[:, None] == classes
            return np.asarray((np.arange(len(classes)) * (len(part.edges) + 1) + bins) * 2 + is_own)
        case Bins():
            return _places_in_bins(part, rows, asked) + rows.groups[:, None] * sum(part.lengths)


def _places_in_bins(part: Bins, rows: Rows, asked: Asked) -> Ints:
    places = np.empty((len(part.edges), len(rows.cells)), np.int64)
    first_bin = 0
    by_feature = _values_to_bin(part, rows, asked).T
    for line, values, edges in zip(places, by_feature, part.edges, strict=True):
        bins = np.searchsorted(edges, values, side="right")
        line[:] = first_bin + np.where(np.isnan(values), len(edges) + 1, bins)
        first_bin += len(edges) + 2
    return places.T


def _values_to_bin(part: Bins, rows: Rows, asked: Asked) -> Floats:
    """Return a column for each feature: its number, or its category's position, or NaN."""
    columns = asked.query.columns
    values = rows.cells.T[np.array(columns.starts)[part.features]]
    if indicators := columns.indicators:
        for line, feature in zip(values, part.features, strict=True):
            if own := indicators.get(columns.features[feature]):
                np.copyto(line, rows.cells[:, own].argmax(axis=1), where=~np.isnan(line))
    return np.asarray(values.T)


def _histograms(values: Floats, edges: Sequence[Floats]) -> Ints:
    """Return each column's counts, end to end: those of its bins, and then that of NaN.

    A row counts once in each column, in the bin where `_places_in_bins` would put it. But sorting
    the values and looking the edges up among them is several times faster than the reverse.
    """
    columns = np.sort(values.T, axis=1)  # NaN comes last.
    rows = len(values)
    present = rows - np.count_nonzero(np.isnan(columns), axis=1)
    sizes = np.array([len(own) + 2 for own in edges])
    ends = sizes.cumsum()
    # For each bin, how many of the column's values lie in it or in an earlier one.
    so_far = np.empty(ends[-1], np.int64)
    for column, own, end in zip(columns, edges, ends.tolist(), strict=True):
        so_far[end - 2 - len(own) : end - 2] = column.searchsorted(own)
    so_far[ends - 2] = present
    so_far[ends - 1] = rows
    counts = np.diff(so_far, prepend=0)
    counts[ends[:-1]] += rows  # Each column's first bin starts from 0, and not from all the rows.
    return counts
