"""A site's moments in each group of its rows, with the counts that say what they lack."""

from typing import Any

import numpy as np

from efdpc_client.rows.grouped_rows import GroupedRows, Groups
from efdpc_client.rows.row_sets import OUT
from efdpc_common.storage.arrays import Bools, Ints
from efdpc_common.tasks.description.queries import GroupMomentsQuery
from efdpc_common.tasks.moments import Moments


class GroupTotals:
    """It answers a `GroupMomentsQuery`, whose layout explains each count."""

    def __init__(self, query: GroupMomentsQuery) -> None:
        self._query = query
        features = len(query.columns.features)
        self.moments = [Moments(len(query.columns.names)) for _ in range(query.groups)]
        self.sizes = np.zeros(query.groups, np.int64)
        self._unlabelled = 0
        self._rows_moved = 0
        self._missing = np.zeros((query.groups, features), np.int64)
        self._withheld = np.zeros((query.groups, features), np.int64)
        self._moved = np.zeros(features, np.int64)

    def add(self, rows: GroupedRows) -> None:
        for group, numbers in rows.by_group():
            self.moments[group].add(numbers)
        in_a_group = rows.of_row != OUT
        self.sizes += np.bincount(rows.of_row[in_a_group], minlength=len(self.sizes))
        self._unlabelled += int(np.count_nonzero(~in_a_group))
        if not rows.has_value.all():
            _count_by_group(~rows.has_value, rows.of_row, into=self._missing)
        if rows.values_follow_rows:
            return
        self._rows_moved += int(np.count_nonzero(in_a_group & (rows.of_row != rows.asked)))
        # By the admitted group, or a model with a cluster for each value would place a lone row.
        _count_by_group(rows.is_hidden, rows.of_row, into=self._withheld)
        is_moved = (rows.of_value != OUT) & (rows.of_value != rows.asked[:, None])
        self._moved += is_moved.sum(axis=0)

    def merge(self, other: GroupTotals) -> None:
        for ours, theirs in zip(self.moments, other.moments, strict=True):
            ours.merge(theirs)
        self.sizes += other.sizes
        self._unlabelled += other._unlabelled
        self._rows_moved += other._rows_moved
        self._missing += other._missing
        self._withheld += other._withheld
        self._moved += other._moved

    @property
    def smallest_sum(self) -> int:
        """The fewest values in any group and column, or rows in any group, apart from none."""
        counts = [moments.fewest_values for moments in self.moments] + self.sizes.tolist()
        return min(filter(None, counts), default=0)

    @property
    def nonzero(self) -> Ints:
        """How many values of each column are not zero, in all groups."""
        return np.asarray(sum(moments.nonzero for moments in self.moments))

    def encode(self, in_peaks: tuple[int, ...] = ()) -> bytes:
        """Return the site's vector. The features `in_peaks` were left out altogether."""
        return self._query.layout.encode(
            moments=[line for moments in self.moments for line in moments.raw()],
            sizes=[self.sizes.tolist()],
            rows=[[self._unlabelled, self._rows_moved]],
            missing=self._missing.tolist(),
            withheld=self._withheld.tolist(),
            moved=[self._moved.tolist()],
            in_peaks=[[int(feature in in_peaks) for feature in range(len(self._moved))]],
        )

    def labels(self) -> tuple[str, ...]:
        """Name each line of `describe`."""
        names = self._query.columns.names
        if not self._query.clusters:
            return names
        return tuple(f"{cluster}: {name}" for cluster in self._query.clusters for name in names)

    def describe(self) -> dict[str, Any]:
        """Return all that the vector holds of the columns, for the preview and the ledger."""
        by_group = [moments.describe() for moments in self.moments]
        table = {key: [one for group in by_group for one in group[key]] for key in by_group[0]}
        widths = self._query.columns.widths
        for key, counts in ("missing", self._missing), ("withheld", self._withheld):
            table[key] = np.repeat(counts, widths, axis=1).ravel().tolist()
        return table

    def describe_counts(self, in_peaks: tuple[int, ...] = ()) -> dict[str, Any]:
        """Return the rest of what the vector holds."""
        if not self._query.clusters:
            return {}
        names = [self._query.columns.features[feature] for feature in in_peaks]
        left_out = {"columns left out, since they are in peaks": names} if names else {}
        return left_out | {
            "rows by cluster": dict(
                zip(map(str, self._query.clusters), self.sizes.tolist(), strict=True)
            ),
            "rows with no cluster": self._unlabelled,
            "rows counted in another cluster": self._rows_moved,
            "values summed in another cluster": dict(
                zip(self._query.columns.features, self._moved.tolist(), strict=True)
            ),
        }


def _count_by_group(cells: Bools, groups: Groups, *, into: Ints) -> None:
    """Add each true cell to its column's count, in the line of its row's group."""
    rows, features = np.nonzero(cells & (groups != OUT)[:, None])
    np.add.at(into, (groups[rows], features), 1)
