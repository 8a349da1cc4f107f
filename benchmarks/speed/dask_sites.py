"""Sites that run their passes on a local Dask cluster, beside the same sites in a single pass."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from distributed import LocalCluster
from threadpoolctl import threadpool_limits

from benchmarks.quality.datasets import Data, load, split
from benchmarks.quality.scoring import score
from benchmarks.speed.mixture import mixture
from benchmarks.speed.table import BESIDE, Table, by_speed
from benchmarks.speed.timing import Bench, Sample
from efdpc.in_process import InProcessFederation
from efdpc_client.privacy.policy import Policy
from efdpc_client.site import Site
from efdpc_common.tasks.clustering.job import ClusteringJob

SITES = 10
FILES = 4  # at each site
LARGE = 4_000_000  # rows, at one site


def _write(data: Data, folder: Path, count: int, seed: int) -> tuple[list[Path], np.ndarray]:
    """Each site's folder, and the classes in the order of the files."""
    shutil.rmtree(folder, ignore_errors=True)
    sites = split(data.classes, count, 0.9, seed)
    folders = [folder / f"site-{number}" for number in range(count)]
    for site, members in zip(folders, sites, strict=True):
        site.mkdir(parents=True)
        for number, part in enumerate(np.array_split(members, FILES)):
            columns = {f"x{j}": column for j, column in enumerate(data.rows[part].T.copy())}
            pq.write_table(pa.table(columns), site / f"{number}.parquet")
    return folders, data.classes[np.concatenate(sites)]


def _labels(folders: list[Path], job: ClusteringJob, dask: str | None) -> tuple[np.ndarray, float]:
    """Every row's cluster, and the seconds that the sites took, one after another."""
    policy = Policy(min_clients=1)
    sites = {data.name: Site(data, data.with_suffix(".out"), policy, dask=dask) for data in folders}
    federation = InProcessFederation(sites)
    job_id = federation.submit(job)
    began = time.perf_counter()
    for client in sites:
        federation.ask(job_id, client)
    seconds = time.perf_counter() - began
    federation.end_round(job_id)
    began = time.perf_counter()
    for client in sites:
        federation.tell(job_id, client)
    seconds += time.perf_counter() - began
    files = [file for site in sites.values() for file in sorted(site.out.glob("*/labels/*.csv"))]
    return np.concatenate([pyarrow.csv.read_csv(file)["cluster"] for file in files]), seconds


def _compare(
    bench: Bench, data: Data, count: int, address: str
) -> tuple[list[float], list[Sample]]:
    """The mean ARI and the seconds of `count` sites, in a single pass and on Dask."""
    features = tuple(f"x{j}" for j in range(data.rows.shape[1]))
    job = ClusteringJob(features=features, clusters=data.k, scale="none")
    quality, seconds = defaultdict(list), defaultdict(list)
    for seed in range(bench.repeats):
        folders, classes = _write(data, bench.scratch / "sites", count, seed)
        for dask in (None, address):
            labels, took = _labels(folders, job, dask)
            quality[dask].append(score(classes, labels)["ari"])
            seconds[dask].append(took)
    return list(map(mean, quality.values())), list(map(Sample, seconds.values()))


def measure(bench: Bench) -> Iterator[Table]:
    workers = min(os.cpu_count() or 1, FILES)
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            worker_dashboard_address="127.0.0.1:0",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        threadpool_limits(1),
    ):
        address, lines = cluster.scheduler_address, []
        for name in ("d31", "s3", "mnist"):
            quality, _ = _compare(bench, load(name, bench.data), SITES, address)
            lines.append((name, *(f"{ari:.1f}" for ari in quality)))
        title = f"Mean ARI, {SITES} sites of {FILES} Parquet files"
        yield Table(title, ("Set", "Single pass", "On Dask"), lines)
        _, (single, spread) = _compare(bench, mixture(LARGE), 1, address)
        line = by_speed(f"{LARGE:,} × 16 on {workers} workers", spread, "A single pass", single)
        yield Table("One site's pass and labelling on Dask", BESIDE, [line])
