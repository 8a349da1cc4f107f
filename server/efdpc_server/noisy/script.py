"""Scripts: a noisy job's rounds, written as one function that reads from top to bottom.

    def script(job, noise):
        (counts,) = yield Ask(0.1, Question(name="counting", parts=(Counts(),)))
        ...
        return Step(results)

A plan keeps no state between rounds. So it stores the totals, and runs the script again from its
start after every round. A script must therefore ask the same whenever it is given the same totals.
"""

from collections.abc import Generator
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import NoisyForm
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.noisy.question import Question
from efdpc_common.tasks.noisy.record import SDS_IN_A_MARGIN, NoiseRecord


class Noisy(NamedTuple):
    """The total of one part, in the units of its vectors, or in rows."""

    value: Floats
    #: The standard deviation of the noise in each of its numbers.
    sd: float

    @property
    def margin(self) -> float:
        return SDS_IN_A_MARGIN * self.sd

    def as_counts(self) -> Ints:
        """Return the nearest whole numbers, and 0 for any that noise has made negative."""
        return np.rint(np.maximum(self.value, 0)).astype(np.int64)


class TooFewRows(InputError):
    """The noise hides everything, so that a result would only mislead."""

    def __init__(self, to_do: str) -> None:
        super().__init__(
            "too_few_rows_for_epsilon",
            t"There are too few rows to {to_do} at this epsilon: the noise hides them.\n"
            t"Raise epsilon, or add rows or sites.",
        )


class Ask(NamedTuple):
    #: The share of the job's whole cost that the round spends.
    share: float
    question: Question
    #: With this, the earlier totals are dropped. The script then starts with it as
    #: `Noise.checkpoint`, and must first ask this very question.
    checkpoint: bytes = b""


#: Some rounds, which end by returning a T. Each `Ask` is answered with the totals of its parts.
type Rounds[T] = Generator[Ask, list[Noisy], T]


@dataclass
class Noise:
    """What a script may know of the job's budget."""

    #: The job's whole cost, as a rho.
    cost: float
    #: How many doses each total gets. A script's first question must not depend on it.
    doses: int
    #: How many sites answer. It is 0 before the first round.
    sites: int = 0
    #: The share of the cost that has not been spent.
    left: float = 1.0
    #: What the script last stored with an `Ask`, if anything.
    checkpoint: bytes = b""

    def sd(self, share: float) -> float:
        """Return the noise in a total that costs this share, if one row moves it by at most 1."""
        return sqrt(self.doses / (2 * self.cost * share))

    def record(self, job: Job, rows: Noisy, *, too_few_rows: bool) -> NoiseRecord:
        """Return what a result says of its noise. `rows` is a count of all of them, or by group."""
        assert job.budget
        return NoiseRecord(
            epsilon=job.budget[0],
            delta=job.budget[1],
            doses=self.doses,
            rows=max(float(rows.value.sum()), 0),
            rows_margin=rows.margin * sqrt(rows.value.size),
            too_few_rows=too_few_rows,
        )


def read_total(question: Question, form: NoisyForm, doses: int, words: Ints) -> list[Noisy]:
    """Cut a round's total into its parts."""
    parts = zip(question.in_natural_units(words), question.units, strict=True)
    return [Noisy(value, form.sigma * sqrt(doses) / unit) for value, unit in parts]
