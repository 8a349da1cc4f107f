"""Scoring a guess at a secret row against the best guess that needs no release."""

import numpy as np

from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats

#: A secret that lies closer to the mean than this, in standard deviations, is no secret.
_NO_DISTANCE = 1e-9


class Baseline:
    """Without any release, the best guess at a row is the mean of all rows."""

    def __init__(self, rows: Floats) -> None:
        self.mean = rows.mean(axis=0)
        sd = rows.std(axis=0)
        self.spread = np.where(sd > 0, sd, 1)

    def out(self, row: Floats, distance: Floats | float) -> Floats:
        """Return the row moved by so many standard deviations, or as far as a cell may lie."""
        return np.clip(row + distance * self.spread, -MAX_MAGNITUDE, MAX_MAGNITUDE)

    def recovered(self, guess: Floats | None, secret: Floats) -> float:
        """Return 1 for the secret itself, and 0 for no guess or one no closer than the mean."""
        if guess is None:
            return 0.0
        error = np.linalg.norm((guess - secret) / self.spread)
        error_of_the_mean = np.linalg.norm((self.mean - secret) / self.spread)
        if error_of_the_mean <= _NO_DISTANCE:
            return 0.0
        return max(0.0, 1 - float(error / error_of_the_mean))
