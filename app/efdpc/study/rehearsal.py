"""`efdpc study`: a study on one machine, with real processes and a real site's policy.

The results are those that an analyst would get across machines, with the sites' labels added.
"""

import json
import os
import shutil
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from efdpc.analyst import JobStatus
from efdpc.consortium.results import read_labels
from efdpc.local.federation import LocalFederation, client_names, local_federation
from efdpc.local.fork_server import ForkServer
from efdpc.local.messages import OUT_FOLDER
from efdpc.local.tables import check_files, figures_with_site_names, with_site_names
from efdpc.local.text_features import check_no_text_features
from efdpc.outcomes import Outcome, write_outcome
from efdpc.results import Clustering, staged
from efdpc.study.following import StudyFollower, StudyListener, StudyOutcome, check_study_output
from efdpc_client.approval.risks import find_risks
from efdpc_client.privacy.ledger import Entry
from efdpc_client.privacy.policy import Policy, read_first_policy
from efdpc_client.tables import stem
from efdpc_common.errors import InputError
from efdpc_common.protocol.figures import SiteFigures
from efdpc_common.protocol.identity import name_some
from efdpc_common.protocol.noise import require_opendp
from efdpc_common.protocol.rounds import JobState
from efdpc_common.rpc.waiting import first_of
from efdpc_common.study.definition import Study, StudyBundle, StudyStep
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.noisy.job import MayBeNoisy


def make_rehearsal_policy(study: Study, site_count: int) -> Policy:
    """Return the policy that `efdpc init` writes, with a budget if a step needs one."""
    policy = Policy.parse(json.dumps(tomllib.loads(read_first_policy())).encode(), "the policy")
    policy = policy.but(min_clients=min(policy.min_clients, site_count))
    return policy.with_any_noise() if any(step.job.is_noisy for step in study.steps) else policy


def list_rehearsal_notes(study: Study, site_names: tuple[str, ...], policy: Policy) -> list[str]:
    """Return what a real site's review would call unusual, and how the rehearsal differs."""
    steps = [(step, step.job.invited(site_names)) for step in study.steps]
    # Only the real server can tell where an attached model came from.
    step_names = [step.name for step in study.steps]
    return [
        *(
            f'A site\'s review will call this unusual: step "{risk.step_name}" {risk.description}.'
            for risk in find_risks(steps, step_names, policy, None)
        ),
        *(
            f'The files do not grow, so step "{step.name}" runs only its first round.'
            for step in study.steps
            if isinstance(step.job, ClusteringJob) and step.job.is_growing
        ),
    ]


async def rehearse_study(
    bundle: StudyBundle,
    tables: Mapping[str, Path],
    policy: Policy,
    out: Path,
    fork_server: ForkServer,
    listener: StudyListener,
    *,
    trainer: str | None = None,
    quiet: bool = False,
) -> tuple[StudyOutcome, InputError | None]:
    """Run a study on `tables`, which has each site's file by the site's name.

    Return its outcome and, if a site's table made it fail, the error with the file and the line.
    """
    files = list(tables.values())
    site_names = dict(zip(client_names(len(tables)), tables, strict=True))
    study = _adapt_study(bundle.study, site_names)
    check_study_output(out, study)
    for step in study.steps:
        check_files(files, out / step.name)
        if isinstance(step.job, MayBeNoisy) and step.job.is_noisy:
            require_opendp()
            check_no_text_features(files, step.job.noisy_query.columns)

    ledgers: dict[str, list[Entry]] = {member: [] for member in site_names}

    def record_event(member: str, event: dict[str, Any]) -> None:
        if event["event"] == "sent":
            ledgers[member].append(Entry.parse(event["entry"].encode(), member))

    shufflers = max(step.job.shufflers or 0 for step in study.steps)
    async with local_federation(
        files,
        shufflers or study.steps[0].job.shufflers_to_start,
        policy,
        record_event,
        trainer=trainer,
        fork_server=fork_server,
        quiet=True,
    ) as federation:
        follower = _RehearsalFollower(federation, study, out, listener, quiet, tables, ledgers)

        async def submit_and_follow() -> StudyOutcome:
            study_id, _ = await federation.analyst.submit_study(replace(bundle, study=study))
            return await follower.follow_study(study_id)

        # A mistake in a table fails its step, so the study is followed to its end.
        outcome = await first_of(submit_and_follow(), federation.raise_on_exit())
        error = federation.first_error
    has_failed = outcome.status.state is JobState.FAILED
    return outcome, error if has_failed and isinstance(error, InputError) else None


def _adapt_study(study: Study, site_names: Mapping[str, str]) -> Study:
    """Return the study with member names as its `clients`, and with no job that grows."""
    member_names = {site: member for member, site in site_names.items()}
    steps = []
    for step in study.steps:
        job = step.job
        if unknown := set(job.clients) - member_names.keys():
            raise InputError(
                "unknown_clients",
                t'step "{step.name}": clients lists {name_some(unknown)}, but the files are those '
                t"of {name_some(member_names)}. Name each file after its site.",
            )
        job = job.but(clients=tuple(member_names[site] for site in job.clients))
        if isinstance(job, ClusteringJob):
            job = job.but(rounds=1)
        steps.append(step.but(job_text=job.as_json()))
    return study.but(steps=tuple(steps), is_single_job=False)


class _RehearsalFollower(StudyFollower):
    IS_REHEARSAL = True

    def __init__(
        self,
        federation: LocalFederation,
        study: Study,
        out: Path,
        listener: StudyListener,
        quiet: bool,
        tables: Mapping[str, Path],
        ledgers: Mapping[str, list[Entry]],
    ) -> None:
        """`ledgers` has each client's submissions so far, by its member name."""
        super().__init__(federation.analyst, study, out, listener, quiet=quiet)
        self._homes_directory = federation.folder
        self._tables = tables
        self._ledgers = ledgers
        self._site_names = dict(zip(ledgers, tables, strict=True))

    def translate_status(self, status: JobStatus) -> JobStatus:
        names = self._site_names
        return replace(
            status,
            reason=with_site_names(status.reason, names),
            waiting_for=tuple(names.get(member, member) for member in status.waiting_for),
            problems={names[member]: text for member, text in status.problems.items()},
            client_codes={names[member]: code for member, code in status.client_codes.items()},
        )

    def write_step(self, step: StudyStep, outcome: Outcome, out: Path) -> tuple[Outcome, Path]:
        figures = figures_with_site_names(outcome.figures, self._site_names)
        outcome = replace(outcome, figures=figures)
        if not isinstance(outcome, Clustering):
            return outcome, write_outcome(outcome, out)
        with staged(out) as stage:
            (stage / "labels").mkdir()
            sites = []
            for member, site in self._site_names.items():
                results = self._homes_directory / member / OUT_FOLDER / step.name
                labels_file = results / "labels" / f"{stem(self._tables[site])}.csv"
                if labels_file.exists():  # The step may not have invited this site.
                    shutil.copyfile(labels_file, stage / "labels" / f"{site}.csv")
                    is_exact = outcome.pool.noise is None
                    sites.append(self._count_site(member, step, labels_file, out, is_exact))
            outcome = replace(outcome, figures=figures.but(sites=tuple(sites)))
            outcome.write(stage)
        return outcome, out

    def _count_site(
        self, member: str, step: StudyStep, labels_file: Path, out: Path, is_exact: bool
    ) -> SiteFigures:
        """Return a site's own figures. A differentially private result gets no exact count."""
        clustering_step = step
        while clustering_step.source:
            clustering_step = self._study.steps[self._study.get_step_index(clustering_step.source)]
        entries = [one for one in self._ledgers[member] if one.name == clustering_step.name]
        site = self._site_names[member]
        figures = SiteFigures(
            name=site,
            rows=0,
            peaks=0,
            withheld=0,
            incomplete=0,
            far=0,
            bytes=sum(entry.bytes for entry in entries),
            labels=f"{site}.csv",
            source=os.path.relpath(self._tables[site].resolve(), out.resolve()),
            id=getattr(step.job, "id", None),
        )
        if not is_exact:
            return figures
        if entries:
            sent = entries[-1]
            figures = figures.but(
                peaks=sent.peaks, withheld=sent.withheld, incomplete=sent.incomplete
            )
        labels = read_labels(labels_file)
        sizes = Counter(cluster for cluster in labels["cluster"] if cluster not in (None, -1))
        far_count = sum(map(bool, labels["far"]))
        return figures.but(
            rows=len(labels["far"]), far=far_count, sizes=dict(sorted(sizes.items()))
        )
