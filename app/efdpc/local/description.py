"""`efdpc describe` and `efdpc profile` on a local federation. `job.py` runs the job."""

import csv
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from efdpc.description.local_files import LocalFiles
from efdpc.description.result import SITES_FOLDER, Described
from efdpc.local.described_columns import DescribedColumns, keeping_columns_of
from efdpc.local.fork_server import ForkServer
from efdpc.local.job import LocalJob, local_job
from efdpc.outcomes import write_outcome
from efdpc.progress import Progress
from efdpc.results import staged
from efdpc_client.description.own_site import OWN_SITE_FILE
from efdpc_client.privacy.policy import Policy
from efdpc_client.privacy.readings import position_among
from efdpc_client.tables import id_like_features
from efdpc_client.tables.kinds import is_named_like_an_id
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import Failure
from efdpc_common.tasks.columns import markers_by_column
from efdpc_common.tasks.description.job import DescribingJob, ProfileJob


async def run_description(
    tables: Mapping[str, Path],
    job: DescribingJob,
    out: Path,
    progress: Progress,
    fork_server: ForkServer,
    chosen: DescribedColumns,
) -> Described:
    """Describe `tables`, which has each site's file by the site's name, and write to `out`.

    `chosen` says how the job's columns were chosen.
    """
    # Whoever runs this holds every file, so the sites have nothing to hide and answer exactly.
    policy = Policy.allowing_all().but(min_clients=len(tables))
    # The warnings of `describe` cover all that the notes on the columns would say.
    columns = job.columns if job.clusters else None
    async with local_job(tables, job, policy, out, progress, fork_server, columns=columns) as run:
        with keeping_columns_of(job.card.columns) if isinstance(job, ProfileJob) else nullcontext():
            status = await run.follow()
        for site, problem in status.problems.items():
            raise Failure(status.client_codes[site], f"{site} could not finish: {problem}.")
        described = Described.parse(job, await run.fetch_result())
        if job.is_noisy:
            # The sites' own figures are exact, so the result may hold none of them.
            own_notes = (*chosen.notes, *described.figures.own_notes)
            described = replace(described, figures=run.with_notes(described.figures, own_notes))
            write_outcome(described, out)
            return described
        if job.clusters:
            described = replace(described, sizes_by_site=_sizes_by_site(run))
        else:
            described = replace(described, local=_local_files(tables, job, chosen, run.sites.notes))
        site_notes = [str(note) for note in run.sites.notes if _is_news(note, described)]
        figures = described.figures.but(notes=(*chosen.notes, *run.notes, *site_notes))
        described = replace(described, figures=figures)
        with staged(out) as stage:
            if not job.clusters:
                _move_comparisons(run, stage / SITES_FOLDER)
            described.write(stage)
    return described


def _local_files(
    tables: Mapping[str, Path],
    job: DescribingJob,
    chosen: DescribedColumns,
    notes: Sequence[Diagnostic],
) -> LocalFiles:
    paths = tuple(tables.values())
    text_ids = filter(is_named_like_an_id, chosen.free_text)
    entries = (entry for note in notes for entry in _list_far_values(note))
    features = job.columns.features
    far_values: dict[str, tuple[str, ...]] = {}
    for name, values in markers_by_column(entries).items():
        (position,) = position_among([name or ""], features)  # A site may spell it otherwise.
        if position is not None:
            known = far_values.get(features[position], ())
            far_values[features[position]] = tuple(dict.fromkeys([*known, *values]))
    return LocalFiles(
        paths=paths,
        ids=(*text_ids, *id_like_features(paths[0], job.columns)),
        far_values=far_values,
        listed_categories=tuple(chosen.listed_categories),
    )


def _is_news(note: Diagnostic, described: Described) -> bool:
    """Say whether a site's note tells more than the description's own figures and warnings."""
    if entries := _list_far_values(note):
        warned_of = {f"{one.column}={value}" for one in described.warnings for value in one.markers}
        return not warned_of.issuperset(entries)
    return note.code != "missing_cells"


def _list_far_values(note: Diagnostic) -> Sequence[str]:
    """Return the COLUMN=VALUE entries of a note on far values. Any other note has none."""
    return note.remedies[0].setting.values if note.code == "far_values" else ()


def _sizes_by_site(run: LocalJob) -> dict[str, dict[int, int]]:
    sizes = {}
    for site, folder in run.output_folders().items():
        lines = csv.DictReader((folder / OWN_SITE_FILE).read_text(encoding="utf-8").splitlines())
        sizes[site] = {int(line["cluster"]): int(line["rows"]) for line in lines}
    return sizes


def _move_comparisons(run: LocalJob, destination: Path) -> None:
    destination.mkdir()
    for site, folder in run.output_folders().items():
        shutil.move(folder / OWN_SITE_FILE, destination / f"{site}.csv")
