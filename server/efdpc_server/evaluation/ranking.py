"""One class's AUC from counts by bin, with a bound on its error, and how to narrow that bound.

AUC is the share of (own row, other row) pairs in which the own row has the higher probability. A
tie counts half. A pair within one bin is counted as a tie, which is wrong by at most a half. So the
error is at most half the share of the pairs that lie in one bin and are not known to tie. That is
the *doubt*, and it holds however the rows lie. Bins are split until it is small.
"""

import numpy as np

from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.evaluation.bins import MOST_RANGES, Ranges, first_edges
from efdpc_common.tasks.evaluation.scorecard import Roc
from efdpc_common.tasks.evaluation.state import Ranking

#: An AUC is good enough once its doubt is at most this. efdpc promises 0.005. A lower figure costs
#: more rounds, each of which shows more of the rows.
MOST_DOUBT = 0.004
#: A round leaves alone bins whose doubt adds up to this. The rest of `MOST_DOUBT` is room for what
#: remains in the parts of the bins that it splits.
_DOUBT_LEFT_ALONE = MOST_DOUBT / 2
#: A ROC curve keeps about so many points, which is as many as a chart can show.
_ROC_POINTS = 100
_ROC_DECIMALS = 4


def first_ranking(counts: Ints) -> Ranking:
    """Start from the first round's counts, which are bins × (others, own)."""
    edges = first_edges()
    return _without_empty_bins(edges[:-1], edges[1:], counts.astype(float))


def auc(ranking: Ranking) -> float | None:
    """Return the AUC. There is none unless the class has rows, and so have the others."""
    if not _pairs(ranking):
        return None
    others_below = np.cumsum(ranking.others) - ranking.others
    return float(ranking.own @ (others_below + ranking.others / 2)) / _pairs(ranking)


def doubt(ranking: Ranking) -> float:
    """Return the most by which `auc` can be wrong."""
    return float(_doubts(ranking).sum())


def ranges_to_count(ranking: Ranking) -> Ranges:
    """Choose the fewest bins that hold most of the doubt, or none if the AUC is good enough."""
    doubts = _doubts(ranking)
    wanted = 0
    if doubts.sum() > MOST_DOUBT:
        left_alone = np.count_nonzero(np.cumsum(np.sort(doubts)) <= _DOUBT_LEFT_ALONE)
        wanted = min(len(doubts) - int(left_alone), MOST_RANGES)
    chosen = np.sort(np.argsort(-doubts, kind="stable")[:wanted])
    return Ranges(low=ranking.low[chosen], high=ranking.high[chosen])


def refined(ranking: Ranking, ranges: Ranges, parts: Ints, tie_bits: Ints) -> Ranking:
    """Replace each of the bins that were counted again by its parts, or mark it as one tie."""
    counts = np.column_stack([ranking.others, ranking.own])
    split = np.searchsorted(ranking.low, ranges.low)
    lows = [np.delete(ranking.low, split)]
    highs = [np.delete(ranking.high, split)]
    tables = [np.delete(counts, split, axis=0)]
    for number, bin_counts in enumerate(counts[split]):
        its_parts = parts[number * ranges.parts_each : (number + 1) * ranges.parts_each]
        if _all_tie(its_parts, tie_bits[number]):
            edges = ranges.low[number] + np.arange(2)
            table = bin_counts[None]
        else:
            edges = ranges.part_edges(number)
            # The factor is 1 unless rounding has moved a row across an edge since the last pass,
            # as it may on another Dask worker. It keeps such a row from counting twice.
            table = its_parts * (bin_counts / its_parts.sum(axis=0))
        lows.append(edges[:-1])
        highs.append(edges[1:])
        tables.append(table)
    return _without_empty_bins(np.concatenate(lows), np.concatenate(highs), np.concatenate(tables))


def roc(ranking: Ranking) -> Roc:
    """Return points of the ROC curve, spaced about evenly along it. The class must have an AUC."""
    false_rate = np.cumsum([0, *ranking.others[::-1]]) / ranking.others.sum()
    true_rate = np.cumsum([0, *ranking.own[::-1]]) / ranking.own.sum()
    way_along = (false_rate + true_rate) / 2
    # The points on both sides of each mark are kept, so that a long tie keeps both its ends.
    after = np.searchsorted(way_along, np.linspace(0, 1, _ROC_POINTS // 2))
    last = len(way_along) - 1
    kept = np.unique(np.clip([*(after - 1), *after, last], 0, last))
    return Roc(
        false_positive_rate=tuple(false_rate[kept].round(_ROC_DECIMALS).tolist()),
        true_positive_rate=tuple(true_rate[kept].round(_ROC_DECIMALS).tolist()),
    )


def _all_tie(parts: Ints, tie_bits: Ints) -> bool:
    """Return whether a range's rows all have one probability, at least to within rounding."""
    if not parts.sum(axis=0).all():  # Its pairs have gone, which only rounding can bring about.
        return True
    in_one_part = np.count_nonzero(parts.sum(axis=1)) == 1
    return bool(in_one_part and np.isin(tie_bits, (0, int(parts.sum()))).all())


def _pairs(ranking: Ranking) -> float:
    return float(ranking.own.sum() * ranking.others.sum())


def _doubts(ranking: Ranking) -> Floats:
    """Return each bin's part of the doubt."""
    may_differ = ranking.high - ranking.low > 1
    return np.asarray(may_differ * ranking.own * ranking.others / (2 * max(_pairs(ranking), 1)))


def _without_empty_bins(low: Ints, high: Ints, counts: Floats) -> Ranking:
    with_rows = np.flatnonzero(counts.any(axis=1))
    kept = with_rows[np.argsort(low[with_rows])]
    return Ranking(low=low[kept], high=high[kept], others=counts[kept, 0], own=counts[kept, 1])
