"""`efdpc audit` on awkward files and settings."""

import re

import numpy as np
import pytest

from efdpc import FederatedDPC
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_lab.audit.releases import release
from support.commands import efdpc_here
from support.tables import blobs, clusters_in, write_csv


@pytest.mark.slow
def test_unsafe_settings_on_two_small_files_of_one_feature_are_called_exposed(tmp_path):
    files = [
        write_csv(tmp_path / f"{size}.csv", blobs(size, size)[0][:, :1], ["x"]) for size in (3, 45)
    ]
    options = "--min-rows 1 --peaks 32 --labels peaks --route direct --shufflers 2 --repeats 2"
    policy = tmp_path / "policy.toml"
    policy.write_text(
        'tasks = ["clustering"]\nmin_clients = 2\nmin_rows = 1\nrelease_again = true\n'
    )
    flags = [*options.split(), "--policy", policy, "--out", tmp_path / "out"]
    printed = efdpc_here("audit", *files, *flags)
    assert re.findall(r"^(\d)\. .*\[exposed\]", printed, re.MULTILINE) == ["1", "4", "5"]
    assert re.search(r"^6\. .*\[hidden\]", printed, re.MULTILINE)  # The policy allows no training.
    for advice in ("Use --route ring", "Use release_again = false", "would decline this job"):
        assert advice in " ".join(printed.split())


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((4, 60), "", "has 4 usable rows, fewer than min_rows = 5"),
        ((10, 11), "", "needs 40 rows in all"),
        ((60, 61), "--sample-rows 10", "Raise --sample-rows"),
        ((60, 61), "--shufflers 7", "at most 6 shufflers"),
        ((60, 61), "--truth nothing", "--truth"),
        ((60, 61), "--clusters 300", "at most 256 peaks"),
        ((60, 61), "--policy nothing.toml", "nothing.toml: No such file"),
        ((), "--id patient", "need your own files"),
        (range(5, 56), "", "at most 50 files"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, sizes, options, message):
    files = [write_csv(tmp_path / f"{size}.csv", blobs(size, 0)[0]) for size in sizes]
    out = tmp_path / "out"
    assert message in efdpc_here("audit", *files, *options.split(), "--out", out, expect=2)
    assert not out.exists()


def test_a_runs_report_is_not_overwritten(tmp_path):
    (tmp_path / "pool.json").write_text("{}")
    assert "would be lost" in efdpc_here("audit", "--out", tmp_path, expect=2)


def test_what_the_audit_computes_in_one_process_is_what_real_clients_release(tmp_path):
    sites = [blobs(200, seed)[0] for seed in range(3)]
    sites[0][9], sites[1][7] = [3, 1e6], [12, 12]  # one wild row, and one that needs cover
    files = [write_csv(tmp_path / f"{n}.csv", rows) for n, rows in enumerate(sites)]
    efdpc_here("run", *files, "--clusters", 3, "--labels", "graph", "--out", tmp_path / "out")
    real = Pool.load(tmp_path / "out" / "pool.json").peaks.sorted()
    computed = release(sites, ClusteringJob(features=("x", "y"))).pool.sorted()
    assert real.masses.sum() == 600 - 1 - 5
    assert (real.masses == computed.masses).all() and real.means == pytest.approx(computed.means)
    estimator = FederatedDPC(3, labels="graph", scale="standard")
    estimator.fit(np.concatenate(sites), sites=np.repeat(range(3), 200))
    assert (estimator.labels_ == clusters_in(*sorted((tmp_path / "out/labels").iterdir()))).all()
