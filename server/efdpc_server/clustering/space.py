"""The pool as the rest of the server's step sees it: warped, and on its principal axes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Bools, Floats
from efdpc_common.tasks.clustering.warp import Warp
from efdpc_common.tasks.columns import Columns
from efdpc_server.clustering.columns import code_steps, fit_warp

#: The pool is seen on at most this many principal axes. The others hold mostly noise.
MOST_AXES = 40
#: A pool of up to this many columns is flat: it has enough peaks to trace thin shapes.
FLAT = 4
#: Each code is smeared over this many steps. At 1, neighbouring codes just meet.
SMEAR = 1.0

#: A peak is absurd if it lies this many times farther out than the median peak. Beside it,
#: rounding would make the others all alike, so it is seen as if it lay at that distance.
_HORIZON = 1e6


@dataclass(frozen=True)
class Space:
    """Two or more distinct peaks. `points`, `smeared` and `radii` are of a size near 1."""

    warp: Warp | None
    #: The peaks after the warp, with all of their columns.
    warped: Peaks
    #: The principal axes of the warped peaks, as rows.
    axes: Floats
    #: The warped peaks on those axes, measured from their mean.
    points: Floats
    #: The same, with each code moved at random to anywhere in its step. That closes the gaps
    #: between codes, so that a gap among these points is a gap between clusters.
    smeared: Floats
    radii: Floats
    #: For each column, the step between its codes in scaled units, or 0 if it holds none.
    steps: Floats

    @property
    def masses(self) -> Floats:
        return self.warped.masses

    @property
    def width(self) -> int:
        """How many columns the pool has."""
        return int(self.axes.shape[1])

    @property
    def flat(self) -> bool:
        return self.width <= FLAT

    @property
    def blur(self) -> Floats:
        """For each peak, the variance of its rows along any one axis."""
        return self.radii**2 / self.width


def make_space(peaks: Peaks, columns: Columns, seed: int, *, may_warp: bool) -> Space:
    """Prepare a sorted pool of two or more distinct peaks."""
    ordinary = peaks.take(_ordinary(peaks.means))
    warp = fit_warp(ordinary, columns) if may_warp else None
    warped = peaks if warp is None else _warped(peaks, warp, ordinary.means.var(axis=0))
    points, axes, size = principal_axes(warped)

    smeared = points
    steps = code_steps(ordinary.means)
    if steps.any():
        shifts = SMEAR * steps * np.random.default_rng(seed).uniform(-0.5, 0.5, peaks.means.shape)
        if warp is not None:
            shifts = warp.apply(peaks.means + shifts) - warped.means
        smeared = points + shifts @ axes.T / size
    radii = np.minimum(warped.radii, size * _HORIZON) / size
    return Space(warp, warped, axes, points, smeared, radii, steps)


class Projection(NamedTuple):
    #: The peaks on the axes, measured from their mean, in units of `size`.
    points: Floats
    axes: Floats
    size: float


def principal_axes(peaks: Peaks) -> Projection:
    """Turn the peaks onto their leading principal axes."""
    from scipy.linalg import eigh

    means, lengths, size = _from_median(peaks.means)
    means /= np.maximum(size, lengths / _HORIZON)[:, None]
    means -= np.average(means, axis=0, weights=peaks.masses)
    count, width = means.shape
    # The smaller of the two products of `means` with itself gives the same axes.
    product = means.T @ means if width <= count else means @ means.T
    if len(product) > 4 * MOST_AXES:
        leading = (len(product) - MOST_AXES, len(product) - 1)
        vectors = eigh(product, subset_by_index=leading, driver="evx")[1]
    else:
        vectors = np.linalg.eigh(product)[1]
    vectors = vectors[:, ::-1][:, :MOST_AXES]
    if width > count:
        vectors = np.linalg.qr(means.T @ vectors)[0]
    return Projection(means @ vectors, vectors.T, size)


def _from_median(means: Floats) -> tuple[Floats, Floats, float]:
    """The means less their median, how far out each then lies, and how far out is usual."""
    offsets = means - np.sort(means.T, axis=1)[:, len(means) // 2]
    lengths = abs(offsets).max(axis=1)
    return offsets, lengths, float(np.median(lengths) or lengths.max() or 1.0)


def _ordinary(means: Floats) -> Bools:
    """Which peaks are not absurd."""
    _, lengths, size = _from_median(means)
    return lengths <= _HORIZON * size


def _warped(peaks: Peaks, warp: Warp, variances: Floats) -> Peaks:
    """A radius does not say in which columns it lies, so each is taken to hold its usual share."""
    weights = warp.gain.copy()
    weights[warp.bent] = 1  # a bent column keeps its spread
    shrinkage = np.sqrt(np.average(weights**2, weights=variances + 1e-300))
    return peaks.but(means=warp.apply(peaks.means), radii=peaks.radii * shrinkage)
