"""`efdpc run`, as real processes, from files to results."""

import json
import signal
import time

import numpy as np
import psutil
import pytest
from sklearn.metrics import adjusted_rand_score

from efdpc import FederatedDPC
from support.commands import efdpc, efdpc_here, processes_of, start
from support.tables import benchmark_file, blobs, clusters_in, read_csv, write_csv

NAMES = ("north", "south", "east")


def labels_of(out, names=NAMES):
    return clusters_in(*(out / "labels" / f"{name}.csv" for name in names))


def test_dermatology_over_three_files(tmp_path, efdpc_locally):
    header, *rows = [
        line.split(",") for line in benchmark_file("dermatology.csv").read_text().split()
    ]
    parts = [rows[n::3] for n in range(3)]
    files = [
        write_csv(tmp_path / f"{n}.csv", part, header) for n, part in zip(NAMES, parts, strict=True)
    ]
    out = tmp_path / "result"
    efdpc_locally("run", *files, "--clusters", 6, "--ignore", "label", "--out", out)
    assert adjusted_rand_score([row[-1] for part in parts for row in part], labels_of(out)) >= 0.7


@pytest.mark.parametrize(
    ("route", "shufflers", "scale", "labels", "order"),
    [
        ("ring", 2, "none", "auto", (2, 0, 1)),
        ("direct", 3, "standard", "graph", (1, 2, 0)),
        ("ring", 5, "standard", "peaks", (0, 1, 2)),
    ],
)
def test_processes_and_the_estimator_give_the_same_labels(
    tmp_path, monkeypatch, efdpc_locally, route, shufflers, scale, labels, order
):
    """Clusters overlap here, so the least difference in a peak would move some row."""
    random, sizes = np.random.default_rng(shufflers), [5000, 300, 900]
    rows = random.normal(size=(sum(sizes), 4)) + 2 * np.eye(4)[random.integers(4, size=sum(sizes))]
    sites = np.repeat(np.arange(3), sizes)
    files = [write_csv(tmp_path / f"{NAMES[n]}.csv", rows[sites == n], "abcd") for n in order]
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    efdpc_locally(
        *("run", *files, "--clusters", 4, "--seed", 7, "--peaks", 48, "--labels", labels),
        *("--route", route, "--shufflers", shufflers, "--scale", scale, "--out", tmp_path / "out"),
    )
    model = FederatedDPC(4, n_peaks=48, labels=labels, scale=scale, random_state=7)
    assert np.array_equal(labels_of(tmp_path / "out"), model.fit(rows, sites=sites).labels_)
    stored = json.loads((tmp_path / "out" / "model.json").read_text())
    assert stored["global_peaks"] == model.cluster_centers_.tolist()


def test_awkward_columns_in_any_order_then_predict_and_recluster(tmp_path):
    """Only the tiny and the offset column tell the clusters apart."""
    header, truths, pooled = ["id", "tiny", "offset", "huge", "same"], [], []
    for number, name in enumerate(NAMES):
        points, truth = blobs(200, number)
        huge = 1e12 * (points.sum(axis=1) > 6) + points[:, 0]
        values = np.column_stack([points[:, 0] * 1e-9, points[:, 1] + 1e9, huge, np.full(200, 0.1)])
        table = [[f"{n:04}", *row] for n, row in enumerate(values.tolist())]
        turn = [(column + number) % 5 for column in range(5)]
        write_csv(
            tmp_path / f"{name}.csv",
            [[r[c] for c in turn] for r in table],
            [header[c] for c in turn],
        )
        truths += truth.tolist()
        pooled.append(values)
    files, out = [f"{name}.csv" for name in NAMES], tmp_path / "out"
    done = efdpc(
        "run", *files, "--id", "id", "--out", "out", scratch=tmp_path / "tmp", cwd=tmp_path
    )

    assert adjusted_rand_score(truths, labels_of(out)) == 1
    scaling, pooled = json.loads((out / "model.json").read_text())["scaling"], np.vstack(pooled)
    assert scaling["centre"] == pytest.approx(pooled.mean(axis=0), rel=1e-13, abs=0)
    assert scaling["spread"][:3] == pytest.approx(pooled.std(axis=0)[:3], rel=1e-9, abs=0)
    lines = read_csv(out / "labels" / "south.csv")
    assert list(lines[0]) == ["id", "cluster", "membership", "far"]
    assert [line["id"] for line in lines] == [f"{n:04}" for n in range(200)]
    for shown in ("3 clusters in 600 rows", "What left each site", "report.html", '"same"'):
        assert shown in done.stdout
    figures = json.loads((out / "run.json").read_text())
    phases = ["start", "scaling", "local peaks", "shuffle", "global peaks", "labelling"]
    assert [phase["name"] for phase in figures["phases"]] == phases
    assert all(phase in done.stderr for phase in ("start", "local peaks", "shuffle"))
    for site in figures["sites"]:  # what the client counted is what the shufflers took
        links = [link for link in figures["links"] if link["sender"] == site["name"]]
        assert site["bytes"] == sum(link["bytes"] for link in links) > 0

    south = (out / "labels" / "south.csv").read_text()
    assert efdpc_here("predict", out / "model.json", tmp_path / "south.csv", "--id", "id") == south
    write_csv(tmp_path / "new.csv", [[0, 1e9, 0, 0.1], [0, "x", 0, 0]], header[1:])
    assert efdpc_here("predict", out, tmp_path / "new.csv", expect=2).startswith("error: ")

    (tmp_path / "east.csv").unlink()
    before, beside = (out / "model.json").read_bytes(), tmp_path / "deep" / "beside"
    efdpc_here("recluster", out, "--clusters", 1, "--out", beside)
    efdpc_here("recluster", beside, "--clusters", 2)  # it finds the tables from there too
    assert set(labels_of(beside, NAMES[:2])) == {0, 1}
    assert (out / "model.json").read_bytes() == before
    assert "east.csv was not made again" in efdpc_here("recluster", out, "--clusters", 2)
    assert json.loads((out / "model.json").read_text())["clusters"] == [0, 1]
    assert set(labels_of(out, NAMES[:2])) == {0, 1}
    assert [path.name for path in (out / "labels-outdated").iterdir()] == ["east.csv"]
    before = (out / "model.json").read_bytes()
    assert "999" in efdpc_here("recluster", out, "--clusters", 999, expect=2)
    assert (out / "model.json").read_bytes() == before


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_missing_cells_and_a_text_column(tmp_path, efdpc_locally, missing):
    files = []
    for number in range(2):  # two folders that hold a file of the same name
        points, truth = blobs(90, number)
        table = [
            [*row, "b" if kind == 1 else "a"]
            for row, kind in zip(points.tolist(), truth, strict=True)
        ]
        table[3][0] = ""
        (folder := tmp_path / NAMES[number]).mkdir()
        files.append(write_csv(folder / "data.csv", table, ["x", "y", "ward"]))
    said = efdpc_locally(
        *("run", *files, "--missing", missing, "--one-hot", "ward", "--clusters", 3),
        *("--shufflers", 2, "--out", tmp_path / "out"),
    )
    assert "north-data has 1 row with missing cells" in said and "two sites" in said
    lines = read_csv(tmp_path / "out" / "labels" / "south-data.csv")
    assert [n for n, line in enumerate(lines) if not line["cluster"]] == [3] * (missing == "drop")
    assert len(lines) == 90


@pytest.mark.slow
def test_lanes_and_a_broadcast_of_over_4_mib(tmp_path, efdpc_locally):
    centres = np.random.default_rng(0).normal(size=(3, 5000))
    tables = [blobs(130, seed, centres) for seed in range(2)]
    for name, (rows, _) in zip(NAMES, tables, strict=False):
        np.save(tmp_path / f"{name}.npy", rows)
    efdpc_locally(
        *("run", *tmp_path.glob("*.npy"), "--clusters", 3, "--min-rows", 1, "--shufflers", 2),
        *("--labels", "graph", "--scale", "none", "--out", tmp_path / "out"),
    )
    links = json.loads((tmp_path / "out" / "run.json").read_text())["links"]
    for phase in ("local peaks", "shuffle", "labelling"):
        assert max(link["bytes"] for link in links if link["phase"] == phase) > 4 * 2**20
    truth = np.concatenate([truth for _, truth in tables])
    assert adjusted_rand_score(truth, labels_of(tmp_path / "out", NAMES[:2])) == 1


@pytest.mark.slow
def test_mnist_from_ten_npy_sites(tmp_path, efdpc_locally):
    """A thousand images at each site are enough to find the digits. The benchmarks use all."""
    with np.load(benchmark_file("mnist.npz")) as mnist:
        x, y = mnist["x"][:10_000], mnist["y"][:10_000]
    names = [f"site{n}" for n in range(10)]
    for name, part in zip(names, np.split(x, 10), strict=True):
        np.save(tmp_path / f"{name}.npy", part)
    efdpc_locally(
        *("run", *tmp_path.glob("*.npy"), "--clusters", 10, "--scale", "none"),
        *("--out", tmp_path / "out"),
    )
    assert adjusted_rand_score(y, labels_of(tmp_path / "out", names)) > 0.55


@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [
        ("command", signal.SIGINT, 130),
        ("command", signal.SIGKILL, -9),
        ("shuffler", signal.SIGKILL, 1),
    ],
)
def test_no_process_or_key_outlives_ctrl_c_or_a_crash(tmp_path, victim, number, code):
    table, scratch = write_csv(tmp_path / "private-name.csv", blobs(99, 0)[0]), tmp_path / "tmp"
    command = start("run", table, "--shufflers", 2, "--out", tmp_path / "out", scratch=scratch)
    try:
        while "start" not in (line := command.stderr.readline()):
            assert line, "it ended early"
        (fork_server,) = psutil.Process(command.pid).children()
        members = {" ".join(child.cmdline()).split()[1]: child for child in fork_server.children()}
        members["client"].suspend()  # so that the job cannot end first
        for role in ("server", "shuffler"):
            assert "private-name" not in str([members[role].cmdline(), members[role].environ()])
        (members.get(victim) or command).send_signal(number)
        assert command.wait(60) == code
        errors = command.communicate(timeout=60)[1]
        deadline = time.monotonic() + 30
        while processes_of(scratch) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not processes_of(scratch)
    finally:
        for process in processes_of(scratch):
            process.kill()
    assert "Traceback" not in errors and ("killed by signal 9" in errors) == (victim == "shuffler")
    assert not list(scratch.iterdir()) and not (tmp_path / "out").exists()
