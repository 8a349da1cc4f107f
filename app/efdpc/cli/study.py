"""`efdpc study`, which rehearses a study file with a whole federation on this machine."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from efdpc.cli.options import Files, Out, OwnTrainer
from efdpc.cli.text import count, say
from efdpc.local.fork_server import CLUSTERING_MODULES, ForkServer
lazy from efdpc.cli.following import StudyPrinter, print_study_outcome
lazy from efdpc.cli.signals import run_until_signal
lazy from efdpc.local.tables import name_tables
lazy from efdpc.study.rehearsal import list_rehearsal_notes, make_rehearsal_policy, rehearse_study
lazy from efdpc_client.privacy.policy import Policy
lazy from efdpc_common.study.files import load_study


def study(
    context: Context,
    study_file: Annotated[Path, Argument(metavar="STUDY.toml", help="The study.")],
    files: Files,
    out: Out,
    policy: Annotated[
        Path | None,
        Option(metavar="FILE", help="Every site's policy.  [default: the one that init writes]"),
    ] = None,
    trainer: OwnTrainer = None,
) -> None:
    """Rehearse a study on your files, under a real site's disclosure rules."""
    fork_server = context.with_resource(
        closing(ForkServer(len(files), also_load=CLUSTERING_MODULES))
    )
    bundle = load_study(study_file)
    tables = name_tables(files, out)
    site_policy = (
        Policy.load(policy) if policy else make_rehearsal_policy(bundle.study, len(tables))
    )
    steps, sites = count(len(bundle.study.steps), "step"), count(len(tables), "site")
    say(f"Rehearsing {bundle.study.name}: {steps} at {sites}.")
    for note in list_rehearsal_notes(bundle.study, tuple(tables), site_policy):
        say(f"note: {note}")
    outcome, table_error = run_until_signal(
        rehearse_study(
            bundle, tables, site_policy, out, fork_server, StudyPrinter(), trainer=trainer
        )
    )
    print_study_outcome(outcome, out)
    if table_error:
        raise table_error
    outcome.raise_if_failed()
