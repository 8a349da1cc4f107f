"""Holds the rows of an experiment in memory, and deals them to as many clients as a trial has.

The rows come from the user's files, or else from the demo's handwritten digits. A trial may have
more or fewer clients than there are files, so the clients never read the user's files. They read
new ones, written from the rows that `Sites.deal` gives each of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.csv

from efdpc.report.wording import counted
from efdpc_client.tables import read_table
from efdpc_client.tables.arrow import to_texts
from efdpc_client.tables.cells import is_missing
from efdpc_client.tables.spellings import standard_form
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_CLASSES
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.columns import Columns, Missing
from efdpc_lab.netlab.scenario import Scale

#: All cells are held in memory, where this many take 800 MB.
MAX_CELLS = 10**8
#: The name of the column of classes in the clients' files.
CLASS_COLUMN = "class"
#: The demo has this many clients, unless the scenario says otherwise.
_DEMO_CLIENTS = 3
#: The demo's digits are dealt by a Dirichlet split with this concentration, as `efdpc demo` deals
#: them. A lower one would make the clients less alike.
_DEMO_ALPHA = 0.9
#: A digit's pixels run from 0 to this.
_BRIGHTEST_PIXEL = 16


@dataclass(frozen=True)
class Sites:
    """The rows of all sites together."""

    #: Words for the terminal and the report on what the rows are.
    description: str
    #: The rows, with a column for each one-hot category, and NaN for a missing cell.
    values: Floats
    #: Each row's known class, numbered from 0, or None if the user named no column of classes.
    truth: Ints | None
    #: The number of each row's file. It is None for the demo, whose rows belong to no site.
    file_of_row: Ints | None
    #: Jobs use this scaling, unless the scenario says otherwise.
    scale: Scale
    #: What a job does with a missing cell.
    missing: Missing = "stop"

    @classmethod
    def demo(cls) -> Self:
        from sklearn.datasets import load_digits

        digits = load_digits()
        return cls(
            description="scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak)",
            values=digits.data / _BRIGHTEST_PIXEL,
            truth=digits.target,
            file_of_row=None,
            scale="none",
        )

    @classmethod
    def read(cls, paths: Sequence[Path], columns: Columns, truth: str | None) -> Self:
        """Read one file for each site. `truth` names the column of known classes, if any."""
        values, file_numbers = [], []
        classes: list[str] = []
        cells = 0
        for number, path in enumerate(paths):
            # The classes are read as if they were the rows' ids, which keeps them as text.
            for batch in read_table(path, columns, id_column=truth):
                cells += batch.values.size
                _check_cells(cells, "The files hold", "Give a sample")
                values.append(batch.values.copy())
                file_numbers.append(np.full(len(batch.values), number))
                if batch.ids is not None:
                    classes += _class_names(to_texts(batch.ids), path, truth)
        class_numbers = _number_classes(classes, truth) if truth else None
        rows = np.concatenate(values)
        return cls(
            description=f"{counted(len(rows), 'row')} from {counted(len(paths), 'file')}",
            values=rows,
            truth=class_numbers,
            file_of_row=np.concatenate(file_numbers),
            scale="standard",
            missing=columns.missing,
        )

    @property
    def count(self) -> int:
        """How many sites there are. A trial has as many clients, unless the scenario sets that."""
        return _DEMO_CLIENTS if self.file_of_row is None else int(self.file_of_row.max()) + 1

    @property
    def class_count(self) -> int | None:
        return None if self.truth is None else int(self.truth.max()) + 1

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features in the clients' files."""
        return tuple(f"x{number + 1}" for number in range(self.values.shape[1]))

    def deal(self, clients: int, rows: int | None, seed: int) -> list[Ints]:
        """Return the indices of each client's rows.

        With `rows`, each client draws that many from its own, with replacement if it has fewer.
        """
        random = np.random.default_rng(seed)
        if self.file_of_row is None:
            dealt = self._deal_by_class(clients, random)
        else:
            dealt = self._deal_by_file(clients)
        if self.missing == "drop":
            dealt = [self._complete_rows(indices) for indices in dealt]
        if rows is None:
            return dealt
        _check_cells(clients * rows * self.values.shape[1], "clients × rows make", "Lower rows")
        return [_draw(indices, rows, random) for indices in dealt]

    def write(self, path: Path, indices: Ints) -> None:
        """Write these rows as one client's CSV file."""
        table = {
            name: pa.array(column, mask=np.isnan(column))
            for name, column in zip(self.features, self.values[indices].T, strict=True)
        }
        # The column is there even without classes, so that a row of missing cells is no blank line.
        classes = np.zeros_like(indices) if self.truth is None else self.truth[indices]
        table[CLASS_COLUMN] = pa.array(classes)
        pyarrow.csv.write_csv(pa.table(table), path)

    def _deal_by_class(self, clients: int, random: np.random.Generator) -> list[Ints]:
        """Spread each class over the clients, in random proportions of its own."""
        assert self.truth is not None and self.class_count
        proportions = random.dirichlet([_DEMO_ALPHA] * clients, size=self.class_count)
        client_of_row = np.array(
            [random.choice(clients, p=proportions[row_class]) for row_class in self.truth]
        )
        return [np.flatnonzero(client_of_row == client) for client in range(clients)]

    def _deal_by_file(self, clients: int) -> list[Ints]:
        """Give the files to the clients in turn, starting again from the first if they run out.

        Clients that get the same file take its rows in turn.
        """
        files = self.count
        dealt = []
        for client in range(clients):
            turn, file = divmod(client, files)
            clients_on_file = len(range(file, clients, files))
            dealt.append(np.flatnonzero(self.file_of_row == file)[turn::clients_on_file])
        return dealt

    def _complete_rows(self, indices: Ints) -> Ints:
        has_missing_cell = np.isnan(self.values[indices]).any(axis=1)
        return indices[~has_missing_cell]


def _draw(indices: Ints, count: int, random: np.random.Generator) -> Ints:
    if not len(indices):  # There is nothing to draw from. `check_jobs` reports such a client.
        return indices
    return random.choice(indices, count, replace=count > len(indices))


def _class_names(cells: Sequence[str], path: Path, column: str | None) -> list[str]:
    if any(is_missing(cell) for cell in set(cells)):
        raise InputError(
            "missing_truth_cell",
            t'{path}: some rows have no "{column}".\n'
            t"Fill them in, or give that column to --ignore in place of --truth.",
        )
    return [standard_form(cell) for cell in cells]


def _number_classes(classes: list[str], column: str) -> Ints:
    names, numbers = np.unique(classes, return_inverse=True)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(
            "invalid_class_count",
            t'--truth: "{column}" has {counted(len(names), "value")}.\n'
            t"Give a column of 2 to {MAX_CLASSES:,} classes.",
        )
    return numbers


def _check_cells(cells: int, opening: str, remedy: str) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            "too_many_cells",
            t"{opening} more than netlab's limit of {MAX_CELLS:,} cells.\n{remedy}.",
        )
