"""A site's counts of each numeric column's values: by bin, and at the usual codes."""

from collections.abc import Sequence

import numpy as np

from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.description.grid import BINS, USUAL_CODES, Grid

_CODES = np.array(USUAL_CODES, float)


class Histograms:
    def __init__(self, grids: Sequence[Grid], groups: int) -> None:
        self._grids = grids
        self.bins = np.zeros((groups, len(grids), BINS), np.int64)
        self.codes = np.zeros((groups, len(grids), len(_CODES)), np.int64)
        #: Whether each column has a value that is not a whole number.
        self.fractional = np.zeros(len(grids), bool)

    def add(self, group: int, rows: Floats) -> None:
        """Take in some rows of one group. NaN stands for a value that is not there."""
        # Sorting is far faster than looking each value up, and it puts NaN last.
        columns = rows.T.copy(order="C")
        columns.sort(axis=1)
        for j, grid in enumerate(self._grids):
            rising = columns[j, : np.searchsorted(columns[j], np.nan)]
            self.bins[group, j] += grid.count(rising)
            up_to_code = np.searchsorted(rising, _CODES, side="right")
            self.codes[group, j] += up_to_code - np.searchsorted(rising, _CODES)
            if not self.fractional[j]:
                self.fractional[j] = (rising != np.floor(rising)).any()

    def merge(self, other: Histograms) -> None:
        self.bins += other.bins
        self.codes += other.codes
        self.fractional |= other.fractional
