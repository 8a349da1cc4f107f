"""Trades micro-clusters between peaks until each peak has `min_rows` rows.

A small site has barely enough rows to go round. Merging every short peak into a neighbour would
leave it a few wide peaks that straddle clusters. Trading keeps more peaks, and tighter ones.

The aim is to lower the sum of the peaks' costs, where a peak costs about mass · radius. It is the
radius and not its square, so that rows which fit nowhere gather in one wide peak, and do not blur
several others a little each.
There are two stages:

1. `_trade` moves and swaps micro-clusters between nearby peaks. A peak pays a price for each row
   that it lacks. The price starts low, so that tight peaks form first, and then rises.
2. `_dissolve` shares out the peaks that are still short, and those left astride two clusters.

Both stages must price many possible moves at once, which they do through a peak's "pair sum": the
sum of the squared distances between all pairs of its rows. It equals mass² · radius², and it
changes by simple addition when a micro-cluster joins or leaves (see `_Costs`).
"""

from typing import NamedTuple

import numpy as np

from efdpc_common.geometry.density import nearest_neighbours
from efdpc_common.geometry.merging import group_sums
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Floats, Ints

#: A micro-cluster trades with this many of its nearest. More partners find more trades, and each
#: sweep takes longer in proportion.
_PARTNERS = 24
#: Trading ends after this many sweeps even if it could still gain. This bounds its time.
_MOST_SWEEPS = 40
#: The price of a missing row is multiplied by this after each of the first `_RISING_SWEEPS` sweeps.
#: A faster rise fills short peaks sooner, with less regard for how wide they become.
_PRICE_GROWTH = 3
#: With more rising sweeps the price ends higher, so a short peak takes rows from farther away.
_RISING_SWEEPS = 8
#: A trade must gain this share of the least cost of one row, so that rounding cannot prompt one.
_LEAST_GAIN = 1e-6
#: The floor under a squared radius is this share of the usual squared distance between near rows.
#: With a higher floor, differences between tight peaks matter less.
_FLOOR_SHARE = 0.05
#: The floor is at least this, so that it is above zero even if all the rows are equal.
_LEAST_FLOOR = 1e-30
#: A peak with rows enough is shared out if that saves over this share of its cost. A lower value
#: leaves fewer peaks astride clusters, and fewer peaks altogether.
_WORTHWHILE_SAVING = 0.25


def regroup(micro: Peaks, squared: Floats, groups: Ints, min_rows: int) -> Ints:
    """Return each micro-cluster's peak, numbered from 0, so that no peak has under `min_rows` rows.

    `groups` gives the peak in which each micro-cluster starts, and `squared` holds the squared
    distances between their means. The micro-clusters must have at least `min_rows` rows in all.
    """
    groups = _renumbered(groups)
    if _all_have_enough(micro.masses, groups, min_rows):
        return groups

    # The mean squared distance between a row of a and a row of b is |a − b|² + r_a² + r_b².
    between = squared + micro.radii**2 + micro.radii[:, None] ** 2
    between /= between.max() or 1  # so that nothing below depends on the data's units
    partners = nearest_neighbours(squared, _PARTNERS)
    # A single row needs this many others to make a peak, which sets the scale of a small one.
    to_nearest = np.take_along_axis(between, partners[:, : min_rows - 1], axis=1)
    floor = _FLOOR_SHARE * float(np.median(to_nearest)) + _LEAST_FLOOR

    costs = _Costs(micro.masses, between, floor, min_rows)
    _trade(costs, partners, groups)
    return _dissolve(costs, groups)


class _Costs:
    """Works out what peaks cost, from figures about the micro-clusters that never change.

    With m for the masses, the pair sum of a peak P is ½ Σ m_a · m_b · between[a, b] over all a and
    b in P. Define link(P, b) = Σ m_a · between[a, b] over all a in P. Then:

        when b joins P, the pair sum rises by    m_b · link(P, b) + inner_b
        when b leaves P, the pair sum falls by   m_b · link(P, b) − inner_b

    where inner_b = ½ m_b² · between[b, b] is the pair sum of b alone.
    """

    def __init__(self, masses: Floats, between: Floats, floor: float, min_rows: int) -> None:
        self.masses = masses
        self.min_rows = min_rows
        #: This is added to every squared radius. Without it a lone row would cost nothing.
        self.floor = floor
        #: The entry [a, b] is m_a · between[a, b].
        self.weighted = between * masses[:, None]
        #: The pair sum of each micro-cluster alone.
        self.inner = masses * self.weighted.diagonal() / 2

    def links(self, groups: Ints) -> Floats:
        """Return link(P, b), with a row for each peak P and a column for each micro-cluster b."""
        return group_sums(self.weighted, groups, int(groups.max()) + 1)

    def of_peaks(self, pair_sums: Floats, masses: Floats) -> Floats:
        """Return the cost of peaks with these pair sums and masses: mass · √(radius² + floor)."""
        return np.sqrt(pair_sums + self.floor * masses**2)

    def with_shortfall(self, pair_sums: Floats, masses: Floats, price: float) -> Floats:
        """Return the cost of such peaks, plus `price` for each row that they lack."""
        # A pair sum that was found by subtraction may have been rounded to below zero.
        cost = self.of_peaks(np.maximum(pair_sums, 0), masses)
        return cost + price * np.maximum(self.min_rows - masses, 0)


class _Offers(NamedTuple):
    """The trades that are open to each micro-cluster (a row) with each of its partners (a column).

    It can move to its partner's peak, the partner can move to its peak, or the two can swap.
    """

    #: What the two peaks together would cost if the micro-cluster moved.
    give: Floats
    #: What they would cost if the two swapped.
    swap: Floats
    #: What they would cost after the cheapest of the three trades.
    best: Floats
    #: How much that trade would change the cost. A gain is negative.
    change: Floats


def _trade(costs: _Costs, partners: Ints, groups: Ints) -> None:
    """Move and swap micro-clusters between peaks, by changing `groups` in place."""
    least_row_cost = np.sqrt(costs.floor)
    for sweep in range(_MOST_SWEEPS):
        price = least_row_cost * _PRICE_GROWTH ** min(sweep, _RISING_SWEEPS)
        offers = _price_trades(costs, partners, groups, price)
        if _make_trades(offers, partners, groups, _LEAST_GAIN * least_row_cost):
            continue
        # Nothing gains at this price. A higher one can help only if a peak is still short.
        if sweep >= _RISING_SWEEPS or _all_have_enough(costs.masses, groups, costs.min_rows):
            return


def _price_trades(costs: _Costs, partners: Ints, groups: Ints, price: float) -> _Offers:
    """Work out the cost of every trade, given the `price` of a missing row."""
    masses, inner = costs.masses, costs.inner
    each = np.arange(len(masses))
    links = costs.links(groups)

    def cost(pair_sums: Floats, peak_masses: Floats) -> Floats:
        return costs.with_shortfall(pair_sums, peak_masses, price)

    # These describe, for each micro-cluster, the peak that it is in.
    own_link = masses * links[groups, each]
    peak_mass = np.bincount(groups, masses)[groups].astype(float)
    peak_pairs = np.bincount(groups, own_link)[groups] / 2
    peak_cost = cost(peak_pairs, peak_mass)

    # These describe the same peak without it. No trade may leave a peak empty.
    rest_mass = peak_mass - masses
    rest_pairs = peak_pairs - own_link + inner
    rest_cost = np.where(rest_mass > 0, cost(rest_pairs, rest_mass), np.inf)

    # From here on, arrays have a row for each micro-cluster i and a column for each partner j.
    i, j = each[:, None], partners
    i_adds = masses[i] * links[groups[j], i] + inner[i]  # to the pair sum of j's peak
    j_adds = masses[j] * links[groups[i], j] + inner[j]  # to the pair sum of i's peak
    give = cost(peak_pairs[j] + i_adds, peak_mass[j] + masses[i]) + rest_cost[i]
    take = cost(peak_pairs[i] + j_adds, peak_mass[i] + masses[j]) + rest_cost[j]

    # In a swap each joins a peak that the other has left, so the pairs between them do not count.
    mutual = masses[j] * costs.weighted[i, j]
    swap = cost(rest_pairs[i] + j_adds - mutual, rest_mass[i] + masses[j])
    swap += cost(rest_pairs[j] + i_adds - mutual, rest_mass[j] + masses[i])

    best = np.minimum(np.minimum(give, take), swap)
    in_same_peak = groups[i] == groups[j]
    change = np.where(in_same_peak, 0, best - peak_cost[i] - peak_cost[j])
    return _Offers(give, swap, best, change)


def _make_trades(offers: _Offers, partners: Ints, groups: Ints, least_gain: float) -> bool:
    """Make each micro-cluster's best trade, the largest gains first. Say whether any was made."""
    best_column = offers.change.argmin(axis=1)
    best_change = offers.change.min(axis=1)
    gaining = np.count_nonzero(best_change < -least_gain)
    # Once a peak has changed, the prices of its other trades are out of date.
    changed_peaks: set[int] = set()
    for trader in np.argsort(best_change)[:gaining]:
        offer = trader, best_column[trader]
        partner = partners[offer]
        own_peak, other_peak = groups[trader], groups[partner]
        if own_peak in changed_peaks or other_peak in changed_peaks:
            continue
        changed_peaks |= {own_peak, other_peak}
        if offers.best[offer] == offers.give[offer]:
            groups[trader] = other_peak
        elif offers.best[offer] == offers.swap[offer]:
            groups[trader], groups[partner] = other_peak, own_peak
        else:
            groups[partner] = own_peak
    return bool(changed_peaks)


def _dissolve(costs: _Costs, groups: Ints) -> Ints:
    """Share out, one at a time, the peaks that are short or too costly. Return the new groups."""
    masses = costs.masses
    each = np.arange(len(masses))
    while True:
        groups = _renumbered(groups)
        peak_mass = np.bincount(groups, masses).astype(float)
        if len(peak_mass) == 1:
            return groups
        added_pairs = masses * costs.links(groups)
        peak_pairs = np.bincount(groups, added_pairs[groups, each]) / 2
        peak_cost = costs.of_peaks(peak_pairs, peak_mass)

        # rise[P, b] is how much more peak P would cost with micro-cluster b, which is not its own.
        joined_pairs = peak_pairs[:, None] + added_pairs + costs.inner
        joined_mass = peak_mass[:, None] + masses
        rise = costs.of_peaks(joined_pairs, joined_mass) - peak_cost[:, None]
        rise[groups, each] = np.inf
        # Dissolving a peak saves its cost, less what its members add where they are cheapest.
        saving = peak_cost - np.bincount(groups, rise.min(axis=0))

        if peak_mass.min() < costs.min_rows:
            dissolved = peak_mass.argmin()
        else:
            dissolved = saving.argmax()
            if saving[dissolved] <= _WORTHWHILE_SAVING * peak_cost[dissolved]:
                return groups
        leaving = groups == dissolved
        groups[leaving] = rise[:, leaving].argmin(axis=0)


def _all_have_enough(masses: Floats, groups: Ints, min_rows: int) -> bool:
    return bool(np.bincount(groups, masses).min() >= min_rows)


def _renumbered(groups: Ints) -> Ints:
    """Return the same groups, numbered from 0 without gaps."""
    return np.unique(groups, return_inverse=True)[1]
