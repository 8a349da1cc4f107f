"""What a site's own model must offer to be trained. These names are public."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from math import ceil
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from efdpc_client.rows.executor import Progress
from efdpc_common.errors import Refusal
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.strategies import Start, strategy_of
from efdpc_common.tasks.training.trained import unflatten

Arrays = Sequence[NDArray[Any]]
#: The local steps in a round, unless the job sets steps or epochs. More mean fewer rounds to the
#: same loss, and more drift between sites.
DEFAULT_STEPS = 20
#: A message lists this many of a model's shapes.
_SHAPES_LISTED = 9


@dataclass(frozen=True)
class Evaluation:
    """A model's score on a site's rows."""

    rows: int
    #: The mean loss over those rows.
    loss: float
    accuracy: float | None = None


@dataclass
class LessonLog:
    """What a lesson notes of the trainer's work, for the client."""

    steps: int = 0
    #: The weights after each step, if they are wanted.
    path: list[Floats] | None = None


class Lesson:
    """One round's local training, as the job sets it. Trainers receive one; they never make one."""

    def __init__(
        self, job: FedAvgJob, start: Start, number: int, progress: Progress, log: LessonLog
    ) -> None:
        self.learning_rate: float = job.step_size
        #: The number of the round, from 1.
        self.round: int = number
        self._job = job
        self._start = start
        self._progress = progress
        self._log = log
        self._strategy = strategy_of(job)

    def batches(self, rows: int) -> Iterator[Ints]:
        """Yield the row numbers of each mini-batch, for the job's local steps or epochs."""
        job = self._job
        random = np.random.default_rng([job.seed, self.round])
        per_epoch = ceil(rows / job.batch_size)
        steps = job.local_steps or (job.local_epochs or 0) * per_epoch or DEFAULT_STEPS
        # The batches are even: a last one of two rows would make a far noisier step than the rest.
        epochs = (np.array_split(random.permutation(rows), per_epoch) for _ in count())
        for step, batch in enumerate(islice(chain.from_iterable(epochs), steps)):
            self._progress(step / steps)
            yield batch

    def step(self, weights: Arrays, gradients: Arrays) -> list[Floats]:
        """Return the weights after a step of gradient descent, corrected as the algorithm says."""
        corrected = self.correct(weights, gradients)
        stepped = [w - self.learning_rate * g for w, g in zip(weights, corrected, strict=True)]
        if self._log.path is not None:
            self._log.path.append(flatten(stepped, self._job.array_shapes, "weights"))
        return stepped

    def correct(self, weights: Arrays, gradients: Arrays) -> list[Floats]:
        """Return the gradients with FedProx's or SCAFFOLD's term.

        If you use an optimiser of your own, call this once in each step, in place of `step`.
        """
        self._log.steps += 1
        shapes = self._job.array_shapes
        flat = flatten(gradients, shapes, "gradients")
        if self._strategy.corrects:
            flat += self._strategy.correction(self._start, flatten(weights, shapes, "weights"))
        return unflatten(flat, shapes)


class Trainer(Protocol):
    """A model and a site's rows. Weights are a list of NumPy arrays, with the job's `shapes`."""

    def initial(self, seed: int) -> Arrays:
        """Return the first weights. They should depend on `seed` alone, so that sites agree."""

    def evaluate(self, weights: list[Floats]) -> Evaluation:
        """Score the weights. This is called before each round's training, and at the end."""

    def fit(self, weights: list[Floats], lesson: Lesson) -> Arrays:
        """Train from `weights`, which are yours to change, and return the result."""


def flatten(arrays: Arrays, shapes: Sequence[Sequence[int]], what: str) -> Floats:
    """Join a trainer's arrays into a new vector. Broadcasting would hide a wrong shape."""
    found = [list(np.shape(array)) for array in arrays]
    wanted = [list(shape) for shape in shapes]
    if found != wanted:
        contrast = f"{found[:_SHAPES_LISTED]}, not {wanted[:_SHAPES_LISTED]}"
        problem = f"its trainer gave {what} of the wrong shape: {contrast}"
        raise Refusal(Reason.TRAINER_FAILED, problem)
    return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)
