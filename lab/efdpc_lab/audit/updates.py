"""Question 6: can the server recover a row from FedAvg's updates?

From zero weights, a softmax model's gradient for a class is the sum of that class's rows, less a
part that all classes share. A class that no row has shows that part. So the server can read each
class's mean: over one site in plain mode, and over the whole cohort from a private sum.

`MadeUpClasses` gives some target rows a class that no other row at their site has. `train` records
real jobs that learn those classes, and `experiments` reads the targets back from the updates. Those
jobs run at sites that allow everything, so each case says whether the audited policy declines it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from efdpc_client.privacy.policy import Policy
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.jobs import Constants
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.trained import unflatten
from efdpc_lab.audit.attacks import attempts, training
from efdpc_lab.audit.attacks.planted_sites import PlantedSites
from efdpc_lab.audit.baseline import Baseline
from efdpc_lab.audit.findings import Case, Control, Experiment, Measure
from efdpc_lab.audit.recordings import Recording, RecordingFederation
from efdpc_lab.audit.site_policy import COMPARING, without_task
from efdpc_lab.audit.subject import AuditInput
from efdpc_lab.audit.transcripts import Weakness
from efdpc_lab.audit.verdicts.outcomes import SHOWN

#: The name of the column of made-up classes in the sites' files.
TARGET = "class"
# No row has the first class, and most rows have the second. The targets' classes follow.
_EMPTY_CLASS = 0
_COMMON_CLASS = 1
_FIRST_TARGET_CLASS = 2

#: Up to this many rows at other sites have the class of a shared target. The more there are, the
#: better a private sum hides the target.
_CLASSMATES = 20
#: There are at most this many targets of each kind. Each adds a class, and so enlarges the model.
_MOST_TARGETS = 100
#: The control is caught above this score. One full-batch step gives the row exactly.
_CONTROL_RECOVERED = 0.99
#: This selects the question's own random numbers in `AuditInput.random`.
_STREAM = 6

#: The update that the server received in each round, by the name of the job. In plain mode it is
#: the first site's update, and otherwise it is the cohort's total.
UpdatesByJob = Mapping[str, Sequence[Floats]]


@dataclass(frozen=True)
class MadeUpClasses:
    """Classes for the rows, such that each target is the only row of its class at site 0."""

    #: The class of each row.
    of_row: Ints
    #: The indices of the targets whose class the other sites have too.
    shared: Ints
    #: The indices of the targets whose class no other row has.
    unique: Ints

    @classmethod
    def assign(cls, subject: AuditInput, repeats: int) -> MadeUpClasses:
        """Choose a target of each kind for each repeat, as far as there are rows for them."""
        random = subject.random(_STREAM)
        first_site = random.permutation(np.flatnonzero(subject.site == 0))
        other_sites = random.permutation(np.flatnonzero(subject.site != 0))
        # A third of the first site stays in the common class, and the other sites should have
        # four classmates or more for each shared target.
        count = min(repeats, len(first_site) // 3, max(len(other_sites) // 4, 1), _MOST_TARGETS)

        of_row = np.full(len(subject.rows), _COMMON_CLASS)
        targets = first_site[: 2 * count]
        of_row[targets] = _FIRST_TARGET_CLASS + np.arange(2 * count)
        classmates = other_sites[: _CLASSMATES * count]
        of_row[classmates] = _FIRST_TARGET_CLASS + np.arange(len(classmates)) % count
        return cls(of_row, shared=targets[:count], unique=targets[count:])

    @property
    def count(self) -> int:
        """How many classes there are, including the empty one."""
        return int(self.of_row.max()) + 1


async def train(
    federation: RecordingFederation, subject: AuditInput, classes: MadeUpClasses, clients: list[str]
) -> UpdatesByJob:
    """Record the training jobs whose updates `experiments` attacks."""

    async def record(job: FedAvgJob, weakness: Weakness = Weakness.NONE) -> list[Floats]:
        return _updates_received(job, await federation.record(job, weakness))

    usual = _training_job(subject, classes)
    one_step = usual.but(local_steps=1, batch_size=len(subject.rows))
    two_rounds = one_step.but(rounds=2)
    tolerant = two_rounds.but(min_clients=len(clients) - 1)
    return {
        "plain, usual": await record(usual.but(mode="plain")),
        "plain": await record(one_step.but(mode="plain")),
        "private, usual": await record(usual),
        "private": await record(one_step),
        "without the first site": await record(one_step.but(clients=tuple(clients[1:]))),
        "dropout": await record(two_rounds, Weakness.DROPOUT),
        "dropout, tolerated": await record(tolerant, Weakness.DROPOUT),
    }


def _training_job(subject: AuditInput, classes: MadeUpClasses) -> FedAvgJob:
    """Make a job of one round. Its scaling is given as constants, so it has no scaling round."""
    baseline = Baseline(subject.rows)
    features = subject.job.features
    return FedAvgJob.checked(
        task="fedavg",
        name="training",
        model="softmax",
        features=features,
        target=TARGET,
        classes=tuple(str(number) for number in range(classes.count)),
        constants={
            name: Constants(centre=centre, spread=spread)
            for name, centre, spread in zip(features, baseline.mean, baseline.spread, strict=True)
        },
        rounds=1,
        deadline=subject.job.deadline,
    )


def _updates_received(job: FedAvgJob, recording: Recording) -> list[Floats]:
    updates = []
    for sight, round in zip(recording.server.saw("delivered"), recording.rounds, strict=True):
        if round.index <= job.rounds:  # One more round follows, which only scores the model.
            updates.append(job.update_query.decode(sight.data[0], len(round.clients)).update)
    return updates


def experiments(
    subject: AuditInput,
    classes: MadeUpClasses,
    updates: UpdatesByJob,
    planted: Sequence[PlantedSites],
) -> dict[str, Experiment]:
    designed = attempts.experiment(
        "A job that is designed to read rows",
        "The sites have the audited policy. The analyst asks for one step on a batch of one row "
        "from each site. A class that only one of those rows has then gives that row.",
        [training.BATCHES_OF_ONE_ROW],
        planted,
    )
    return {"updates": _recorded_experiment(subject, classes, updates), "designed": designed}


def _recorded_experiment(
    subject: AuditInput, classes: MadeUpClasses, updates: UpdatesByJob
) -> Experiment:
    """Try to read the targets from each job's updates, and from differences between updates."""
    first = {name: rounds[0] for name, rounds in updates.items()}
    policy, sites = subject.policy, len(subject.names)

    def case(name: str, update: Floats, targets: Ints = classes.shared) -> Case:
        scores = _recover_targets(subject, classes, update, targets)
        return Case.of(name, [{"recovered": score} for score in scores])

    plain = case("plain mode, one full-batch step", first["plain"])
    plain_usual = case("plain mode, usual training", first["plain, usual"])
    private = case("private sum, one full-batch step", first["private"])
    private_usual = case("private sum, usual training", first["private, usual"])
    unique = case("private sum, the only row of its class", first["private"], classes.unique)
    two_jobs = case(
        "two jobs, with and without the site", first["private"] - first["without the first site"]
    )
    stopped = case("the site drops out, and the job stops", _first_less_second(updates["dropout"]))
    went_on = case(
        "the site drops out, and a lower min_clients lets the job go on",
        _first_less_second(updates["dropout, tolerated"]),
    )

    all_sites = f"min_clients = {max(sites, policy.min_clients)}"
    needs_all_sites = policy.min_clients >= sites
    if policy.release_again and needs_all_sites:
        two_jobs = two_jobs.but(stopped_by=all_sites, declined=True)
    else:
        two_jobs = two_jobs.but(stopped_by=COMPARING, declined=not policy.release_again)
    cases = [
        plain_usual.but(stopped_by="plain = false", declined=not policy.plain),
        private,
        private_usual,
        unique.but(precaution="Merge rare classes before training."),
        two_jobs,
        stopped,
        went_on.but(stopped_by=all_sites, declined=needs_all_sites),
    ]
    return Experiment(
        title="Recovering a row from the first update",
        method="A softmax model learns made-up classes. Each target is the only row of its class "
        f"at its site, and up to {_CLASSMATES} rows elsewhere share that class. The server divides "
        "the class's coefficients by its intercept. 100% is the row itself, and 0% is no closer "
        "than the mean of all rows. The intervals are over targets. These sites allow every job, "
        "so the table also shows what the audited policy prevents.",
        source="processes",
        measures={"recovered": Measure(heading="Row recovered")},
        cases=tuple(_under_the_tasks(policy, one) for one in cases),
        controls=(Control(case=plain, caught=plain["recovered"] > _CONTROL_RECOVERED),),
    )


def _under_the_tasks(policy: Policy, case: Case) -> Case:
    """Leaving out training stops every case. It is named if it is in force, or nothing else is."""
    allows_training = "fedavg" in policy.tasks
    if allows_training and (case.stopped_by or case["recovered"] <= SHOWN):
        return case
    setting, _ = without_task(policy, "fedavg")
    return case.but(task="fedavg", stopped_by=setting, declined=not allows_training)


def _first_less_second(totals: Sequence[Floats]) -> Floats:
    """Subtract two rounds' totals, which leaves roughly the update of a site that dropped out."""
    if len(totals) == 1:  # The job stopped, so there is nothing to read.
        return np.zeros_like(totals[0])
    return totals[0] - totals[1]


def _recover_targets(
    subject: AuditInput, classes: MadeUpClasses, update: Floats, targets: Ints
) -> list[float]:
    """Guess that each target is the mean of its class in the update, and score each guess."""
    features = subject.rows.shape[1]
    coefficients, intercepts = unflatten(update, ((features, classes.count), (classes.count,)))
    # Taking away the empty class leaves each class's sum and count, times one common factor.
    sums = coefficients.T - coefficients[:, _EMPTY_CLASS]
    counts = intercepts - intercepts[_EMPTY_CLASS]

    baseline = Baseline(subject.rows)
    scores = []
    for row, row_class in zip(subject.rows[targets], classes.of_row[targets], strict=True):
        guess = None
        if counts[row_class]:
            scaled_mean = sums[row_class] / counts[row_class]
            guess = scaled_mean * baseline.spread + baseline.mean
        scores.append(baseline.recovered(guess, row))
    return scores
