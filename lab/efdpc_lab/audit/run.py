"""The three steps of `efdpc audit`.

`record` runs jobs on real processes, for the questions that attack the protocol. `examine` answers
all six questions, and `write_audit` saves the result.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from efdpc.local.federation import client_names
from efdpc.results import staged
from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import Route
from efdpc_lab.audit import content, differences, exposure, linking, randomness, remedies, updates
from efdpc_lab.audit.attacks.attempts import planted_for_each_repeat
from efdpc_lab.audit.findings import Audit
from efdpc_lab.audit.recordings import RecordingFederation, recording_federation
from efdpc_lab.audit.report import write_report
from efdpc_lab.audit.subject import CONTROL_REPEATS, AuditInput, by_site, write_table
from efdpc_lab.audit.transcripts import Weakness
from efdpc_lab.audit.trials import Trials
from efdpc_lab.audit.verdicts.conclusions import advise, judge
from efdpc_lab.audit.verdicts.outcomes import Setup

#: Every coalition is tried, and each further shuffler doubles their number.
MAX_SHUFFLERS = 6
#: A control's flaw should show in nearly every share, so a few small jobs are enough, and more
#: would only take longer.
_CONTROL_PEAKS = 16
#: The controls of question 1, by their names in the report.
_LINKING_CONTROLS = {
    "the server alone, if shufflers keep the order": Weakness.UNMIXED,
    "the server alone, if shufflers forward by arrival": Weakness.BY_ARRIVAL,
}
_REPORTED_SETTINGS = ("clusters", "peaks", "min_rows", "labels", "scale", "route", "seed")


@dataclass
class Evidence:
    """What the questions need from the recordings, which are too large to keep whole."""

    #: For question 6, the classes that the training jobs learn.
    classes: updates.MadeUpClasses
    #: For question 1, one observation of each job, by route.
    observations: dict[Route, list[linking.Observation]] = field(default_factory=dict)
    #: For question 1, the attack's scores in each repeat of a control, by the control's name.
    linking_controls: dict[str, list[linking.Scores]] = field(default_factory=dict)
    #: For question 3, the shares of each job.
    shares: list[randomness.Shares] = field(default_factory=list)
    #: For question 3, the shares of each job in which the clients reused their seeds.
    control_shares: list[randomness.Shares] = field(default_factory=list)
    #: For question 6, the updates that the server received.
    training: updates.UpdatesByJob = field(default_factory=dict)


async def record(subject: AuditInput, repeats: int, begin: Callable[[str], None]) -> Evidence:
    """Run the audit's jobs on a local federation. `begin` is told the name of each phase.

    The tables, keys and transcripts are written only to temporary folders, which this removes.
    """
    job = subject.job
    shufflers = job.shufflers_to_start
    if shufflers > MAX_SHUFFLERS:
        raise InputError(
            "too_many_shufflers",
            t"The audit tries every coalition, so it takes at most {MAX_SHUFFLERS} shufflers. "
            t"Lower --shufflers.",
        )
    clients = client_names(len(subject.names))
    job.check_clients(tuple(clients))
    evidence = Evidence(updates.MadeUpClasses.assign(subject, repeats))
    begin("start")
    with TemporaryDirectory(prefix="efdpc-") as folder:
        tables = _write_tables(Path(folder), subject, evidence.classes, clients)
        async with recording_federation(tables, shufflers) as federation:
            await _record_routes(federation, subject, repeats, evidence, begin)
            begin("controls")
            await _record_controls(federation, subject, evidence)
            begin("training")
            evidence.training = await updates.train(federation, subject, evidence.classes, clients)
    return evidence


def _write_tables(
    folder: Path, subject: AuditInput, classes: updates.MadeUpClasses, clients: Sequence[str]
) -> dict[str, Path]:
    """Write each site's rows with their made-up classes, and return the files by site name."""
    header = (*subject.job.features, updates.TARGET)
    sites = by_site(np.column_stack([subject.rows, classes.of_row]), subject.site)
    return {
        name: write_table(folder / f"{client}.csv", rows, header)
        for name, client, rows in zip(subject.names, clients, sites, strict=True)
    }


def _without_clusters(subject: AuditInput) -> AuditInput:
    """Ask for the simplest model, for a job of which only the messages are of interest."""
    return subject.but(preset=None, clusters=1, labels="peaks")


async def _record_routes(
    federation: RecordingFederation,
    subject: AuditInput,
    repeats: int,
    evidence: Evidence,
    begin: Callable[[str], None],
) -> None:
    """Record the user's job on its own route, and a simpler job on the other route."""
    other_route: Route = "direct" if subject.job.route == "ring" else "ring"
    # The other job always has a scaling round, so that question 3 has shares of sums to test.
    other_job = _without_clusters(subject).job.but(route=other_route, scale="standard")
    for job in (subject.job, other_job):
        begin(f"{job.route} route")
        for _ in range(repeats):
            recording = await federation.record(job)
            observation = await asyncio.to_thread(linking.observe, recording)
            evidence.observations.setdefault(job.route, []).append(observation)
            evidence.shares.append(randomness.shares_seen(recording))


async def _record_controls(
    federation: RecordingFederation, subject: AuditInput, evidence: Evidence
) -> None:
    """Record small jobs in which the members act out the flaws of questions 1 and 3."""
    job = _without_clusters(subject).job.but(route="ring", peaks=_CONTROL_PEAKS, scale="none")
    for _ in range(CONTROL_REPEATS):
        for name, weakness in _LINKING_CONTROLS.items():
            scores = linking.attack(await federation.record(job, weakness))
            evidence.linking_controls.setdefault(name, []).append(scores)
        recording = await federation.record(job, Weakness.ONE_SEED)
        evidence.control_shares.append(randomness.shares_seen(recording))


def examine(
    subject: AuditInput, evidence: Evidence, repeats: int, begin: Callable[[str], None]
) -> Audit:
    """Answer the six questions, and say what helps. `begin` is told the name of each phase."""
    job, sites = subject.job, len(subject.names)
    found = {}
    # The matrices are small, so more threads would only wait for each other.
    with threadpool_limits(1):
        begin("content")
        trials = Trials(subject, repeats)
        found["linking"] = linking.experiments(
            evidence.observations, evidence.linking_controls, job.route, sites
        )
        found["content"] = content.experiments(subject, trials.groups, repeats)
        found["shares"] = randomness.experiments(evidence.shares, evidence.control_shares)
        begin("rows")
        found["rows"] = exposure.experiments(subject, trials, repeats)
        begin("differences")
        taking_part = differences.sites_needed(subject)
        with planted_for_each_repeat(subject, repeats, taking_part) as planted:
            found["differences"] = differences.experiments(subject, planted)
            found["updates"] = updates.experiments(
                subject, evidence.classes, evidence.training, planted
            )
        begin("remedies")
        tried = remedies.experiments(subject, trials, found["rows"]["worst"], repeats)

    setup = Setup(job.route, sites, job.shufflers_to_start, job.min_rows)
    answers = judge(found, setup)
    settings = {name: getattr(job, name) for name in _REPORTED_SETTINGS}
    settings["shufflers"] = job.shufflers_to_start
    rows_per_site = np.bincount(subject.site).tolist()
    return Audit(
        sites=dict(zip(subject.names, rows_per_site, strict=True)),
        features=subject.rows.shape[1],
        settings=settings,
        repeats=repeats,
        notes=subject.notes,
        answers=answers,
        linking=linking.links(found["linking"], evidence.observations),
        feature_names=tuple(subject.feature_columns),
        policy=subject.policy,
        remedies=tried,
        advice=advise(answers, tried, setup),
    )


def write_audit(audit: Audit, out: Path) -> None:
    """Write `audit.json` and `report.html` into the folder `out`."""
    with staged(out) as stage:
        audit.save(stage / "audit.json", indent=1)
        write_report(stage / "report.html", audit)
