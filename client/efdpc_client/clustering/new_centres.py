"""Chooses which rows of a batch become the centres of new micro-clusters.

The idea is that of k-means++ (Arthur and Vassilvitskii, 2007): a row is drawn with a probability in
proportion to its squared distance from the nearest centre, so new centres go where rows fit worst.
k-means++ searches all the rows again after every draw. That would be too slow here, so each step
draws several rows, and then searches once.

To draw several rows by weight, each row's weight is divided by its own random number from an
exponential distribution. The rows with the highest results are a weighted sample without
replacement.
"""

import numpy as np

from efdpc_client.clustering.nearest_centres import AssignedBatch
from efdpc_common.storage.arrays import Floats, Ints

#: A row's weight is at most this many times the median weight. With a higher cap, outliers take
#: more of the places; with a lower one, the draw pays less heed to how badly a row fits.
_WEIGHT_CAP = 16
#: One in this many picks goes to the row that fits worst, without a draw, so that the cap cannot
#: leave a distant row with no centre. A lower value gives outliers more of the places.
_WORST_ROW_EVERY = 4

# Larger steps need fewer searches, but more often put two centres where one would do.
#: An ordinary step adds half as many centres as there are already, and at least this many.
_LEAST_STEP = 8
#: Searches count as costly if the rows are wide, and number over this many for each wanted centre.
_COSTLY_ROWS_PER_CENTRE = 4
#: If searches are costly, a step adds this many times as many centres as there are already.
_COSTLY_GROWTH = 8
#: If searches are costly, a step adds at least this many centres.
_LEAST_COSTLY_STEP = 32
#: If searches are costly, a step draws this many candidates for each centre that it may add. More
#: candidates give better-spread centres, at a cost that grows with the square of their number.
_CANDIDATES_PER_CENTRE = 2
#: Such a step ends early once every candidate's squared distance is below this share of what their
#: median was. A higher value ends steps sooner, and so needs more searches.
_WELL_SERVED_SHARE = 1 / 2


def add_new_centres(batch: AssignedBatch, wanted: int, random: np.random.Generator) -> Floats:
    """Make up to `wanted` rows of the batch into centres, and return those rows.

    The batch's rows are reassigned as centres are added. There are fewer than `wanted` only if
    every row already lies on a centre.
    """
    # If searches are costly, it pays to take a few large steps, and to choose with care in each.
    is_costly = batch.is_wide and len(batch) > _COSTLY_ROWS_PER_CENTRE * wanted
    picked = np.zeros(0, np.int64)
    while len(picked) < wanted:
        eligible = np.flatnonzero(batch.squared > batch.noise)
        if not eligible.size:
            break
        step = min(_step_size(batch.centre_count, is_costly), wanted - len(picked))

        squared = batch.squared[eligible]
        divisors = random.exponential(size=len(eligible))
        cap = _WEIGHT_CAP * np.median(squared)
        if is_costly:
            drawn = _draw(squared, cap, divisors, _CANDIDATES_PER_CENTRE * step)
            picks = _pick_far_apart(batch, eligible[drawn], cap, divisors[drawn], step)
        else:
            picks = eligible[_draw(squared, cap, divisors, step)]

        batch.add_centres(picks)
        picked = np.concatenate([picked, picks])
    return batch.rows_at(picked)


def _step_size(centre_count: int, is_costly: bool) -> int:
    """Return how many centres one step may add to the `centre_count` that there are."""
    if is_costly:
        return max(_LEAST_COSTLY_STEP, _COSTLY_GROWTH * centre_count)
    return max(_LEAST_STEP, centre_count // 2)


def _draw(squared: Floats, cap: float, divisors: Floats, count: int) -> Ints:
    """Return up to `count` positions in `squared`: the few largest, and a weighted sample."""
    priority = np.minimum(squared, cap) / divisors
    worst_count = (count + _WORST_ROW_EVERY - 1) // _WORST_ROW_EVERY  # rounded up
    worst = np.argsort(squared)[-worst_count:]
    priority[worst] = np.inf
    return np.argsort(-priority)[:count]


def _pick_far_apart(
    batch: AssignedBatch, candidates: Ints, cap: float, divisors: Floats, count: int
) -> Ints:
    """Return up to `count` of the `candidates`, which are positions of rows in the batch.

    They are picked one at a time, and each pick lowers the weights of the candidates near it. So
    this is true k-means++, but among the candidates alone, which needs no search of the batch.
    """
    between = batch.squared_between(candidates)
    squared = batch.squared[candidates]
    well_served = _WELL_SERVED_SHARE * np.median(squared)
    chosen = []
    for turn in range(count):
        if turn % _WORST_ROW_EVERY == 0:
            pick = squared.argmax()
            if squared[pick] < well_served:
                break  # The remaining places are better spent on rows that the next step draws.
        else:
            priority = np.minimum(squared, cap) / divisors
            pick = priority.argmax()
        if squared[pick] == 0:
            break  # Every candidate lies on a centre.
        chosen.append(pick)
        np.minimum(squared, between[pick], out=squared)
    return candidates[chosen]
