"""`efdpc recluster`: finding other clusters in a stored pool. No site is asked for anything.

A new model needs only the pool. New labels need the rows too. The result of a local run records
where its tables lay, so those that are still there are labelled again.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from efdpc.report.warnings import site_notes
from efdpc.results import Clustering, check_out, staged
from efdpc_client.clustering.labelling import label_table
from efdpc_client.description.label_totals import LabelTotals, profile_of
from efdpc_client.site import Labelled
from efdpc_common.diagnostics import Setting
from efdpc_common.errors import InputError
from efdpc_common.protocol.figures import RunFigures, SiteFigures
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.clustering.settings import Labels, Settings
from efdpc_server.clustering import recluster


@dataclass(frozen=True)
class Reclustered:
    """The outcome of `recluster_result`."""

    clustering: Clustering
    #: Why a labels file could not be made again, by the file's name.
    unlabelled: dict[str, str]


def recluster_result(
    folder: Path,
    out: Path,
    clusters: int | Literal["auto"] | None,
    labels: Labels | None = None,
    ignore: Sequence[str] = (),
) -> Reclustered:
    """Cluster the pool in `folder` anew, and write the result to `out`, which may be `folder`.

    Without `clusters`, the pool's own setting stands.
    """
    if not (folder / "pool.json").exists():
        raise InputError(
            "missing_pool_file",
            t"{folder} has no pool.json. Give the {Setting('out')} folder of a finished job.",
        )
    if clusters is not None:
        Settings.checked(clusters=clusters)  # This refuses a number that no job could ask for.
    check_out(out, "clustering")
    stored = Pool.load(folder / "pool.json")
    model, pool = recluster(stored, clusters or stored.settings.clusters, labels, ignore)
    pool = _with_ranking(pool, stored)
    figures = RunFigures.load(folder / "run.json")

    sites: list[SiteFigures] = []
    unlabelled = {}
    all_totals = []
    with staged(out) as stage:
        for site in figures.sites:
            # A table's path is stored relative to the result's folder, which may now be another.
            table = folder.resolve() / site.source
            site = site.but(source=os.path.relpath(table, out.resolve()))
            labels_file = stage / "labels" / Path(site.labels or f"{site.name}.csv").name
            totals = LabelTotals(model)
            try:
                labelled = _write_labels(table, model, labels_file, site.id, totals, pool)
            except InputError as error:
                unlabelled[labels_file.name] = str(error)
                site = site.but(labels="", far=0, sizes={})
            else:
                site = site.but(labels=labels_file.name)
                if not pool.noise:  # A noisy result holds nothing exact.
                    site = site.but(far=labelled.far, sizes=labelled.sizes)
                all_totals.append(totals.encode())
            sites.append(site)
        all_labelled = bool(sites) and not unlabelled
        profile = profile_of(model, all_totals) if all_labelled and not pool.noise else None
        # The notes on sites that stand apart were about the old clusters.
        outdated = _notes_on_sites(stored, figures.sites)
        notes = [note for note in figures.notes if note not in outdated]
        notes += _notes_on_sites(pool, sites)
        figures = figures.but(sites=tuple(sites), notes=tuple(notes))
        clustering = Clustering(model, pool, figures, profile)
        clustering.write(stage)

    return Reclustered(clustering, unlabelled)


def _with_ranking(pool: Pool, stored: Pool) -> Pool:
    """Keep the ranking of counts that `auto` made, although the new `pool` has a given count."""
    if pool.candidates or not stored.candidates:
        return pool
    if (pool.ignored, pool.settings.labels) != (stored.ignored, stored.settings.labels):
        # The stored ranking is of other columns, or by another method.
        _, stored = recluster(stored, "auto", pool.settings.labels, pool.ignored)
    return pool.but(candidates=stored.candidates)


def _notes_on_sites(pool: Pool, sites: Sequence[SiteFigures]) -> tuple[str, ...]:
    """There are none unless every site's rows were labelled and counted."""
    if not all(site.sizes for site in sites):
        return ()
    return site_notes(pool, {site.name: site.sizes for site in sites})


def _write_labels(
    table: Path, model: Model, path: Path, id_column: str | None, totals: LabelTotals, pool: Pool
) -> Labelled:
    """Write the labels of `table` to `path`. A table that is gone or faulty leaves no file."""
    path.parent.mkdir(exist_ok=True)
    try:
        with path.open("wb") as file:
            return label_table(
                table, model, file, id_column, totals=totals, forgiving=bool(pool.noise)
            )
    except InputError:
        path.unlink()
        raise
