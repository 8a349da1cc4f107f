"""The range to which each column's cells are clipped: as the job gives it, or found with noise.

One round counts each column's cells by their sign and their order of magnitude. The bins that stand
clear of the noise give a first range. Further rounds count in even bins of that range, and narrow
it in the same way. So a few far cells are left outside, and are clipped.
"""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

import numpy as np

from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Floats, Ints, Vector
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.noisy.job import MayBeNoisy
from efdpc_common.tasks.noisy.parts import Bins
from efdpc_common.tasks.noisy.question import Frame, Question
from efdpc_common.tasks.noisy.record import NoiseRecord
from efdpc_server.noisy.script import Ask, Noise, Noisy, Rounds

#: A tail goes on while its bins hold so many standard deviations of noise, in the first round and
#: in later ones. Less cuts fewer cells off, and leaves more of a range empty.
FIRST_PENALTY, PENALTY = 1.5, 0.5
#: It is this where no tail of note could hide, or where the columns are so many that some would
#: get a tail by chance.
STRICT_PENALTY = 4.0
#: A narrowing is doubtful if the noise could hide this share of the rows.
DOUBTFUL = 0.03

#: The shares of a job's cost for the first round, and for each that narrows the ranges.
_FIRST_SHARE, _NARROWING_SHARE = 0.08, 0.06
#: The first round's edges are ± these. They lie between the whole numbers that codes use.
_MAGNITUDES = 1.5 * 4.0 ** np.arange(-16, 30)
#: With more features than this, it takes every second edge, to save time.
_WIDE = 100
#: Up to so many rounds then narrow each range, in so many bins.
_NARROWINGS = 2
_EVEN_BINS = 16
#: They end once no range shrinks to under this share.
_SETTLED = 0.3
#: The chance that noise alone lifts any bin over the threshold. In the first round that is for
#: all columns together, since one column with an absurd range would outweigh the others.
_FALSE_ALARM = 1e-3
#: A false alarm is nearly always a lone bin. So a bin needs this many more standard deviations,
#: unless one beside it holds that many.
_IF_ALONE, _SUPPORT = 1.2, 2.5


class Ranges(Document):
    """For each of `Columns.names`, the lowest and highest cell, after any transform."""

    low: Vector
    high: Vector
    #: The features whose bounds were not given.
    found: tuple[str, ...] = ()
    #: The share of the job's cost that found them.
    spent: float = 0.0

    def frame(self, positions: Ints | None = None) -> Frame:
        """Return the frame in which each column runs from −1 to 1, and a missing cell is 0."""
        middle = (self.low + self.high) / 2
        frame = Frame(
            positions=np.arange(len(middle)),
            low=self.low,
            high=self.high,
            fill=middle,
            centre=middle,
            spread=(self.high - self.low) / 2,
        )
        return frame if positions is None else frame.take(positions)

    def added_to(self, record: NoiseRecord, job: MayBeNoisy, columns: Columns) -> NoiseRecord:
        """Return the record with these bounds, in the table's own units."""
        preparation = job.noisy_query.preparation
        if preparation and preparation.is_cosine:
            return record
        ends = np.array([self.low, self.high])
        low, high = (preparation.undo(ends) if preparation else ends).tolist()
        starts = columns.starts
        bounds = {
            name: job.bounds_of(name) or (low[starts[j]], high[starts[j]])
            for j, name in enumerate(columns.features)
            if name not in columns.categories
        }
        return record.but(bounds=bounds, found=self.found, spent_on_bounds=self.spent)


def find_ranges(job: MayBeNoisy, noise: Noise, columns: Columns) -> Rounds[Ranges]:
    """`columns` are the first few, or all, of those that the job's query reads."""
    d = len(columns.names)
    preparation = job.noisy_query.preparation
    if preparation and preparation.is_cosine:
        return Ranges(low=-np.ones(d), high=np.ones(d))

    ends = np.array([np.zeros(d), np.ones(d)])  # That is right for a category's columns.
    starts = columns.starts
    lacking = []
    for feature in columns.numeric:
        if given := job.bounds_of(columns.features[feature]):
            ends[:, starts[feature]] = given
        else:
            lacking.append(feature)
    if preparation:
        ends = preparation.transform_any(ends)
    if not lacking:
        return Ranges(low=ends[0], high=ends[1])

    ranges = yield from _search(lacking)
    spent = _FIRST_SHARE
    for _ in range(_NARROWINGS):
        before = np.diff(ranges)
        ranges = yield from _narrowed(_NARROWING_SHARE, lacking, ranges)
        spent += _NARROWING_SHARE
        if (np.diff(ranges) >= _SETTLED * before).all():
            break
    ends[:, [starts[feature] for feature in lacking]] = ranges.T
    found = tuple(columns.features[feature] for feature in lacking)
    return Ranges(low=ends[0], high=ends[1], found=found, spent=round(spent, 2))


def narrow(share: float, ranges: Ranges, columns: Columns) -> Rounds[Ranges]:
    """Return the part of each numeric column's range that its cells fill, after one round."""
    ends = np.array([ranges.low, ranges.high])
    places = [columns.starts[feature] for feature in columns.numeric]
    ends[:, places] = (yield from _narrowed(share, columns.numeric, ends[:, places].T)).T
    return ranges.but(low=ends[0], high=ends[1])


def _search(features: Sequence[int]) -> Rounds[Floats]:
    """Return a line for each of these features, with its low and its high."""
    step = 1 if len(features) <= _WIDE else 2
    edges = np.concatenate([-_MAGNITUDES[::step][::-1], _MAGNITUDES[::step]])
    counts = yield from _count(_FIRST_SHARE, features, [edges] * len(features))
    together = _filled(_added(counts.value, counts.sd), FIRST_PENALTY)
    penalty = FIRST_PENALTY if len(features) <= _WIDE else STRICT_PENALTY
    spans = [_filled(Noisy(own, counts.sd), penalty, len(features)) for own in counts.value]
    seen = [span for span in (together, *spans) if span]
    if not seen:
        raise InputError(
            "too_few_rows_for_bounds",
            "There are too few rows to find any column's range at this epsilon.\n"
            "Add rows, raise epsilon, or give the ranges that you know as `bounds`.",
        )
    # A column in which nothing stands out, or only its zeros, takes the range of all the others.
    widest = together or (min(span[0] for span in seen), max(span[1] for span in seen))
    zeros = len(edges) // 2 - 1, len(edges) // 2
    ranges = edges[np.array([widest if span in (None, zeros) else span for span in spans])]
    ranges[abs(ranges) == _MAGNITUDES[0]] = 0
    ranges[(ranges == 0).all(axis=1), 1] = 1  # All the cells seem to be 0.
    return np.asarray(ranges)


def _narrowed(share: float, features: Sequence[int], ranges: Floats) -> Rounds[Floats]:
    """Return narrower ranges. Each has a line, with its low and its high."""
    edges = np.linspace(ranges[:, 0], ranges[:, 1], _EVEN_BINS + 1, axis=1)
    counts = yield from _count(share, features, list(edges))
    rows = counts.value.sum(axis=1).mean()
    # Then a thin tail could hide in the noise, and columns of the same range vouch for each other.
    is_doubtful = counts.sd * sqrt(_EVEN_BINS) > DOUBTFUL * rows
    penalty = PENALTY if is_doubtful else STRICT_PENALTY
    narrower = ranges.copy()
    for line, own in enumerate(counts.value):
        evidence = [Noisy(own, counts.sd)]
        if is_doubtful:
            evidence.append(_added(counts.value[(ranges == ranges[line]).all(axis=1)], counts.sd))
        spans = [span for one in evidence if (span := _filled(one, penalty))]
        if spans:
            low, high = edges[
                line, [min(span[0] for span in spans), max(span[1] for span in spans)]
            ]
            if low < high:
                narrower[line] = low, high
    return narrower


def _count(share: float, features: Sequence[int], edges: list[Floats]) -> Rounds[Noisy]:
    """Return a line for each feature, with its cells between each two edges."""
    bins = Bins(features=np.array(features), edges=tuple(edges))
    (total,) = yield Ask(share, Question(name="bounds", parts=(bins,)))
    counts = total.value.reshape(len(features), -1)
    # A bin lacks its upper edge, so cells at the very top are in the open bin above.
    counts[:, -3] += np.where(counts[:, -2] > total.margin, counts[:, -2], 0)
    return Noisy(counts[:, 1:-2], total.sd)


def _added(counts: Floats, sd: float) -> Noisy:
    return Noisy(counts.sum(axis=0), sd * sqrt(len(counts)))


def _filled(counts: Noisy, penalty: float, columns: int = 1) -> tuple[int, int] | None:
    """Return the first and last edge of the bins that hold cells, if any stand clear of the noise.

    A tail's bins may each be hidden, and yet show together. So the span goes on outwards for as
    far as its bins hold more than `penalty` standard deviations of the noise, on average.
    """
    scores = counts.value / counts.sd
    threshold = -NormalDist().inv_cdf(_FALSE_ALARM / len(scores) / columns)
    beside = np.maximum(np.append(scores[1:], 0), np.append(0, scores[:-1]))
    clear = np.flatnonzero(scores > threshold + np.where(beside > _SUPPORT, 0, _IF_ALONE))
    if not len(clear):
        return None
    first, last = int(clear[0]), int(clear[-1]) + 1
    return first - _tail(scores[:first][::-1] - penalty), last + _tail(scores[last:] - penalty)


def _tail(gains: Floats) -> int:
    """Return how many of the first gains have the highest sum."""
    return int(np.concatenate([[0], gains.cumsum()]).argmax())
