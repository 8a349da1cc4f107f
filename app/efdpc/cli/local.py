"""`efdpc run` and `efdpc demo`, which cluster files with a whole federation on this machine.

Each starts the fork server before it imports anything else, so that the members' code loads while
the command's own does.
"""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from efdpc.cli.options import (
    Bounds,
    Category,
    Clusters,
    Deadline,
    Delta,
    Distance,
    Epsilon,
    Files,
    HeaderRows,
    IdColumn,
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
    Scale,
    ScaleChoice,
    Shufflers,
    Transform,
    cluster_count,
    columns_from_flags,
    given,
    noise_settings,
    transforms,
)
from efdpc.cli.text import count, say
from efdpc.local.fork_server import CLUSTERING_MODULES, ForkServer

#: How many sites the demo has. It is needed before `efdpc.local.demo`, which names them, is loaded.
_DEMO_SITES = 3


def run(
    context: Context,
    files: Files,
    out: Out,
    clusters: Clusters = "auto",
    id_column: IdColumn = None,
    ignore: Ignore = None,
    one_hot: OneHot = None,
    missing: Missing = MissingChoice.stop,
    missing_value: MissingValue = None,
    header_rows: HeaderRows = None,
    category: Category = None,
    scale: Scale = ScaleChoice.standard,
    peaks: Peaks = None,
    min_rows: MinRows = None,
    labels: Labels = None,
    shufflers: Shufflers = 3,
    route: Annotated[
        RouteChoice | None, Option(help="Shares pass all shufflers, or only one.  [default: ring]")
    ] = None,
    preset: Preset = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the clustering, never the shares.")] = 0,
    deadline: Deadline = 3600,
    transform: Transform = None,
    distance: Distance = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    bounds: Bounds = None,
) -> None:
    """Cluster your files, with one client process for each."""
    fork_server = context.with_resource(
        closing(ForkServer(len(files), also_load=CLUSTERING_MODULES, epsilon=epsilon, delta=delta))
    )

    wanted = cluster_count(clusters)
    columns = columns_from_flags(
        files,
        id_column=id_column,
        ignore=ignore,
        one_hot=one_hot,
        missing=missing,
        missing_value=missing_value,
        header_rows=header_rows,
        category=category,
    )
    settings = given(
        peaks=peaks,
        min_rows=min_rows,
        labels=labels,
        route=route,
        preset=preset,
        clusters=wanted,
        id=id_column,
        scale=scale,
        shufflers=shufflers,
        seed=seed,
        deadline=deadline,
        transform=transforms(transform),
        distance=distance,
        **noise_settings(epsilon, delta, bounds),
    )
    _cluster(files, dict(columns) | settings, out, fork_server)


def demo(context: Context, out: Out = Path("demo-result")) -> None:
    """Cluster handwritten digits held by three sites, with real processes."""
    fork_server = context.with_resource(
        closing(ForkServer(_DEMO_SITES, also_load=CLUSTERING_MODULES))
    )
    from efdpc.local import demo as digits
    from efdpc.results import check_writable
    from efdpc_client.tables import discover_columns

    check_writable(out)
    files = digits.write_sites(out / "sites")
    say(f"Three sites hold uneven parts of 1,797 handwritten digits, in {out / 'sites'}.")
    say(f"The job asks for {digits.DIGITS} clusters, one for each digit.")
    columns = discover_columns(files, ignore=[digits.TRUTH], id_column=digits.ID)
    # Pixels share one unit, so they need no scaling.
    settings = {"id": digits.ID, "clusters": digits.DIGITS, "scale": "none"}
    tables = _cluster(files, dict(columns) | settings, out, fork_server)
    score = digits.agreement(tables, out)
    say("", f"Agreement with the true digits, which the clustering never saw: ARI {score:.2f}.")


def _cluster(
    files: list[Path], settings: dict[str, Any], out: Path, fork_server: ForkServer
) -> Mapping[str, Path]:
    """Run the job that `settings` describe, print its result, and return the files by site name."""
    from efdpc.cli.signals import run_until_signal
    from efdpc.cli.summary import say_clusters, say_notes_and_files, say_sites
    from efdpc.local.clustering import run_clustering
    from efdpc.local.tables import name_tables
    from efdpc.progress import Progress
    from efdpc_common.tasks.clustering.job import ClusteringJob

    job = ClusteringJob.checked(**settings)
    tables = name_tables(files, out)
    say(
        f"Clustering {count(len(job.columns.names), 'feature')} with a server, "
        f"{job.shufflers_to_start} shufflers and {count(len(tables), 'client')}."
    )
    with Progress() as progress:
        clustering = run_until_signal(run_clustering(tables, job, out, progress, fork_server))
    say_clusters(clustering, out)
    say_sites(clustering)
    say_notes_and_files(clustering, out)
    return tables
