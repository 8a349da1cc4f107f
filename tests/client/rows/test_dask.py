"""A site's passes on a real Dask cluster give what a single pass gives, under the same rules."""

import signal
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from efdpc.description.csv_file import description_table
from efdpc.local.ports import reserve_address
from efdpc_client.clustering.results import ClusteringKeeper
from efdpc_client.privacy.policy import Policy
from efdpc_client.rows import dask_executor
from efdpc_client.rows.dask_executor import check_cluster
from efdpc_client.site import Observer, Site
from efdpc_common.errors import InputError
from efdpc_common.reasons import Reason
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.description.findings import Description
from efdpc_common.tasks.description.job import DescribeJob, ProfileJob
from efdpc_common.tasks.training.job import FedAvgJob
from support.cluster import Cluster
from support.consortium import consortium
from support.models import split_at
from support.refusals import refused
from support.scoring import evaluating, model_of, scoring_in
from support.sites import OneSite
from support.tables import blobs

pytestmark = pytest.mark.slow

JOB = ClusteringJob(features=("x", "y"), clusters=3, deadline=30)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("dask"), stack)
        cluster.add_worker("steady")
        yield cluster


class Watching(Observer):
    """Calls `watch` with the progress of every pass."""

    def watch(self, phase, fraction):
        pass

    def progress(self, phase, fraction):
        self.watch(phase, fraction)


def write_parts(folder, rows, count, name="part"):
    folder.mkdir(exist_ok=True)
    for number, part in enumerate(np.array_split(rows, count)):
        ids = [f"{name}-{number}-{n}" for n in range(len(part))]
        table = pa.table({"id": ids, "x": part[:, 0], "y": part[:, 1]})
        pq.write_table(table, folder / f"{name}-{number:02}.parquet")
    return folder


def site_of(data, cluster=None, id_column="id", observer=None):
    out = data.parent / ("spread" if cluster else "single")
    dask = cluster and cluster.address
    return OneSite(data, out=out, id_column=id_column, dask=dask, observer=observer or Observer())


def both_rounds(site, job):
    return site.begin(job), site.next()


def labels(folder):
    files = sorted((folder / JOB.name / "labels").iterdir())
    return [line.split(",") for file in files for line in file.read_text().splitlines()[1:]]


def test_quality_is_that_of_a_single_pass_and_a_killed_worker_changes_nothing(tmp_path, cluster):
    random = np.random.default_rng(0)
    classes = np.sort(random.integers(9, size=60_000))  # so that no two files are alike
    rows = 4.5 * np.column_stack(np.divmod(classes, 3)) + random.normal(size=(len(classes), 2))
    data, job = write_parts(tmp_path / "data", rows, 12), JOB.but(clusters=9)
    single, spread = site_of(data), site_of(data, cluster)
    sent = [both_rounds(site, job)[1] for site in (single, spread)]
    quality = [
        100 * adjusted_rand_score(classes, [line[1] for line in labels(tmp_path / folder)])
        for folder in ("single", "spread")
    ]
    assert quality[0] > 85 and quality[1] > quality[0] - 2
    assert sent[0].memory.released == sent[1].memory.released
    broadcast = spread.federation.results(spread.job_id).broadcast
    keeper = ClusteringKeeper(job, Site(data, None, Policy(), "id"))
    keeper.keep(broadcast, sent[0].memory, tmp_path / "single" / JOB.name, lambda *_: None)
    assert labels(tmp_path / "single") == labels(tmp_path / "spread")

    observer = Watching()
    spread = site_of(data, cluster, None, observer)  # no ids, so that the pass is its first task
    spread.begin(job)
    cluster.add_worker("doomed")
    cluster.workers["doomed"].send_signal(signal.SIGSTOP)  # it takes files, and finishes none

    def sabotage(phase, fraction):
        if fraction and "doomed" in cluster.workers and cluster.busy("doomed"):
            cluster.kill("doomed")

    observer.watch = sabotage
    try:
        peaks = spread.answer()
        assert peaks.items == sent[1].items and "doomed" not in cluster.workers
    finally:
        if "doomed" in cluster.workers:  # or it would hold up the other tests
            cluster.kill("doomed")


@pytest.mark.parametrize("outputs", [1, 3])
def test_an_evaluation_gives_the_same_scores(cluster, tmp_path, outputs):
    rows, kinds = blobs(900, 0)
    data = tmp_path / "data"
    data.mkdir()
    for number, part in enumerate(np.array_split(np.arange(900), 4)):
        table = pa.table({"x0": rows[part, 0], "x1": rows[part, 1], "y": kinds[part]})
        pq.write_table(table, data / f"{number}.parquet")
    # So timid a classifier needs rounds of ranks.
    model = model_of(1e-5 * np.eye(2, outputs), np.zeros(outputs), ("0", "1", "2"))
    policy = Policy(tasks=("evaluate",), min_clients=1)
    single, spread = (
        scoring_in(OneSite(data, policy=policy, dask=dask).federation, evaluating(model))
        for dask in (None, cluster.address)
    )
    if model.classes:
        assert spread == single and spread.rounds_of_ranks
    else:
        assert spread.scorecard.model_dump() == pytest.approx(single.scorecard.model_dump())


@pytest.mark.parametrize(("odd", "outliers", "withheld"), [([3, 1e4], 1, 1), ([12, 12], 0, 5)])
def test_rows_that_stand_out_are_withheld_as_in_a_single_pass(
    tmp_path, cluster, odd, outliers, withheld
):
    rows = np.insert(blobs(300, 0)[0], [20, 250], [[np.nan, 1], odd], axis=0)
    data, job = write_parts(tmp_path / "data", rows, 6), JOB.but(missing="drop")
    expected, _ = both_rounds(site_of(data), job)
    totals, peaks = (one.disclosure for one in both_rounds(site_of(data, cluster), job))
    for name, values in expected.disclosure.totals.items():
        assert totals.totals[name] == pytest.approx(values, rel=1e-12)
    assert (totals.rows, totals.withheld, totals.incomplete) == (301, outliers, 1)
    assert (peaks.rows, peaks.withheld, peaks.incomplete) == (301, withheld, 1)
    assert peaks.peaks.masses.sum() == 301 - withheld and peaks.peaks.masses.min() >= job.min_rows


def test_no_row_is_released_twice(tmp_path, cluster):
    data = write_parts(tmp_path / "data", blobs(300, 0)[0], 3)
    site = site_of(data, cluster)
    site.begin(JOB.but(rounds=3, scale="none"))
    for path in list(data.iterdir()):
        path.rename(path.with_name(f"old-{path.name}"))
    write_parts(data, blobs(40, 1)[0], 20, name="new")  # each under min_rows
    second = site.next()
    assert second.disclosure.rows == 40 and second.disclosure.peaks.masses.min() >= JOB.min_rows
    with refused(Reason.TOO_FEW_ROWS, "fewer than min_rows"):
        site.next()
    with refused(Reason.ROWS_ALREADY_RELEASED, "released in job"):
        site.begin(JOB.but(scale="none"))


def test_the_gate_counts_cells_on_the_cluster(tmp_path, cluster):
    rows = np.insert(blobs(300, 0)[0], [20, 250], [[1, np.nan], [2, np.nan]], axis=0)
    site = site_of(write_parts(tmp_path / "data", rows, 3), cluster)
    site.once(JOB.but(missing="mean"))
    line = FedAvgJob(task="fedavg", name="line", model="linear", features=("x",), target="y")
    alone = site_of(tmp_path / "data")
    alone.once(JOB.but(missing="mean"))
    # Its totals would lack the two rows with no target, so the gate keeps their x in the sum.
    spread, single = (one.once(line.but(missing="mean")) for one in (site, alone))
    assert spread.rows == single.rows and len(spread.rows.grouping.moves) == 2
    assert spread.disclosure.totals["count"] == [302, 300]


def test_describe_and_profile_give_the_same_figures(tmp_path, cluster):
    rows = np.insert(blobs(600, 0)[0], [20, 250], [[1, np.nan], [2, 1e6]], axis=0)
    data = write_parts(tmp_path / "data", rows, 4)
    policy = Policy(tasks=("describe", "profile"), min_clients=1)
    profile = ProfileJob(task="profile", name="table", features=("y",))
    borders = np.sort(rows[:, 0])[[300, 302]] + 1e-9  # so that the second has values moved
    jobs = [DescribeJob(task="describe", features=("x", "y"))]
    jobs += [profile.with_model(split_at("x", border)) for border in borders]

    def tables(dask):
        site = OneSite(data, policy=policy, dask=dask)
        for job in jobs:
            both_rounds(site, job)
            found = Description.parse(site.federation.results(site.job_id).findings, "findings")
            yield found, description_table(found)[1]

    for (single, ours), (spread, theirs) in zip(tables(None), tables(cluster.address), strict=True):
        assert theirs == [pytest.approx(line) for line in ours]
        assert spread.columns[-1].overall.histogram == single.columns[-1].overall.histogram
        assert spread.columns[-1].overall.withheld == 1
    assert spread.moved == 2


def test_a_bad_cell_is_located_and_reaches_no_log(tmp_path, cluster):
    data = write_parts(tmp_path / "data", blobs(300, 0)[0], 3)
    bad = pa.table({"id": ["a", "b"], "x": ["1", "<5 secret"], "y": [1, 2]})
    pq.write_table(bad, data / "part-01.parquet")
    with pytest.raises(InputError, match=r'part-01.parquet, row 2, column "x": "<5 s') as caught:
        site_of(data, cluster).begin(JOB)
    assert "secret" not in caught.value.loggable + cluster.log.read_text()


def test_a_worker_that_sees_other_files_is_found_out(tmp_path, cluster):
    with pytest.raises(InputError, match="must see the site's files"):
        write_parts(tmp_path / "data", blobs(30, 0)[0], 1)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path)  # the path then means nothing where the worker stands
            check_cluster(
                cluster.address, [next((tmp_path / "data").iterdir()).relative_to(tmp_path)]
            )


def test_a_cluster_that_cannot_work_is_named_as_the_cause(tmp_path):
    data = write_parts(tmp_path / "data", blobs(30, 0)[0], 2)
    (tmp_path / "efdpc_client.py").write_text("raise ImportError('not installed')")

    def cause(job=JOB, watch=lambda *_: None):
        (observer := Watching()).watch = watch
        with refused(Reason.DASK_FAILED, "Dask cluster failed") as caught:
            site_of(data, cluster, observer=observer).begin(job)
        assert cluster.address not in str(caught.value)  # which the server hears
        return str(caught.value.cause)

    with ExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        assert "finished no file for 0.3 s" in cause(JOB.but(deadline=0.3))
        cluster.add_worker("bare", PYTHONPATH=str(tmp_path))
        assert "cannot import efdpc" in cause()
        with pytest.raises(InputError, match=r"Install efdpc\[dask\] \d"):
            check_cluster(cluster.address, [])
        cluster.kill("bare")
        cluster.client.close()
        assert "stopped answering" in cause(watch=lambda *_: cluster.scheduler.kill())


def test_workers_transform_their_rows_and_a_bad_cell_is_located(tmp_path, cluster):
    points, classes = blobs(600, 0)
    raw = np.column_stack([np.exp(points[:, 0]), points[:, 1]])
    data, job = write_parts(tmp_path / "data", raw, 3), JOB.but(transform={"x": "log"})
    totals, _ = both_rounds(site_of(data, cluster), job)
    assert totals.disclosure.totals["mean"] == pytest.approx(points.mean(axis=0))
    assert adjusted_rand_score(classes, [line[1] for line in labels(tmp_path / "spread")]) == 1
    write_parts(data, -raw[:1], 1, "wrong")
    with pytest.raises(InputError, match=r'wrong-00\.parquet, row 1, column "x"'):
        site_of(data, cluster).begin(job)


def test_a_wrong_address_or_a_missing_extra_says_what_to_do(monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_WAIT", 0.3)
    with ExitStack() as stack:
        unused = reserve_address(stack)
        with pytest.raises(InputError, match=f"Cannot connect to the Dask scheduler at {unused}"):
            check_cluster(unused, [])
        for address in ("", "scheduler", "tcp://"):
            with pytest.raises(InputError, match="not a scheduler's address"):
                check_cluster(address, [])
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(InputError, match=r"pip install 'efdpc\[dask\]'"):
            check_cluster(unused, [])


def test_dask_is_imported_only_when_asked_for():
    code = "import sys, efdpc.cli, efdpc_client.service; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert not {"dask", "distributed"} & set(loaded)


def test_a_client_with_a_cluster_joins_a_job_like_any_other(tmp_path, cluster):
    with consortium(tmp_path) as federation:
        site, (rows, classes) = federation.sites[0], blobs(600, 9)
        (federation.data(site) / "rows.csv").unlink()
        write_parts(federation.data(site), rows, 3)
        federation.launch(site, [*federation.command(site), "--dask", cluster.address])
        federation.revive()
        federation.wait(site, "joined")
        before = cluster.client.get_task_stream()
        status, _ = federation.run(job := federation.job())
        status.raise_unless_finished()
        assert len(cluster.client.get_task_stream()) - len(before) >= 9  # three passes, three files
        files = [federation.labels(site, job, f"part-{number:02}") for number in range(3)]
        found = np.concatenate([np.loadtxt(f, delimiter=",", skiprows=1)[:, 1] for f in files])
        assert adjusted_rand_score(classes, found) > 0.95
        assert not federation.events(site, "text")


def test_a_noisy_answer_is_the_very_same_on_dask(cluster, tmp_path):
    data = write_parts(tmp_path / "data", blobs(3000, 0)[0], count=4)
    job = JOB.but(epsilon=1, bounds={"*": (-5, 20)})
    policy = Policy(min_clients=1, epsilon=1)
    single, spread = (
        OneSite(data, policy=policy, dask=dask).once(job) for dask in (None, cluster.address)
    )
    assert spread.items == single.items and spread.disclosure.rows == 3000
