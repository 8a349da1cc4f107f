"""The totals of a model's own features by cluster, gathered while a table is labelled.

The local commands use this for the profile that comes with a clustering. It costs no further pass,
and uses the same labels as the labels files. The totals are sent to no member. Only a local command
adds them up, and its user holds every site's files anyway.
"""

from collections.abc import Iterable

import numpy as np

from efdpc_client.description.group_totals import GroupTotals
from efdpc_client.rows.grouped_rows import Chunk, GroupedRows
from efdpc_client.rows.row_sets import Grouping, RowFilter, RowSet
from efdpc_common.protocol.shares import Modulus, add
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.description.findings import Description
from efdpc_common.tasks.description.from_moments import describe_total
from efdpc_common.tasks.description.queries import GroupMomentsQuery

#: The cells in a batch. Batches are large, because each cluster has a fixed cost in each.
_NUMBERS_AT_A_TIME = 2**19


class LabelTotals:
    def __init__(self, model: Model) -> None:
        grouping = Grouping(summed=len(model.columns.features), model=model)
        self._recipe = RowSet(filter=RowFilter(columns=model.columns), marks={}, grouping=grouping)
        self._totals = GroupTotals(_query_for(model))
        #: Batches have one size, so that rounding does not depend on how a file was read.
        self._batch_rows = _NUMBERS_AT_A_TIME // len(model.columns.names)
        self._waiting: list[tuple[Floats, Ints]] = []

    def add(self, rows: Floats, labels: Ints) -> None:
        """The arrays are kept for a while, and must not be changed."""
        self._waiting.append((rows, labels))
        waiting_rows = sum(len(waiting) for waiting, _ in self._waiting)
        if waiting_rows < self._batch_rows:
            return
        rows, labels = self._take_waiting()
        end = waiting_rows - waiting_rows % self._batch_rows
        for start in range(0, end, self._batch_rows):
            batch = slice(start, start + self._batch_rows)
            self._add_batch(rows[batch], labels[batch])
        self._waiting = [(rows[end:], labels[end:])]

    def encode(self) -> bytes:
        """Take in the last rows, and return the totals as integers that add up exactly."""
        if any(len(rows) for rows, _ in self._waiting):
            self._add_batch(*self._take_waiting())
        return self._totals.encode()

    def _take_waiting(self) -> tuple[Floats, Ints]:
        rows, labels = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting = []
        return rows, labels

    def _add_batch(self, rows: Floats, labels: Ints) -> None:
        self._totals.add(GroupedRows(Chunk("", 0, rows), self._recipe, labels))


def profile_of(model: Model, totals: Iterable[bytes]) -> Description:
    """Add up the encoded `LabelTotals` of some tables. The profile has no histograms."""
    description, _ = describe_total(_query_for(model), add(list(totals), Modulus.WIDE))
    return description


def _query_for(model: Model) -> GroupMomentsQuery:
    return GroupMomentsQuery(columns=model.columns, clusters=tuple(model.clusters.tolist()))
