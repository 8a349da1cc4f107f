"""A client's pass over its rows, beside other ways to summarise a stream. One thread, CPU time."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from time import process_time

import numpy as np
from sklearn.cluster import Birch, MiniBatchKMeans
from threadpoolctl import threadpool_limits

from benchmarks.quality.datasets import load
from benchmarks.speed.mixture import mixture
from benchmarks.speed.table import BESIDE, Table, by_speed, by_time
from benchmarks.speed.timing import Bench, Sample
from efdpc import MicroClusters
from efdpc_common.geometry.batches import rebatch
from efdpc_common.storage.arrays import Floats

CENTRES = 128
_RADIUS = 5.0  # a little over a cluster's in the mixture, so that Birch and DBSTREAM stay small


def _ours(batches: list[Floats]) -> None:
    summary = MicroClusters(CENTRES)
    for batch in batches:
        summary.partial_fit(batch)


def _mini_batch(batches: list[Floats]) -> None:
    model = MiniBatchKMeans(CENTRES, batch_size=len(batches[0]), random_state=0)
    for batch in batches:
        model.partial_fit(batch)


def _product(batches: list[Floats]) -> None:
    centres = batches[0][:CENTRES]
    for batch in batches:
        (batch @ centres.T).argmax(axis=1)


def _birch(batches: list[Floats]) -> None:
    model = Birch(threshold=_RADIUS, n_clusters=None, compute_labels=False)
    for batch in batches:
        model.partial_fit(batch)


def _dbstream(batches: list[Floats]) -> None:
    from river.cluster import DBSTREAM

    model = DBSTREAM(clustering_threshold=1.5 * _RADIUS)
    for batch in batches:
        for row in batch.tolist():
            model.learn_one(dict(enumerate(row)))


def _compare(bench: Bench, name: str, rows: Floats, slow_peers: bool) -> list:
    batches = list(rebatch([rows]))
    works = {work.__name__: partial(work, batches) for work in (_ours, _mini_batch, _product)}
    # These take minutes over all the rows, so they get a few batches and their time is scaled up.
    slow = {"Birch": (_birch, 8)} if slow_peers else {}
    if slow_peers and find_spec("river"):
        slow["river's DBSTREAM"] = (_dbstream, 1)
    works |= {peer: partial(work, batches[:count]) for peer, (work, count) in slow.items()}
    took = bench.in_turns(works, process_time)
    name, ours = f"{name}, {rows.dtype}", took["_ours"]
    lines = [
        by_speed(name, ours, "`MiniBatchKMeans.partial_fit`", took["_mini_batch"]),
        by_time(name, ours, "One product and argmax a batch", took["_product"]),
    ]
    for peer, (_, count) in slow.items():
        seen = sum(map(len, batches[:count]))
        scaled = Sample(seconds * len(rows) / seen for seconds in took[peer].values)
        lines.append(by_speed(name, ours, f"{peer}, scaled up from {seen:,} rows", scaled))
    return lines


def measure(bench: Bench) -> Iterator[Table]:
    sets = {"MNIST": load("mnist", bench.data).rows, "1,000,000 × 16": mixture(1_000_000).rows}
    lines = []
    with threadpool_limits(1):
        for name, rows in sets.items():
            lines += _compare(bench, name, rows.astype(np.float32), slow_peers=False)
            lines += _compare(bench, name, rows, slow_peers=name != "MNIST")
    note = "" if find_spec("river") else " (for DBSTREAM, install 'efdpc[bench]')"
    yield Table(f"Client pass, {CENTRES} micro-clusters{note}", BESIDE, lines)
