"""What became of a site's cells in a noisy round. Only the site itself ever sees these counts.

An exact job stops at a bad cell. A noisy one may not, since stopping would tell of a row. It takes
a public default, and the site learns how often from its ledger, its preview and a note.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from efdpc_client.noisy.labels import prepared
from efdpc_client.noisy.vectors import Asked
from efdpc_common.storage.arrays import Ints

if TYPE_CHECKING:
    from efdpc_client.tables.singly import SingleRows

#: A note names so many columns. The ledger has them all.
_MOST_NAMED = 5


class Tally:
    def __init__(self, asked: Asked) -> None:
        self._columns = columns = asked.query.columns
        self._preparation = asked.query.preparation
        question = asked.question
        frames = [question.frame, question.predictor.target if question.predictor else None]
        self._low = np.full(len(columns.names), -np.inf)
        self._high = np.full(len(columns.names), np.inf)
        for frame in filter(None, frames):
            self._low[frame.positions], self._high[frame.positions] = frame.low, frame.high
        self.rows = 0
        #: The rows with a cell that is missing or unreadable.
        self.incomplete = 0
        self._broken_lines = 0
        self._lacking = np.zeros(len(columns.features), np.int64)
        self._unreadable = np.zeros(len(columns.features), np.int64)
        self._clipped = np.zeros(len(columns.names), np.int64)

    def add(self, batch: SingleRows) -> None:
        self.rows += len(batch.values)
        self._broken_lines += batch.broken_lines
        self._unreadable += batch.unreadable
        is_lacking = np.isnan(batch.values)
        if is_lacking.any():
            self.incomplete += int(is_lacking.any(axis=1).sum())
            self._lacking += is_lacking.sum(axis=0)[self._columns.starts]
        with np.errstate(all="ignore"):
            cells = prepared(batch.values, self._preparation)
        # Only a column whose extremes are outside its bounds, or are NaN, needs a count.
        is_within = cells.min(axis=0, initial=np.inf) >= self._low
        is_within &= cells.max(axis=0, initial=-np.inf) <= self._high
        which = np.flatnonzero(~is_within)
        suspects = cells[:, which]
        is_clipped = (suspects < self._low[which]) | (suspects > self._high[which])
        self._clipped[which] += is_clipped.sum(axis=0)

    def merge(self, other: Tally) -> None:
        self.rows += other.rows
        self.incomplete += other.incomplete
        self._broken_lines += other._broken_lines
        self._lacking += other._lacking
        self._unreadable += other._unreadable
        self._clipped += other._clipped

    def in_words(self) -> dict[str, str]:
        """Return the counts of `describe` as a note gives them. None quotes a cell."""
        texts = {}
        for label, found in self.describe().items():
            if isinstance(found, dict):
                told = [f'{count:,} in "{name}"' for name, count in found.items()]
                more = f" and in {len(told) - _MOST_NAMED:,} more columns"
                found = ", ".join(told[:_MOST_NAMED]) + (more if told[_MOST_NAMED:] else "")
            texts[label] = str(found)
        return texts

    def describe(self) -> dict[str, Any]:
        """Return the counts that are not 0, under plain labels."""
        features, names = self._columns.features, self._columns.names
        counts = {
            "missing cells": _by_name(features, self._lacking - self._unreadable),
            "unreadable or unlisted cells, taken for missing": _by_name(features, self._unreadable),
            "cells clipped to their bounds": _by_name(names, self._clipped),
            "lines skipped, which do not fit the header": self._broken_lines,
        }
        return {label: found for label, found in counts.items() if found}


def _by_name(names: tuple[str, ...], counts: Ints) -> dict[str, int]:
    return {name: int(count) for name, count in zip(names, counts, strict=True) if count}
