"""`efdpc fedavg`: one training job on a local federation, from files to a trained model.

`job.py` runs the job. What training adds is that a job which ends early is still worth something:
its last good model is returned together with the error.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from efdpc.local.empty_columns import check_no_empty_columns
from efdpc.local.fork_server import ForkServer
from efdpc.local.job import local_job
from efdpc.local.site_events import SiteEvents
from efdpc.progress import Progress
from efdpc.report.wording import counted
from efdpc.results import Training
from efdpc_client.privacy.policy import Policy
from efdpc_client.site import Abstention
from efdpc_client.training.own import find_trainer, trainers_errors
from efdpc_common.tasks.training.job import FedAvgJob


def trainer_shapes(trainer: str, data: Path, seed: int) -> tuple[tuple[int, ...], ...]:
    """Find the shapes of a user's model, by asking their trainer for its first weights."""
    make_trainer = find_trainer(trainer)
    try:
        with trainers_errors():
            weights = make_trainer(data).initial(seed)
            return tuple(np.shape(array) for array in weights)
    except Abstention as abstention:
        # An abstention is worded for the server. Its cause tells the user what went wrong, where.
        assert abstention.cause
        raise abstention.cause from None


async def run_training(
    tables: Mapping[str, Path],
    job: FedAvgJob,
    trainer: str | None,
    out: Path,
    progress: Progress,
    fork_server: ForkServer,
    target_notes: Sequence[str] = (),
) -> tuple[Training | None, Exception | None]:
    """Return the last good model, if there is one, and why the job ended early, if it did.

    `tables` has each site's file by the site's name. Writing the model to `out` is left to the
    caller.
    """
    if job.target and not trainer:
        check_no_empty_columns(list(tables.values()), job.columns, job.target)
    # Whoever runs this holds every file, so each site's policy is what the flags ask for.
    policy = Policy(
        min_clients=job.get_min_cohort_size(len(tables)), min_rows=1, plain=job.mode == "plain"
    )
    policy = policy.but(tasks=("fedavg", "evaluate"))  # A holdout needs both.
    async with local_job(
        tables,
        job,
        policy,
        out,
        progress,
        fork_server,
        columns=job.columns if job.on_tables else None,
        trainer=trainer,
        sites_move_the_bar=False,  # The bar counts rounds.
    ) as run:
        result, error = await run.follow_and_fetch_even_if_failed(
            show=lambda status: progress.training(status, job)
        )

    notes = (*target_notes, *result.figures.notes, *result.figures.own_notes)
    if not job.is_noisy:  # Its sites have given such notes themselves.
        notes += _missing_cell_notes(tables, run.sites, job)
    figures = run.with_notes(result.figures, notes)
    problem = str(error) if error else ""
    return Training.parse(job, result.findings, figures, problem), error


def _missing_cell_notes(
    tables: Mapping[str, Path], sites: SiteEvents, job: FedAvgJob
) -> tuple[str, ...]:
    """Make a note for each site that has rows with missing cells, saying what became of them."""
    if job.missing == "drop":
        treatment = "left out"
    else:
        treatment = "filled with the mean, or left out where the target is missing"
    notes = []
    for site in tables:
        sent = sites.first_sent.get(site)  # A holdout's rounds, which come last, see fewer rows.
        if sent and sent.incomplete:
            rows = counted(sent.incomplete, "row")
            notes.append(f"{site} has {rows} with missing cells, {treatment}.")
    return tuple(notes)
