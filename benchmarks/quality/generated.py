"""Families of generated problems. Each seed draws new shapes, sizes and dimensions."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from sklearn.datasets import make_moons

from benchmarks.quality.datasets import Data
from efdpc_common.storage.arrays import Floats

FAMILIES: dict[str, Callable[[Generator], Data]] = {}


def generate(name: str, seed: int) -> Data:
    return FAMILIES[name](np.random.default_rng([seed, *name.encode()]))


def _family(make: Callable[[Generator], Data]) -> Callable[[Generator], Data]:
    FAMILIES[make.__name__] = make
    return make


def _stack(parts: list[Floats]) -> Data:
    return Data(np.vstack(parts), np.repeat(np.arange(len(parts)) + 1, [len(p) for p in parts]))


def _size(random: Generator, low: int, high: int) -> int:
    return int(np.exp(random.uniform(np.log(low), np.log(high + 1))))


def _centres(random: Generator, k: int, d: int, gap: float) -> Floats:
    """Random centres, each `gap` or a little more from its nearest."""
    centres = np.zeros((1, d))
    while len(centres) < k:
        step = random.normal(size=d)
        step *= gap * random.uniform(1, 1.4) / np.linalg.norm(step)
        new = centres[random.integers(len(centres))] + step
        if np.linalg.norm(centres - new, axis=1).min() >= gap:
            centres = np.vstack([centres, new])
    return centres


def _rotation(random: Generator, d: int) -> Floats:
    return np.linalg.qr(random.normal(size=(d, d)))[0]


def _round(random: Generator, centres: Floats, low: int, high: int) -> list[Floats]:
    n = _size(random, low, high)
    return [c + random.normal(size=(_size(random, n, 2 * n), len(c))) for c in centres]


def _arc(random: Generator, radius: Floats | float, angle: Floats, noise: float) -> Floats:
    points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    return points + random.normal(0, noise, points.shape)


@_family
def moons(random: Generator) -> Data:
    n, noise = _size(random, 400, 4000), random.uniform(0.04, 0.11)
    rows, classes = make_moons(n, noise=noise, random_state=int(random.integers(2**31)))
    return Data(rows, classes + 1)


@_family
def rings(random: Generator) -> Data:
    n, noise = _size(random, 200, 1500), random.uniform(0.05, 0.14)
    radii = range(1, random.integers(3, 5))
    return _stack([_arc(random, r, random.uniform(0, 2 * np.pi, n * r), noise) for r in radii])


@_family
def spirals(random: Generator) -> Data:
    n, k = _size(random, 300, 2000), int(random.integers(2, 4))
    turns = [np.sqrt(random.uniform(0.05, 1, n)) * 2.5 * np.pi for _ in range(k)]
    return _stack([_arc(random, t, t + 2 * np.pi * i / k, 0.15) for i, t in enumerate(turns)])


@_family
def blobs(random: Generator) -> Data:
    centres = _centres(random, _size(random, 3, 25), _size(random, 2, 3), random.uniform(3.5, 7))
    return _stack(_round(random, centres, 40, 400))


@_family
def sheared(random: Generator) -> Data:
    d = _size(random, 2, 8)
    data = _stack(_round(random, _centres(random, _size(random, 3, 7), d, 5.5), 80, 600))
    stretch = _rotation(random, d) * np.geomspace(1, 4, d) @ _rotation(random, d)
    return Data(data.rows @ stretch, data.classes)


@_family
def ellipses(random: Generator) -> Data:
    d = _size(random, 2, 12)
    centres = _centres(random, _size(random, 3, 8), d, 6)
    parts = _round(random, 0 * centres, 80, 600)
    shapes = [np.geomspace(0.4, 2.2, d)[:, None] * _rotation(random, d) for _ in parts]
    return _stack([c + p @ s for c, p, s in zip(centres, parts, shapes, strict=True)])


@_family
def varied_density(random: Generator) -> Data:
    centres = _centres(random, _size(random, 3, 7), _size(random, 2, 6), 6)
    parts = _round(random, 0 * centres, 80, 600)
    return _stack([c + p * random.uniform(0.3, 2) for c, p in zip(centres, parts, strict=True)])


@_family
def overlapping(random: Generator) -> Data:
    centres = _centres(random, _size(random, 2, 10), _size(random, 5, 100), random.uniform(3.5, 5))
    return _stack(_round(random, centres, 80, 800))


@_family
def unbalanced(random: Generator) -> Data:
    centres = _centres(random, _size(random, 3, 8), _size(random, 2, 20), 7)
    sizes = np.geomspace(_size(random, 800, 4000), 40, len(centres)).astype(int)
    parts = [c + random.normal(size=(n, len(c))) for c, n in zip(centres, sizes, strict=True)]
    return _stack(parts)


@_family
def background_noise(random: Generator) -> Data:
    rows, classes = (moons, blobs, ellipses)[random.integers(3)](random)
    shape = (int(len(rows) * random.uniform(0.03, 0.15)), rows.shape[1])
    noise = random.uniform(rows.min(axis=0), rows.max(axis=0), shape)
    return Data(np.vstack([rows, noise]), np.r_[classes, np.zeros(len(noise), int)])


@_family
def noise_features(random: Generator) -> Data:
    centres = _centres(random, _size(random, 2, 6), _size(random, 3, 6), 6)
    rows, classes = _stack(_round(random, centres, 100, 600))
    noise = random.normal(size=(len(rows), _size(random, 3, 30)))
    return Data(np.hstack([rows, noise]), classes)


@_family
def heavy_tails(random: Generator) -> Data:
    centres = _centres(random, _size(random, 2, 8), _size(random, 2, 20), 7)
    parts = _round(random, 0 * centres, 80, 600)
    tails = [np.sqrt(4 / random.chisquare(4, (len(p), 1))) for p in parts]
    return _stack([c + p * t for c, p, t in zip(centres, parts, tails, strict=True)])


@_family
def mixed_columns(random: Generator) -> Data:
    """Like a clinic's table: skewed measurements, grades and yes-or-no answers."""
    d = _size(random, 8, 30)
    rows, classes = _stack(_round(random, _centres(random, _size(random, 2, 5), d, 5), 60, 500))
    rows += random.normal(size=(len(rows), 2)) @ random.normal(0, 0.3, (2, d))
    for column, kind in zip(rows.T, random.integers(4, size=d), strict=True):
        answer = column > np.quantile(column, random.uniform(0.3, 0.8))
        column[:] = (column, np.exp(column / 3), column.round().clip(-2, 2), answer)[kind]
    return Data(rows, classes)


@_family
def curved_sheets(random: Generator) -> Data:
    """Each cluster is a bent sheet of a few dimensions among many."""
    d, inner = _size(random, 16, 100), _size(random, 2, 5)
    parts = []
    for flat in _round(random, np.zeros((_size(random, 3, 10), inner)), 150, 800):
        bent = np.sin(flat @ random.normal(0, 0.8 / inner**0.5, (inner, d)) + random.normal(size=d))
        parts.append(0.7 * (bent - bent.mean(axis=0)) + 0.25 * bent.mean(axis=0))
    rows, classes = _stack(parts)
    return Data(rows + random.normal(0, 0.1, rows.shape), classes)


@_family
def bars(random: Generator) -> Data:
    """Evenly filled rectangles of unlike sizes, side by side."""
    parts, left, density = [], 0.0, _size(random, 15, 100)
    for _ in range(_size(random, 3, 6)):
        size = random.uniform([0.7, 3], [3, 10])
        corner = np.array([left, random.uniform(0, 2)])
        parts.append(corner + size * random.random((int(density * size.prod()), 2)))
        left += size[0] + random.uniform(0.7, 1.2)
    return _stack(parts)
