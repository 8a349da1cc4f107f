"""Showing a site what would leave it, and what has."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

from efdpc.cli.text import count, in_units, say, say_table
from efdpc_client.migrations.journal import migrate_journal
from efdpc_client.privacy.budget import Charges, describe_budget
from efdpc_client.privacy.ledger import Decision, Disclosure, Entry, read_disclosure, read_ledger
from efdpc_client.privacy.policy import Policy
from efdpc_client.rounds.forgotten import ForgottenRounds
from efdpc_client.rounds.outbox import is_running
from efdpc_client.site import Abstention, Site
from efdpc_common.errors import InputError, Refusal
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.membership import JOURNAL_FOLDER, Membership, load_keys
from efdpc_common.storage.arrays import Floats
from efdpc_common.storage.journal import Journal
from efdpc_common.storage.store import MemoryStore, Store
from efdpc_common.study.definition import StudyStep
from efdpc_common.study.files import load_study
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.description.job import DescribingJob

# These load the server's plans and the reports, which a client never needs.
lazy from efdpc.cli.scores import is_of_scoring, say_why_scores_will_differ, show_scoring
lazy from efdpc.preview import Preview, StudyPreviewer

#: So many numbers fit a line of a wide terminal. `--json` prints the rest.
_COLUMNS_SHOWN = 12
#: And so many counts with their labels.
_COUNTS_SHOWN = 4
#: A float64 holds every whole number under this, so those are shown in full.
_LARGEST_SHOWN_WHOLE = 1e15


def show_preview(me: Membership, home: Path, site: Site, job_file: Path, *, as_json: bool) -> None:
    """Print what a job file or a study file would take from the site."""
    bundle = load_study(job_file)
    study = bundle.study
    with closing(Journal(home / JOURNAL_FOLDER, read_only=True)) as journal:
        previewer = StudyPreviewer(bundle, me.name, me.federation, site, journal)
        for step in study.steps:
            is_invited = me.name in step.job.invited(me.federation.clients)
            if not (is_invited or study.is_single_job):
                continue
            try:
                shown = previewer.preview_step(step)
            except Refusal as error:
                cause = error.cause if isinstance(error, Abstention) else None
                subject = job_file if study.is_single_job else f'step "{step.name}"'
                raise cause or InputError(
                    "preview_declined", t"{me.name} would decline {subject}: {error}."
                ) from None
            if as_json:
                print(shown.model_dump_json())
            else:
                print_step_preview(step, shown, with_heading=not study.is_single_job)


def print_step_preview(step: StudyStep, shown: Preview, *, with_heading: bool) -> None:
    job = step.job
    if with_heading:
        say("", f'Step "{step.name}" ({step.task})')
    if step.source and job.queries:
        say(f'A model of this site\'s own rows stands in for that of step "{step.source}".')
    for disclosure in shown.disclosures:
        if disclosure.asked:
            _show_noisy_round(disclosure)
        elif disclosure.peaks is not None:
            _show_peaks(disclosure, disclosure.peaks)
        elif disclosure.update is not None:
            _show_update(disclosure, disclosure.update)
        elif is_of_scoring(disclosure):
            show_scoring(disclosure)
        else:
            _show_totals(disclosure)
            _show_counts(disclosure.counts or {})
        say("")
    if shown.budget:
        say(shown.budget, "Nothing was sent, and nothing was spent.")
        return
    if isinstance(job, ClusteringJob):
        if job.preparation:
            say(job.preparation.describe())
        say(f"Peaks are padded to {job.peaks} records, split into shares and sealed.")
    if not job.queries:
        say("This job asks for nothing. It only brings the site a model to label its rows with.")
    if isinstance(job, DescribingJob) and not shown.exact:
        say(
            "The bins and the standardised columns rest on this site's own means and spreads. The",
            "job uses the federation's, so the same values will be counted in other bins.",
        )
    elif shown.disclosures and is_of_scoring(shown.disclosures[-1]):
        say_why_scores_will_differ(job)
    elif not shown.exact:
        say(
            "The last part rests on this site's own scaling. The job uses the federation's, which",
            "exists only after the scaling round, so its numbers will differ. A job that gives",
            "`constants` is previewed exactly.",
        )
    say("Nothing was sent.")


def _show_noisy_round(disclosure: Disclosure) -> None:
    assert disclosure.update is not None
    say(
        f"The first round, {disclosure.kind}, over {count(disclosure.rows, 'row')}.",
        "The server sees only the total over sites, with each shuffler's noise, of:",
        f"  {'; '.join(disclosure.asked)}",
        f"  {_first_numbers(disclosure.update)}",
        "Later questions depend on the noise. Each is bounded and paid for in the same way.",
    )
    if disclosure.kept_here:
        say("These counts stay at the site:")
        _show_counts(disclosure.kept_here)


def _first_numbers(vector: Floats) -> str:
    numbers = " ".join(_short(value) for value in vector[:_COLUMNS_SHOWN])
    return f"{numbers} … (--json prints them all)" if len(vector) > _COLUMNS_SHOWN else numbers


def _show_totals(disclosure: Disclosure) -> None:
    withheld = (
        f" ({disclosure.withheld:,} withheld, whole or in part)" if disclosure.withheld else ""
    )
    title = f"{disclosure.kind.capitalize()} round, over {count(disclosure.rows, 'row')}{withheld}."
    say(f"{title} The server sees only the total of:")
    totals = disclosure.totals or {}
    lines = [
        [column, *(_short(values[j]) for values in totals.values())]
        for j, column in enumerate(disclosure.columns)
    ]
    if lines:
        say_table(("column", *totals), lines)


def _show_counts(counts: dict[str, Any]) -> None:
    """Show the first few of each kind. `--json` has them all."""
    for label, figures in counts.items():
        if isinstance(figures, dict):
            items = [f"{name}: {number:,}" for name, number in figures.items()]
        elif not isinstance(figures, list):
            items = [f"{figures:,}"]
        elif isinstance(figures[0], list):
            items = [f"a table of {len(figures)} by {len(figures[0])}"]
        else:
            items = figures
        more = len(items) - _COUNTS_SHOWN
        ending = f"; and {more:,} more, which --json prints" if more > 0 else ""
        say(f"  {label}: {'; '.join(items[:_COUNTS_SHOWN])}{ending}")


def _show_peaks(disclosure: Disclosure, peaks: Peaks) -> None:
    say(
        f"Peak round, over {count(disclosure.rows, 'row')} ({disclosure.withheld:,} withheld). "
        f"The server sees these {count(len(peaks), 'peak')} among the other sites':"
    )
    header = ("rows", "radius", *disclosure.columns[:_COLUMNS_SHOWN])
    lines = [
        [_short(value) for value in (mass, radius, *mean[:_COLUMNS_SHOWN])]
        for mass, radius, mean in zip(peaks.masses, peaks.radii, peaks.means, strict=True)
    ]
    say_table(header, lines, left=0)
    hidden = len(disclosure.columns) - _COLUMNS_SHOWN
    if hidden > 0:
        say(f"  and {count(hidden, 'more column')}; --json prints every number in full.")


def _show_update(disclosure: Disclosure, update: Floats) -> None:
    is_plain = disclosure.kind.startswith("plain")
    seen = "as they are" if is_plain else "only in a total over sites"
    scores = [f"{name} {_short(value)}" for name, (value,) in (disclosure.totals or {}).items()]
    say(
        f"The first training round; each later one is like it. The server sees these {seen}:",
        f"  {count(disclosure.rows, 'row')}, {', '.join(scores)}",
        f"  a change to {count(len(update), 'weight')}: {_first_numbers(update)}",
    )


def _short(value: float) -> str:
    is_whole = abs(value) < _LARGEST_SHOWN_WHOLE and value == int(value)
    return f"{value:.0f}" if is_whole else f"{value:.6g}"


def show_ledger(home: Path, policy_file: Path | None, *, as_json: bool) -> None:
    name = load_keys(home, Role.CLIENT).card.name
    with closing(Journal(home / JOURNAL_FOLDER, read_only=True)) as journal:
        # Reading changes nothing, so a journal of an older format is upgraded only in memory.
        store = MemoryStore(base=journal)
        migrate_journal(store)
        entries = read_ledger(store)
        if as_json:
            for number, entry in entries.items():
                contents = read_disclosure(store, number).model_dump(mode="json")
                print(json.dumps(entry.model_dump(mode="json") | {"contents": contents}))
            return
        budget = _budget_in_words(Policy.of(home, policy_file), store)
        # All of a job's rounds have the same preparation, so one entry of each job tells.
        numbers = {entry.job_id: number for number, entry in reversed(entries.items())}
        preparations = {
            job_id: read_disclosure(store, number).preparation for job_id, number in numbers.items()
        }
    if not entries:
        say(f"{name} has sent nothing.", *budget)
        return
    header: tuple[str, ...] = (
        "time (UTC)",
        "job",
        "round",
        "kind",
        "outcome",
        "rows",
        "withheld",
        "peaks",
        "sent",
    )
    lines = [_ledger_line(entry) for entry in entries.values()]
    if any(entry.cost for entry in entries.values()):
        header += ("cost (rho)",)
        costs = (f"{entry.cost:.3g}" if entry.cost else "" for entry in entries.values())
        lines = [(*line, cost) for line, cost in zip(lines, costs, strict=True)]
    say_table(header, lines, left=5)
    say(*budget)
    for entry in entries.values():
        if entry.decision:
            say(_describe_decision(entry, entry.decision))
    for job_id, preparation in preparations.items():
        if preparation:
            say(f"{job_id[:8]}: {preparation.describe()}")


def _describe_decision(entry: Entry, decision: Decision) -> str:
    decider = "the operator" if decision.decided_by == "operator" else "the policy"
    reason = f" Reason: {decision.reason}." if decision.reason else ""
    return (
        f"{entry.job_id[:8]}: {decider} {entry.kind} {entry.name}, submitted by "
        f"{decision.analyst}, with digest {decision.study_digest[:16]}.{reason}"
    )


def _budget_in_words(policy: Policy, store: Store) -> list[str]:
    """Return a line on the privacy budget, if the site has one or has spent any."""
    spending = Charges(store).spending(lambda job_id: is_running(store, job_id))
    if policy.epsilon is None and not spending.total:
        return []
    if ForgottenRounds(store).undecided:
        return ["Privacy budget: unknown, since the journal lacks submissions. Run `efdpc check`."]
    return [f"Privacy budget: {describe_budget(policy, spending)}"]


def _ledger_line(entry: Entry) -> tuple[object, ...]:
    return (
        f"{entry.time:%Y-%m-%d %H:%M:%S}",
        f"{entry.name} {entry.job_id[:8]}",
        entry.index,
        entry.kind,
        entry.outcome,
        entry.rows,
        entry.withheld,
        entry.peaks,
        in_units(entry.bytes),
    )
