"""`efdpc audit`: who can learn what, on these files and with these settings.

The command turns its flags into a clustering job, and reads a sample of each site's rows. The lab
then runs that job while recording what each member sees, and attacks the recordings.
"""

from pathlib import Path
from shutil import get_terminal_size
from tempfile import TemporaryDirectory
from textwrap import wrap
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from efdpc.cli.options import (
    Bounds,
    Category,
    Deadline,
    Delta,
    Distance,
    Epsilon,
    HeaderRows,
    IdApart,
    Ignore,
    Labels,
    MinRows,
    Missing,
    MissingChoice,
    MissingValue,
    OneHot,
    Out,
    Peaks,
    Preset,
    RouteChoice,
    ScaleChoice,
    Shufflers,
    Transform,
    Truth,
    cluster_count,
    columns_from_flags,
    given,
    noise_settings,
    transforms,
)
from efdpc.cli.text import count, say
from efdpc_common.errors import InputError

if TYPE_CHECKING:
    from efdpc_lab.audit.findings import Advice, Audit

#: Text is wrapped at the terminal's width, but at most at this, since longer lines read badly.
_MOST_TEXT_WIDTH = 100
#: A setting that is longer than this, such as a long list of --ignore, is left to the report.
_LONGEST_SETTING = 80


def audit(
    out: Out,
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE...]", help="One table for each site.  [default: the demo's]"),
    ] = None,
    clusters: Annotated[
        str | None, Option(metavar="N|auto", help="How many clusters to find.  [default: auto]")
    ] = None,
    id_column: IdApart = None,
    truth: Truth = None,
    ignore: Ignore = None,
    one_hot: OneHot = None,
    missing: Missing = MissingChoice.stop,
    missing_value: MissingValue = None,
    header_rows: HeaderRows = None,
    category: Category = None,
    scale: Annotated[
        ScaleChoice | None,
        Option(help="standard gives all columns one spread.  [default: standard]"),
    ] = None,
    peaks: Peaks = None,
    min_rows: MinRows = None,
    labels: Labels = None,
    shufflers: Shufflers = 3,
    route: Annotated[
        RouteChoice | None, Option(help="The route to judge; both are measured.  [default: ring]")
    ] = None,
    preset: Preset = None,
    repeats: Annotated[
        int, Option(metavar="N", min=2, max=1000, help="More repeats give narrower intervals.")
    ] = 5,
    sample_rows: Annotated[
        int, Option(metavar="N", min=1, help="Of a larger file, audit so many random rows.")
    ] = 2000,
    seed: Annotated[int, Option(metavar="N", help="Seeds the samples, never the shares.")] = 0,
    deadline: Deadline = 3600,
    transform: Transform = None,
    distance: Distance = None,
    policy: Annotated[
        Path | None,
        Option(metavar="FILE", help="The sites' limits.  [default: those of a new site]"),
    ] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    bounds: Bounds = None,
) -> None:
    """Measure what each party can learn, on your files or the demo's."""
    from efdpc.cli.signals import run_until_signal
    from efdpc.local import demo
    from efdpc.local.tables import name_tables
    from efdpc.progress import Progress
    from efdpc.results import check_out
    from efdpc_client.privacy.policy import Policy
    from efdpc_common.protocol.noise import require_opendp
    from efdpc_common.tasks.clustering.job import ClusteringJob
    from efdpc_lab.audit.noisy.run import examine_noisy
    from efdpc_lab.audit.run import examine, record, write_audit
    from efdpc_lab.audit.subject import load_subject

    column_flags = (
        id_column,
        truth,
        ignore,
        one_hot,
        transform,
        missing_value,
        header_rows,
        category,
    )
    if (any(column_flags) or missing != "stop") and not files:
        raise InputError(
            "column_flags_without_files",
            "Flags about columns need your own files. Name one for each site.",
        )
    check_out(out, "audit")
    given_policy = Policy.load(policy) if policy else None
    settings = given(
        clusters=None if clusters is None else cluster_count(clusters),
        peaks=peaks,
        min_rows=min_rows,
        labels=labels,
        scale=scale,
        route=route,
        preset=preset,
        shufflers=shufflers,
        seed=seed,
        deadline=deadline,
        transform=transforms(transform),
        distance=distance,
    )
    noise = noise_settings(epsilon, delta, bounds)
    if epsilon is not None:
        require_opendp()
    if epsilon is not None and policy:
        raise InputError(
            "policy_with_epsilon",
            "--policy is for an exact audit. A noisy job has only its --epsilon.",
        )

    # `load_subject` reads the rows into memory, so the demo's files are needed only until then.
    with TemporaryDirectory(prefix="efdpc-") as folder:
        if not files:
            files = demo.write_sites(Path(folder))
            id_column, truth = demo.ID, demo.TRUTH
            # These are the settings of `efdpc demo`, unless a flag says otherwise.
            settings = {"clusters": demo.DIGITS, "scale": "none"} | settings
            say("No files given, so this audits the demo's handwritten digits.")
        columns = columns_from_flags(
            files,
            id_column=id_column,
            ignore=ignore,
            one_hot=one_hot,
            missing=missing,
            missing_value=missing_value,
            header_rows=header_rows,
            category=category,
            truth=truth,
        )
        users_job = ClusteringJob.checked(**dict(columns), **settings, **noise)
        job = ClusteringJob.checked(**dict(columns), **settings)
        tables = name_tables(files, out)
        subject = load_subject(tables, job, truth=truth, sample=sample_rows, policy=given_policy)

    features = count(len(columns.features), "feature")
    say(
        f"Auditing {count(len(subject.rows), 'row')} of {features} at "
        f"{count(len(subject.names), 'site')}, {repeats} times over."
    )
    with Progress() as progress:
        if users_job.is_noisy:
            found = examine_noisy(subject, users_job, repeats, progress.begin)
        else:
            recorded = run_until_signal(record(subject, repeats, progress.begin))
            found = examine(subject, recorded, repeats, progress.begin)
    write_audit(found, out)
    _summarise(found, out)


def _summarise(found: Audit, out: Path) -> None:
    """Print each question's answer with its advice, and where the files are."""
    for number, (key, answer) in enumerate(found.answers.items(), 1):
        say("", f"{number}. {answer.question}  [{answer.status}]")
        _say_wrapped(answer.verdict, "   ")
        for advice in found.advice:
            if advice.question == key:
                _say_advice(advice)
    caught = [control.caught for control in found.controls]
    say(
        "", f"The attacks caught {sum(caught)} of {len(caught)} set-ups that are unsafe on purpose."
    )
    for note in found.notes:
        _say_wrapped(f"Note: {note}")
    say("", f"Report:  {out / 'report.html'}", f"Figures: {out / 'audit.json'}")


def _say_advice(advice: Advice) -> None:
    _say_wrapped(advice.finding, "   - ")
    for option in advice.options:
        setting = option.setting
        if len(setting) > _LONGEST_SETTING:
            setting = f"{option.name} (see the report)"
        _say_wrapped(f"Use {setting}. {option.effect} {option.cost}", "     ")
    _say_wrapped(advice.remark, "     ")


def _say_wrapped(text: str, prefix: str = "") -> None:
    """Print a paragraph after `prefix`, with its later lines indented as far."""
    width = min(get_terminal_size().columns, _MOST_TEXT_WIDTH)
    indent = " " * len(prefix)
    for line in wrap(
        text, width, initial_indent=prefix, subsequent_indent=indent, break_on_hyphens=False
    ):
        say(line)
