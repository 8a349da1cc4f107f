"""From a training round's total to the next model: check it, score it, and take the step."""

from itertools import pairwise

import numpy as np

from efdpc_common.errors import Failure
from efdpc_common.protocol.sums import largest_size
from efdpc_common.reasons import Reason
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings, Score, TrainingState
from efdpc_common.tasks.training.trained import Trained
from efdpc_common.tasks.training.updates import Sums, UpdateQuery, add_sums
from efdpc_server.plans.plan import Delivery

#: The mean update is right to this fraction of `max_update`, or the round fails. With the default
#: `max_update` that is 1e-7.
_PRECISION = 1e-10
#: Rounding can carry an honest total a little past `max_update`.
_ROOM_FOR_ROUNDING = 1.001
#: Training has diverged if the loss rose faster and faster for this many rounds, and by more than
#: so many times its first value. Lower numbers would stop jobs that were going to recover.
_RISING_ROUNDS = 3
_RUNAWAY_GROWTH = 100
#: The final model has no time to recover, so it has diverged if its loss grew this many times.
_FINAL_GROWTH = 10


def average(
    job: FedAvgJob, state: TrainingState, findings: Findings, delivery: Delivery
) -> tuple[TrainingState, Findings, Failure | None]:
    """Return the state and the findings after a round, and an error if training has diverged.

    A run that diverges keeps its state, and its findings gain the score that shows it.
    """
    query = delivery.query
    assert isinstance(query, UpdateQuery)
    invited = len(delivery.round.clients)
    # A private round has one item, which is the total. A plain round has one for each client.
    parts = [query.decode(item, invited) for item in delivery.items]
    total = add_sums(parts)
    _check_plausible(query, total, parts)
    _check_precision(query, query.rounding_error(invited, len(delivery.cohort), total.weight))

    # If the sites make the first weights, the server has only zeros until their first update.
    has_weights = state.trained > 0 or not job.kind.starts_at_sites
    score = _score(job, state, total, len(delivery.cohort))
    if query.trains and has_weights:
        by_client = dict(zip(delivery.cohort, parts, strict=True)) if query.plain else {}
        score = _with_steps(score, job, total, by_client)
    scores = (*findings.scores, score)
    findings = findings.but(scores=scores)
    if divergence := _divergence(scores, final=not query.trains):
        return state, findings, divergence

    if has_weights and (score.loss <= scores[0].loss or not query.trains):
        findings = findings.but(good=Trained.of(job, state.scaling, state.weights, state.trained))
    if not query.trains:
        return state.but(finished=True), findings, None
    return *_take_step(state, findings, total), None


def _take_step(
    state: TrainingState, findings: Findings, total: Sums
) -> tuple[TrainingState, Findings]:
    """Add the mean update to the weights."""
    weights = np.divide(total.update, total.weight, out=total.update)  # In place, as it is large.
    weights += state.weights
    state = state.but(weights=weights, trained=state.trained + 1)
    if len(total.control):
        # SCAFFOLD needs the mean over all the clients that have trained, not just this cohort.
        control = total.control + (0 if findings.control is None else findings.control)
        findings = findings.but(control=control, joined=findings.joined + total.joined)
        state = state.but(control=control / findings.joined)
    return state, findings


def _check_plausible(query: UpdateQuery, total: Sums, parts: list[Sums]) -> None:
    """Honest clients send none of this, but the server cannot see into a sum."""
    arrays = [total.update, total.control, *(part.path for part in parts)]
    sizes = [largest_size(array) for array in arrays]
    if any(min(part.weight, part.rows, part.graded) < 0 for part in parts):
        problem = "a count of rows is negative"
    elif any(part.weight == 0 or part.rows == 0 for part in parts):
        problem = "the total count of rows is zero"
    elif not np.isfinite(sizes).all():
        problem = "an update is not finite (NaN or infinity)"
    elif sizes[0] > _ROOM_FOR_ROUNDING * query.max_update * total.weight:
        problem = f"the mean update is larger than max_update = {query.max_update:g}"
    else:
        return
    raise Failure(Reason.INVALID_ANSWERS, problem)


def _check_precision(query: UpdateQuery, rounding_error: float) -> None:
    if query.trains and rounding_error > _PRECISION * query.max_update:
        raise Failure(
            Reason.BAD_INPUT,
            f"the private average could be off by {rounding_error:.1g}, because the sites have "
            f"far fewer rows than max_rows = {query.max_rows:,}: lower max_rows",
        )


def _score(job: FedAvgJob, state: TrainingState, total: Sums, cohort_size: int) -> Score:
    return Score(
        trained=state.trained,
        clients=cohort_size,
        rows=total.rows,
        loss=total.loss / total.rows,
        accuracy=total.accuracy / total.graded if total.graded else None,
        weights=state.weights if job.kind.traced_steps(job) else None,
    )


def _with_steps(score: Score, job: FedAvgJob, total: Sums, by_client: dict[str, Sums]) -> Score:
    """Add how far the model moved and, where the server sees each client's update, its drift."""
    distances = [np.linalg.norm(part.update) / part.weight for part in by_client.values()]
    paths = {
        client: part.path.reshape(-1, job.size)
        for client, part in by_client.items()
        if len(part.path)
    }
    step = float(np.linalg.norm(total.update)) / total.weight
    return score.but(step=step, drift=float(np.mean(distances)) if distances else None, paths=paths)


def _divergence(scores: tuple[Score, ...], *, final: bool) -> Failure | None:
    """Cohorts differ and drift leaves a bias, so a loss somewhat above the first is no sign."""
    first, latest = scores[0], scores[-1]
    growth = (latest.loss - first.loss) / abs(first.loss) if first.loss else 0

    # A loss that rises towards a limit does so by less each round, and a diverging one by more.
    recent = scores[-_RISING_ROUNDS - 1 :]
    rises = [later.loss - earlier.loss for earlier, later in pairwise(recent)]
    speeds_up = len(rises) == _RISING_ROUNDS and all(a < b for a, b in pairwise([0, *rises]))
    runs_away = speeds_up and growth > _RUNAWAY_GROWTH
    ends_badly = final and growth > _FINAL_GROWTH and latest.rows == first.rows
    if not (runs_away or ends_badly):
        return None
    change = f"the loss went from {first.loss:.3g} to {latest.loss:.3g} in {latest.trained} rounds"
    return Failure(Reason.DIVERGED, f"training diverged: {change}. Lower learning_rate.")
