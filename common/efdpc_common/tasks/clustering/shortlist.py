"""Finds most rows' nearest cluster without measuring their distance to every prototype.

It serves callers who want labels alone, of wide rows, from a model with many prototypes. The score
of a prototype p for a row x is |p|² − 2 x·p, and the nearest has the lowest score. Prototypes are
means of many rows, so they lie close to a space of a few axes. Split each vector into its part
along those axes and the rest:

    x·p = x_along · p_along + x_rest · p_rest ≤ x_along · p_along + |x_rest| |p_rest|

So a small product gives a floor under every score. The prototype with the lowest floor is the row's
favourite, and its true score is worked out. Most rows then have no other cluster whose floor is
below that. For the rest, all the prototypes of the clusters on that short list are scored.

All this is in float32. A row is settled only if its best cluster wins by more than rounding could
explain, so it gets the same label as from `prototype_search.py`, which decides the other rows.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from efdpc_common.storage.arrays import Bools, Floats, Ints

#: What a row gets in place of a cluster if it is too near a border, or too far out, to be settled.
UNSETTLED = -1
#: How many rows to give `nearest` at once. With fewer, each cluster's product is too small to be
#: efficient. With more, the rows fall out of the processor's cache.
ROWS_AT_A_TIME = 1024
#: More axes raise the floors and so shorten the lists, but make the floors cost more.
_AXES = 64
#: With fewer rows, features or prototypes than this, a full search is about as fast.
_LEAST_ROWS, _LEAST_FEATURES, _LEAST_PROTOTYPES = 1024, 4 * _AXES, 8 * _AXES
#: With fewer prototypes than this in an average cluster, the time goes to the loop over clusters.
_LEAST_PROTOTYPES_PER_CLUSTER = 16
#: A row that is this many times longer than every prototype is left unsettled. Far beyond that,
#: its square would overflow.
_FARTHEST = 1e6


def is_worth_it(rows: int, prototypes: Floats, clusters: int) -> bool:
    count, features = prototypes.shape
    least_count = max(_LEAST_PROTOTYPES, _LEAST_PROTOTYPES_PER_CLUSTER * clusters)
    is_large = rows >= _LEAST_ROWS and features >= _LEAST_FEATURES and count >= least_count
    # Outside this range, the squared lengths that the search is given may have underflowed.
    return is_large and bool(abs(prototypes).max() > 1e-100)


class Shortlist:
    def __init__(self, prototypes: Floats, owners: Ints) -> None:
        """`owners` gives each prototype's cluster, from 0. Every cluster must have a prototype."""
        by_cluster = np.argsort(owners, kind="stable")
        ends = np.cumsum(np.bincount(owners)).tolist()
        self._own = [slice(start, end) for start, end in pairwise([0, *ends])]
        #: Everything is measured in units of the longest prototype, which suits float32's range.
        self._unit = float(np.linalg.norm(prototypes, axis=1).max())
        points = prototypes[by_cluster] / self._unit
        squares = np.vecdot(points, points)

        axes = _leading_axes(points)
        along = points @ axes
        rest = np.linalg.norm(points - along @ axes.T, axis=1)
        self._axes = axes.astype(np.float32)
        self._floor_factors = np.column_stack([-2 * along, -2 * rest, squares]).astype(np.float32)
        self._factors = (-2 * points).astype(np.float32)
        self._squares = squares.astype(np.float32)[:, None]

    def nearest(self, scaled: Floats, norms: Floats) -> Ints:
        """Return each row's cluster or `UNSETTLED`. `norms` holds the rows' squared lengths."""
        with np.errstate(all="ignore"):  # Only rows that are too far out can overflow.
            rows = np.multiply(scaled, 1 / self._unit, out=np.empty(scaled.shape, np.float32))
            lengths = np.sqrt(norms) / self._unit
            # A sum of n products is off by at most n · eps / 2 times the product of the lengths.
            # This is over twice what that allows for a score.
            error = np.size(rows, 1) * np.finfo(np.float32).eps * (lengths + 1) ** 2
            short_rows, floor_error = self._shortened(rows, lengths, error)
            floors = np.array(
                [(self._floor_factors[own] @ short_rows.T).min(axis=0) for own in self._own]
            )
            favourite_cluster = floors.argmin(axis=0)
            favourites = self._favourites(short_rows, favourite_cluster)
            to_beat = np.vecdot(rows, self._factors[favourites]) + self._squares[favourites, 0]

            is_listed = floors - floor_error <= to_beat + error
            is_listed[favourite_cluster, np.arange(len(rows))] = True
            is_contested = np.count_nonzero(is_listed, axis=0) > 1
            scores = np.full(floors.shape, np.inf, np.float32)
            scores[favourite_cluster, np.arange(len(rows))] = to_beat
            self._score(rows, is_listed & is_contested, scores)
            contenders = np.count_nonzero(scores <= scores.min(axis=0) + 2 * error, axis=0)
        is_settled = (contenders == 1) & (lengths < _FARTHEST)
        return np.where(is_settled, scores.argmin(axis=0), UNSETTLED)

    def _shortened(
        self, rows: NDArray[Any], lengths: Floats, error: Floats
    ) -> tuple[NDArray[Any], Floats]:
        """Return each row as (x_along, |x_rest|, 1), and how far rounding may raise its floors."""
        # Each coordinate along the axes has a rounding error of its own.
        floor_error = error * np.sqrt(_AXES)
        along = rows @ self._axes
        rest = np.sqrt(lengths**2 - np.vecdot(along, along) + floor_error)
        return np.column_stack([along, rest, np.ones(len(rows))]).astype(np.float32), floor_error

    def _favourites(self, short_rows: NDArray[Any], clusters: Ints) -> Ints:
        """Return, for each row, the prototype with the lowest floor in the given cluster."""
        favourites = np.empty(len(clusters), np.int64)
        for cluster, own in enumerate(self._own):
            which = np.flatnonzero(clusters == cluster)
            floors = short_rows[which] @ self._floor_factors[own].T
            favourites[which] = own.start + floors.argmin(axis=1)
        return favourites

    def _score(self, rows: NDArray[Any], wanted: Bools, scores: NDArray[Any]) -> None:
        """Fill in each cluster's lowest score, for the rows that are `wanted` of that cluster."""
        for cluster, own in enumerate(self._own):
            which = np.flatnonzero(wanted[cluster])
            products = self._factors[own] @ rows[which].T
            products += self._squares[own]
            scores[cluster, which] = products.min(axis=0)


def _leading_axes(points: Floats) -> Floats:
    """Return orthonormal columns near the points' principal axes. Any give the same labels."""
    axes = np.random.default_rng(0).normal(size=(points.shape[1], _AXES))
    for _ in range(2):  # Each step turns the axes further towards the principal ones.
        axes = np.linalg.qr(points.T @ (points @ axes))[0]
    return axes
