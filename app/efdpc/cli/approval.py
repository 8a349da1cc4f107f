"""`efdpc review`, `approve` and `reject`, with which a site's operator decides on studies."""

import shutil
import textwrap
from datetime import UTC, datetime
from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Argument, Option

from efdpc.cli.options import Home
from efdpc.cli.text import count, printable, say, short_id
from efdpc_common.reasons import Reason
lazy from efdpc.cli.disclosures import print_step_preview
lazy from efdpc.cli.operator import Operator
lazy from efdpc.review.site_view import SiteView, commit_decision, open_site_view
lazy from efdpc.review.summary import DataCheck, StudyReview, join_columns
lazy from efdpc_client.approval.approvals import STANDING_APPROVAL_TIMEOUT, StudyStatus
lazy from efdpc_client.approval.mailbox import OperatorDecision
lazy from efdpc_common.protocol.membership import JOURNAL_FOLDER
lazy from efdpc_common.storage.journal import in_use

StudyName = Annotated[str, Argument(metavar="NAME", help="The study's name or id.")]

#: Without `--preview`, a review lists at most so many columns, and so many lines of a section.
_MAX_COLUMNS = 40
_MAX_SECTION_LINES = 3
_MAX_LINE_WIDTH = 100


def review(
    home: Home,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="One study's name or id.  [default: all]")
    ] = None,
    preview: Annotated[
        bool, Option("--preview", help="Also show every setting, and the numbers that would leave.")
    ] = False,
) -> None:
    """Show the studies that await this site's decision. Nothing is sent."""
    with open_site_view(home) as view:
        study_ids = [view.find_study(name)] if name else view.list_undecided()
        if not study_ids:
            say(f"No study awaits the decision of {view.client}.")
        for index, study_id in enumerate(study_ids):
            if index:
                say("", "-" * 40, "")
            _print_review(view, StudyReview(view, study_id), is_full=preview)
        if study_ids:
            view.mark_reviewed(study_ids)
    if not in_use(home / JOURNAL_FOLDER):
        say("note: the client is not running, so it has not heard of newer studies.")


def approve(name: StudyName, home: Home) -> None:
    """Let one run of a study use this site's rows."""
    with open_site_view(home) as view:
        study_id = view.find_study(name)
        view.check_not_replaced(name, study_id)
        view.approvals.apply_operator_decision(study_id, True, "", view.now)  # A dry run.
        study = StudyReview(view, study_id)
        risks = study.list_risks()
    status = commit_decision(home, OperatorDecision(study_id=study_id, approve=True))
    say(f"Approved {status.name} ({short_id(study_id)}), submitted by {study.request.analyst}.")
    if risks:
        _print_section("You approved it although it is unusual:", risks)
    if not status.is_open:
        days = round(STANDING_APPROVAL_TIMEOUT / 86_400)
        say(f"It had ended, so it runs once the analyst submits it again, within {days} days.")
    _print_offline_note(home)


def reject(
    name: StudyName,
    home: Home,
    reason: Annotated[str, Option(metavar="TEXT", help="Why. The analyst is shown this.")] = "",
) -> None:
    """Refuse a study, or withdraw an approval. What has left the site stays released."""
    with open_site_view(home) as view:
        study_id = view.find_study(name)
        view.approvals.apply_operator_decision(study_id, False, "", view.now)  # A dry run.
    decision = OperatorDecision.checked(study_id=study_id, approve=False, reason=reason.strip())
    status = commit_decision(home, decision)
    say(f"Rejected {status.name} ({short_id(study_id)}). This site sends nothing more for it.")
    _print_offline_note(home)


def _print_review(view: SiteView, study: StudyReview, *, is_full: bool) -> None:
    request = study.request
    say(f"Study {request.study.name} ({short_id(request.id)}), submitted by {request.analyst}")
    _print_wrapped(_describe_status(study.status, view.now))
    if risks := study.list_risks():
        _print_section("UNUSUAL. Ask the analyst about this before you approve:", risks)
    else:
        say("", "Nothing in it is unusual.")

    say("")
    _print_wrapped(f"Rows: {study.describe_cohort()}")
    column_limit = len(study.columns) if is_full else _MAX_COLUMNS
    _print_wrapped(f"Columns: {join_columns(study.columns, column_limit) or 'none by name'}.")
    steps = [f"{step.name}: {study.describe_step(step, clients)}" for step, clients in study.steps]
    _print_section("What leaves this site, step by step:", steps)
    releases = _truncate_lines(study.list_earlier_releases(), is_full)
    _print_section(f"Earlier releases of these columns:{'' if releases else ' none.'}", releases)

    check = study.check_data(Operator(), runs_trainer=is_full)
    problems = [*check.failures, *_truncate_lines(check.notes, is_full)]
    _print_section(_describe_data_check(check), problems)
    if is_full:
        _print_full_preview(study, check)
    arguments = f"{short_id(request.id)} --home {quote(str(view.home))}"
    say("", f"To approve: efdpc approve {arguments}")
    say(f'To reject:  efdpc reject {arguments} --reason "..."')
    if not is_full:
        say(f"To see all: efdpc review {arguments} --preview")


def _describe_status(status: StudyStatus, now: datetime) -> str:
    expiry = datetime.fromtimestamp(status.expires_at, UTC)
    if status.is_awaiting(now):
        return f"It waits for your decision until {expiry:%Y-%m-%d %H:%M} UTC."
    if status.verdict.code is Reason.UNUSUAL:
        return "The client rejected it automatically. You can still approve it."
    if status.is_decided or status.verdict.reason:
        reason = f": {status.verdict.reason}" if status.verdict.reason else ""
        return f"It was {status.verdict.kind}{reason}."
    return "It no longer waits for a decision."


def _describe_data_check(check: DataCheck) -> str:
    row_counts = check.count_rows()
    rows = ""
    if row_counts:
        fewest = f"{row_counts[0]:,} to " if len(row_counts) > 1 else ""
        rows = f" ({fewest}{count(row_counts[-1], 'row')} used)"
    if check.failures:
        return f"A trial run on this site's data FAILED{rows}:"
    return (
        f"A trial run on this site's data succeeded{rows}{', with notes:' if check.notes else '.'}"
    )


def _print_full_preview(study: StudyReview, check: DataCheck) -> None:
    for step, _ in study.steps:
        if shown := check.previews.get(step.name):
            print_step_preview(step, shown, with_heading=True)
        say(f'Settings of "{step.name}": {step.job.as_json()}')


def _truncate_lines(lines: list[str], is_full: bool) -> list[str]:
    if is_full or len(lines) <= _MAX_SECTION_LINES:
        return lines
    hidden_count = len(lines) - _MAX_SECTION_LINES
    return [*lines[:_MAX_SECTION_LINES], f"and {hidden_count:,} more, which --preview lists"]


def _print_section(heading: str, items: list[str]) -> None:
    say("", heading)
    for item in items:
        _print_wrapped(item, "  - ")


def _print_wrapped(text: str, prefix: str = "") -> None:
    """Continuation lines are indented, so an analyst's text cannot pass for a heading."""
    width = min(shutil.get_terminal_size().columns, _MAX_LINE_WIDTH)
    wrapper = textwrap.TextWrapper(width, prefix, subsequent_indent="    ", break_on_hyphens=False)
    print(wrapper.fill(printable(text)))


def _print_offline_note(home: Path) -> None:
    if not in_use(home / JOURNAL_FOLDER):
        say("note: the client is not running. It tells the server when it starts.")
