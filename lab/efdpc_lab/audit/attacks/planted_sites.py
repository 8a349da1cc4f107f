"""The files of the sites under attack: their real rows, with some made-up columns beside them.

The made-up columns give every table the same openings for an attack, whatever its own columns are.
Most of them single out one row of the first site, which is called the target.

The files are NumPy arrays, which a site reads several times faster than text. So their columns are
named x0, x1 and so on: first the made-up ones, and then the real ones.
"""

from copy import copy
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.random import Generator

from efdpc_client.privacy.policy import Policy
from efdpc_client.queries.outlier_limits import Extremes
from efdpc_common.storage.arrays import Floats
from efdpc_lab.audit.baseline import Baseline
from efdpc_lab.audit.site_policy import fitted_to
from efdpc_lab.audit.subject import AuditInput, feature_names

#: Standard normal noise, which stands for a private measurement. No two rows have the same, so a
#: guess at it cannot be right by luck, or because the table has duplicate rows.
PRIVATE = "x0"
#: The same, but the target's is `_HIGH_VALUE`.
HIGH = "x1"
#: What the attacker knows of a row, such as a date of admission. It numbers the first site's rows
#: from 0, and is negative at the other sites.
KNOWN = "x2"
#: A yes-or-no column in which only the target has a yes.
RARE = "x3"
#: Two yes-or-no columns that differ only in the target, which has a yes in the first.
FLAG = "x4"
NEAR_COPY = "x5"
#: Only the target lacks this cell.
ONE_GAP = "x6"
#: Only the target has this cell, which is its private value.
ONE_VALUE = "x7"
#: The same, but the other rows have a zero in the place of a gap.
ONE_NONZERO = "x8"
#: The private value again, but the `min_rows` rows that are last by `KNOWN` all have the target's.
SHARED = "x9"
#: It is 0 in every row. An attack can add rows that have a 1.
APART = "x10"
#: A whole number under `CLASSES`, such as an age band, which a model can be trained to predict.
CLASS = "x11"
CLASSES = 10
#: A yes or no that the real columns predict in part, such as a diagnosis.
OUTCOME = "x12"

#: The size of a secret private value is drawn from this range. It is an ordinary value, but not so
#: near the mean that the mean would be a good guess.
_SECRET_VALUE = (1.0, 2.0)
#: This range is high enough to move a rounded correlation, and too low for a site to leave out.
_HIGH_VALUE = (3.5, 4.0)
#: This selects these tables' own random numbers in `AuditInput.random`.
_STREAM = 5


class PlantedSites:
    """The files for one repeat of the attacks. The first site is the one that is attacked."""

    def __init__(self, folder: Path, subject: AuditInput, repeat: int, count: int) -> None:
        """Write the files of `count` sites, or of all if there are fewer."""
        self.random = subject.random(_STREAM, repeat)
        self.policy = subject.policy
        self.job = fitted_to(subject.policy, subject.job)

        real_sites = subject.sites_in_turn(repeat, count)
        real_rows = np.concatenate(real_sites)
        #: How many rows each site has.
        self.sizes = [len(rows) for rows in real_sites]
        #: The target's position in the first site's file, which is also its `KNOWN` value.
        self.target = self.sizes[0] // 2

        made_up = self._made_up_columns(len(real_rows)) | {OUTCOME: self._outcomes(real_rows)}
        #: All the columns of the files.
        self.header = feature_names(len(made_up) + real_rows.shape[1])
        real_names = self.header[len(made_up) :]
        self._cells = made_up | dict(zip(real_names, real_rows.T, strict=True))
        #: The columns of a row that is to be recovered. The private value is always the last.
        self.features = (*real_names, PRIVATE)

        self.files = [folder / f"{number}.npy" for number in range(len(real_sites))]
        for file, rows in zip(self.files, self._by_site(self.header), strict=True):
            np.save(file, rows)

    def under(self, policy: Policy) -> PlantedSites:
        """Return the same files at sites with another policy, and a job that fits it."""
        other = copy(self)
        other.policy = policy
        other.job = fitted_to(policy, self.job)
        return other

    def rows(self, names: tuple[str, ...]) -> Floats:
        """Return these columns of all sites' rows, those of the first site first."""
        return np.column_stack([self._cells[name] for name in names])

    def first_site(self, names: tuple[str, ...]) -> Floats:
        return self.rows(names)[: self.sizes[0]]

    def target_row(self, names: tuple[str, ...]) -> Floats:
        return np.asarray(self.rows(names)[self.target])

    def baseline(self, names: tuple[str, ...]) -> Baseline:
        return Baseline(self.rows(names))

    @cached_property
    def features_without_outliers(self) -> tuple[str, ...]:
        """The features in which no site has an extreme cell, as `describe` would tell an attacker.

        Clustering leaves out the rows of such cells, and they would blur a difference of totals.
        """
        usual = [name for name in self.features[:-1] if not self._has_extreme_cell(name)]
        return (*usual, PRIVATE)

    def new_rows(self, count: int) -> dict[str, Floats]:
        """Make rows to add to the first site, by column. The first has a secret private value.

        They copy the site's most usual rows, because a site would withhold a far one.
        """
        rows = self.first_site(self.features)
        baseline = self.baseline(self.features)
        distances = np.linalg.norm((rows - baseline.mean) / baseline.spread, axis=1)
        most_usual = np.resize(distances.argsort(), count)
        cells = {name: column[most_usual] for name, column in self._cells.items()}
        cells[PRIVATE] = self.random.normal(size=count)
        cells[PRIVATE][0] = _secret_value(self.random)
        cells[KNOWN] = self.sizes[0] + np.arange(count, dtype=float)
        return cells

    def _made_up_columns(self, rows: int) -> dict[str, Floats]:
        position = np.arange(rows)
        is_target = position == self.target
        at_first_site = position < self.sizes[0]
        is_among_last = at_first_site & (position >= self.sizes[0] - self.job.min_rows)
        secret = _secret_value(self.random)
        private = np.where(is_target, secret, self.random.normal(size=rows))
        flag = self.random.integers(2, size=rows)
        columns = {
            PRIVATE: private,
            HIGH: np.where(is_target, self.random.uniform(*_HIGH_VALUE), private),
            KNOWN: np.where(at_first_site, position, -position),
            RARE: is_target,
            FLAG: np.where(is_target, 1, flag),
            NEAR_COPY: np.where(is_target, 0, flag),
            ONE_GAP: np.where(is_target, np.nan, self.random.normal(size=rows)),
            ONE_VALUE: np.where(is_target, secret, np.nan),
            ONE_NONZERO: np.where(is_target, secret, 0),
            SHARED: np.where(is_among_last, secret, private),
            APART: np.zeros(rows),
            CLASS: self.random.integers(CLASSES, size=rows),
        }
        return {name: np.asarray(cells, float) for name, cells in columns.items()}

    def _outcomes(self, real_rows: Floats) -> Floats:
        """Say yes where a random mix of the real columns, plus as much noise, is above its mean."""
        baseline = Baseline(real_rows)
        rows, columns = real_rows.shape
        weights = self.random.normal(size=columns) / np.sqrt(columns)
        signal = (real_rows - baseline.mean) / baseline.spread @ weights
        return np.asarray(signal + self.random.normal(size=rows) > 0, float)

    def _by_site(self, names: tuple[str, ...]) -> list[Floats]:
        return np.split(self.rows(names), np.cumsum(self.sizes)[:-1])

    def _has_extreme_cell(self, name: str) -> bool:
        for cells in self._by_site((name,)):
            extremes = Extremes(1, self.job.min_rows)
            extremes.add(cells)
            if extremes.limits(np.count_nonzero(cells, axis=0)):
                return True
        return False


def _secret_value(random: Generator) -> float:
    return float(random.choice([-1, 1]) * random.uniform(*_SECRET_VALUE))
