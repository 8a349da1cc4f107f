"""`efdpc describe` and `efdpc profile`, with a whole federation on this machine.

Each starts the fork server before it imports anything else, so that the members' code loads while
the command's own does.
"""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from efdpc.cli.options import (
    Bounds,
    Category,
    Deadline,
    Delta,
    Epsilon,
    Files,
    HeaderRows,
    IdApart,
    Ignore,
    MissingValue,
    Out,
    Shufflers,
    given,
    noise_settings,
)
from efdpc.cli.text import count, say
from efdpc.local.fork_server import ForkServer

if TYPE_CHECKING:
    from efdpc.local.described_columns import DescribedColumns
    from efdpc_common.tasks.description.job import DescribingJob

AsCategory = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Count a column's values, even if they are numbers. Repeatable."),
]


def describe(
    context: Context,
    files: Files,
    out: Out,
    id_column: IdApart = None,
    ignore: Ignore = None,
    one_hot: AsCategory = None,
    missing_value: MissingValue = None,
    header_rows: HeaderRows = None,
    category: Category = None,
    shufflers: Shufflers = 3,
    deadline: Deadline = 3600,
    epsilon: Epsilon = None,
    delta: Delta = None,
    bounds: Bounds = None,
) -> None:
    """Describe each column of your files, and warn of what would spoil a clustering."""
    fork_server = context.with_resource(
        closing(ForkServer(len(files), epsilon=epsilon, delta=delta))
    )
    from efdpc.local.described_columns import choose_columns
    from efdpc_common.tasks.description.job import DescribeJob

    choices = given(
        id_column=id_column,
        ignore=ignore,
        one_hot=one_hot,
        missing_value=missing_value,
        header_rows=header_rows,
        category=category,
    )
    chosen = choose_columns(files, **choices)
    job = DescribeJob.checked(
        task="describe",
        shufflers=shufflers,
        deadline=deadline,
        **chosen.settings,
        **noise_settings(epsilon, delta, bounds),
    )
    _run(files, job, chosen, out, fork_server)


def profile(
    context: Context,
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A clustering's model.json, or its folder.")
    ],
    files: Files,
    out: Out,
    id_column: IdApart = None,
    ignore: Ignore = None,
    one_hot: AsCategory = None,
    missing_value: MissingValue = None,
    header_rows: HeaderRows = None,
    category: Category = None,
    shufflers: Shufflers = 3,
    deadline: Deadline = 3600,
    epsilon: Epsilon = None,
    delta: Delta = None,
    bounds: Bounds = None,
) -> None:
    """Describe each column of your files, outcomes included, for each cluster of a model."""
    fork_server = context.with_resource(
        closing(ForkServer(len(files), epsilon=epsilon, delta=delta))
    )
    from efdpc.local.described_columns import choose_columns
    from efdpc_common.tasks.description.job import ProfileJob
    from efdpc_common.tasks.model_files import load_model

    loaded = load_model(model)
    ProfileJob.check_takes(loaded)
    choices = given(
        id_column=id_column,
        ignore=ignore,
        one_hot=one_hot,
        missing_value=missing_value,
        header_rows=header_rows,
        category=category,
    )
    chosen = choose_columns(files, loaded.columns, **choices)
    job = ProfileJob.checked(
        task="profile",
        shufflers=shufflers,
        deadline=deadline,
        **chosen.settings,
        **noise_settings(epsilon, delta, bounds),
    )
    _run(files, job.with_model(loaded), chosen, out, fork_server)


def _run(
    files: list[Path],
    job: DescribingJob,
    chosen: DescribedColumns,
    out: Path,
    fork_server: ForkServer,
) -> None:
    from efdpc.cli.descriptions import say_description
    from efdpc.cli.signals import run_until_signal
    from efdpc.local.description import run_description
    from efdpc.local.tables import name_tables
    from efdpc.progress import Progress

    tables = name_tables(files, out)
    say(
        f"Describing {count(len(job.columns.features), 'column')} with a server, "
        f"{job.shufflers_to_start} shufflers and {count(len(tables), 'client')}."
    )
    with Progress() as progress:
        work = run_description(tables, job, out, progress, fork_server, chosen)
        described = run_until_signal(work)
    say_description(described, out)
