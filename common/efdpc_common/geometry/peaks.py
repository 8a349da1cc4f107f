"""Peaks, which are all that a site says about its rows.

A peak stands for a group of rows, by their count, their mean and their radius. The peaks of many
sites, mixed so that their senders are unknown, are the pool. A site's micro-clusters have the same
three figures, so they are held in this class too.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from efdpc_common.storage.arrays import Bools, Floats, Ints, Matrix, Vector
from efdpc_common.storage.documents import Document


class Peaks(Document):
    """Any number of peaks, as three arrays with one entry for each. The units are scaled."""

    #: How many rows each peak stands for.
    masses: Vector
    #: The mean of those rows.
    means: Matrix
    #: The root mean square distance of those rows to their mean.
    radii: Vector

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not len(self.masses) == len(self.means) == len(self.radii):
            raise ValueError("masses, means and radii differ in length")
        return self

    def __len__(self) -> int:
        return len(self.masses)

    def take(self, which: Ints | Bools) -> Peaks:
        """Return the peaks at these positions, or those that this mask marks."""
        return Peaks(masses=self.masses[which], means=self.means[which], radii=self.radii[which])

    def sorted(self) -> Peaks:
        """Return the peaks ordered by mean, then mass, then radius.

        That order depends on the contents alone, never on who sent what or when.
        """
        # `lexsort` would make a pass for each column. So each peak becomes one string of bytes that
        # sorts as its numbers do. Adding 0 turns −0 into 0.
        bits = (np.column_stack([self.means, self.masses, self.radii]) + 0.0).view(np.int64)
        # A negative number has all its bits flipped, and any other only its sign.
        rising = bits ^ ((bits >> 63) | np.iinfo(np.int64).min)
        keys = rising.astype(">i8", order="C").view(f"S{8 * rising.shape[1]}")[:, 0]
        return self.take(np.argsort(keys, kind="stable"))

    @staticmethod
    def massless(means: Floats) -> Peaks:
        """Return peaks at these points that stand for no rows yet."""
        return Peaks(masses=np.zeros(len(means)), means=means, radii=np.zeros(len(means)))

    @staticmethod
    def join(parts: Sequence[Peaks]) -> Peaks:
        """Return the peaks of all the parts, one part after another. Nothing is merged."""
        return Peaks(
            masses=np.concatenate([part.masses for part in parts]),
            means=np.concatenate([part.means for part in parts]),
            radii=np.concatenate([part.radii for part in parts]),
        )
