"""One round at one site: score the global model, train from it, and say what changed."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from efdpc_client.queries.request import JobMemory
from efdpc_client.rows.executor import Progress
from efdpc_client.training.trainer import Evaluation, Lesson, LessonLog, Trainer, flatten
from efdpc_common.errors import Refusal
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import TrainingState
from efdpc_common.tasks.training.strategies import Start, strategy_of
from efdpc_common.tasks.training.trained import unflatten
from efdpc_common.tasks.training.updates import Sums


def local_round(
    job: FedAvgJob, trainer: Trainer, state: TrainingState, memory: JobMemory, progress: Progress
) -> tuple[Sums, JobMemory]:
    """Return the site's part of the round, and the memory that goes with it."""
    shapes = job.array_shapes
    weights = state.weights
    if job.kind.starts_at_sites and state.trained == 0:
        # The server starts from zero, so this round's update carries the first weights to it.
        weights = flatten(trainer.initial(job.seed), shapes, "first weights")
    sums = _score(job, trainer, weights)
    if state.trained == job.rounds:
        return sums, memory

    strategy = strategy_of(job)
    zeros = np.zeros(job.update_query.controls)
    start = Start(
        weights=weights,
        control=zeros if state.control is None else state.control,
        own_control=zeros if memory.control is None else memory.control,
    )
    log = LessonLog(path=[] if job.update_query.path_length else None)
    lesson = Lesson(job, start, state.trained + 1, progress, log)
    end = flatten(trainer.fit(unflatten(weights.copy(), shapes), lesson), shapes, "weights")
    if strategy.corrects and not log.steps:
        problem = f"{job.algorithm} needs its trainer to call lesson.step or lesson.correct"
        raise Refusal(Reason.TRAINER_FAILED, problem)

    control = strategy.next_control(start, end, log.steps * job.step_size)
    update = np.subtract(end, state.weights, out=end)  # In place, as it is as large as the model.
    update *= sums.weight
    sums = replace(
        sums,
        joined=sums.weight - memory.weight,
        update=update,
        control=sums.weight * control - memory.weight * start.own_control,
        path=np.ravel(log.path or []),
    )
    return sums, memory.but(control=control if strategy.has_control else None, weight=sums.weight)


def _score(job: FedAvgJob, trainer: Trainer, weights: Floats) -> Sums:
    """Return the sums of a round with no update."""
    evaluation = trainer.evaluate(unflatten(weights.copy(), job.array_shapes))
    _check(evaluation)
    rows = int(evaluation.rows)
    graded = 0 if evaluation.accuracy is None else rows
    return Sums(
        weight=rows if job.weighting == "samples" else 1,
        rows=rows,
        joined=0,
        graded=graded,
        loss=rows * float(evaluation.loss),
        accuracy=graded * float(evaluation.accuracy or 0.0),
    )


def _check(evaluation: Evaluation) -> None:
    """A site's own trainer may return anything."""
    if not isinstance(evaluation, Evaluation):
        problem = "its trainer's evaluate must return an efdpc.Evaluation"
    elif not isinstance(evaluation.rows, Integral):
        problem = "its trainer's count of rows is not a whole number"
    elif evaluation.rows < 0:
        problem = "its trainer gave a negative count of rows"
    elif evaluation.rows == 0:
        # Such a site would count towards min_clients, yet hide nobody.
        raise Refusal(Reason.TOO_FEW_ROWS, "its count of rows is zero")
    elif evaluation.accuracy is not None and not 0 <= evaluation.accuracy <= 1:
        problem = "its trainer's accuracy is not between 0 and 1"
    else:
        return
    raise Refusal(Reason.TRAINER_FAILED, problem)
