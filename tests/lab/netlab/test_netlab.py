"""`efdpc netlab` from files to its report. One federation serves all but the last test."""

import json
import re
import signal
from itertools import pairwise

import numpy as np
import pytest

from browser import chromium, visit  # noqa: F401
from support.commands import efdpc, processes_of, start
from support.tables import blobs, read_csv, write_csv

pytestmark = pytest.mark.slow

TITLE = "<script>alert(1)</script> & co"
SCENARIO = f"""
title = "{TITLE}"
shufflers = 2
peaks = 16
scale = "none"

[[experiment]]
name = "latency"
rtt_ms = [0, 200]
route = ["direct", "ring"]

[[experiment]]
name = "cold"
rtt_ms = 100
connections = "cold"

[[experiment]]
name = "fedavg"
task = "fedavg"
scale = "standard"
rounds = 2
rtt_ms = 50

[[experiment]]
name = "thin"
link = [{{ between = ["site-2", "shufflers"], one_way = true, mbit_s = 0.05 }}]

[[experiment]]
name = "mended"
fault = [
    {{ kind = "late", members = "site-1", seconds = 0.5 }},
    {{ kind = "cut", members = "shuffler-2", seconds = 1 }},
    {{ kind = "vanish", members = "site-3", after = "frozen" }},
]

[[experiment]]
name = "lost"
deadline = 0.5
fault = [{{ kind = "partition", members = "site-1", others = "shuffler-2" }}]

[[experiment]]
name = "dropouts"
dropouts = 1
deadline = 6

[[experiment]]
name = "reconnect"
fault = [{{ kind = "cut", members = "site-2", after = "frozen", seconds = 1.5 }}]

[[experiment]]
name = "rows"
rows = [20, 2000]
"""


def write_sites(folder, count):
    files = []
    for number in range(count):
        points, truth = blobs(60 + 30 * number, number)
        rows = [[*point, "abc"[kind]] for point, kind in zip(points.tolist(), truth, strict=True)]
        files.append(write_csv(folder / f"{number}.csv", rows, ["x", "y", "kind"]))
    return files


class Lab:
    def __init__(self, out, printed):
        self.out, self.printed = out, printed
        self.json = json.loads((out / "netlab.json").read_text())

    def trials(self, experiment):
        return [row for row in self.json["results"] if row["experiment"] == experiment]

    def of(self, table, trial):
        return [row for row in self.json[table] if row["trial"] == trial["trial"]]

    def phase(self, trial, member, phase):
        spans = self.of("timeline", trial)
        return next(s for s in spans if (s["member"], s["phase"]) == (member, phase))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("netlab")
    (folder / "lab.toml").write_text(SCENARIO)
    command = ["netlab", folder / "lab.toml", *write_sites(folder, 3), "--truth", "kind"]
    done = efdpc(*command, "--out", folder / "out", scratch=folder / "tmp")
    return Lab(folder / "out", done.stdout)


def test_the_tables_are_tidy_and_agree_with_the_json(lab):
    assert lab.json["version"] == 1 and "Packet loss is not modelled" in lab.printed
    for table in ("results", "timeline", "links"):
        lines = read_csv(lab.out / f"{table}.csv")
        assert [list(line) for line in lines] == [list(row) for row in lab.json[table]]
    first = read_csv(lab.out / "results.csv")[:4]
    assert [(line["rtt_ms"], line["route"], line["clients"]) for line in first] == [
        (rtt, route, "3") for rtt in ("0", "200") for route in ("direct", "ring")
    ]
    assert [float(line["seconds"]) for line in first] == [
        row["seconds"] for row in lab.trials("latency")
    ]


def test_every_hop_of_a_round_passes_a_proxy(lab):
    """The floors are the hops that no tuning can remove."""
    for trial in lab.trials("latency")[2:]:
        rtt, hops = 0.199, 2 if trial["route"] == "ring" else 1
        assert trial["collecting_seconds"] >= 1.5 * rtt
        assert trial["shuffling_seconds"] >= (hops + 1) / 2 * rtt
        assert trial["closing_seconds"] >= rtt
        assert (trial["outcome"], trial["cohort"], trial["ari"]) == ("finished", 3, 1)
    assert [fit["settings"]["route"] for fit in lab.json["fits"]] == ["direct", "ring"]


def test_each_party_has_its_phases_in_order(lab):
    trial = lab.trials("latency")[-1]
    for member, phases in [
        ("server", ["collecting", "shuffling", "computing"]),
        ("shuffler-2", ["collecting", "shuffling"]),
        ("site-3", ["computing", "uploading", "waiting", "using the result"]),
    ]:
        own = [span for span in lab.of("timeline", trial) if span["member"] == member]
        assert [span["phase"] for span in own] == phases
        assert all(a["end"] == b["start"] for a, b in pairwise(own))
        assert own[-1]["end"] <= trial["seconds"] + 0.001


def test_lanes_cross_between_shufflers_only_on_the_ring(lab):
    def between_shufflers(trial):
        links = lab.of("links", trial)
        assert sum(link["bytes"] for link in links) == trial["wire_bytes"]
        return sum(k["bytes"] for k in links if k["sender"][:-1] == k["receiver"][:-1])

    direct, ring = lab.trials("latency")[:2]
    assert between_shufflers(direct) < 500 and between_shufflers(ring) > 2 * ring["payload_bytes"]


def test_an_upload_does_not_depend_on_a_clients_rows(lab):
    few, many = lab.trials("rows")
    assert few["payload_bytes"] == many["payload_bytes"] > 3000
    for trial in (few, many):  # the rest is headers and pings
        assert 0 < trial["upload_bytes"] - trial["payload_bytes"] < 2000


def test_cold_connections_pay_for_handshakes_and_warm_ones_do_not(lab):
    (cold,), warm = lab.trials("cold"), lab.trials("latency")[-1]
    assert cold["collecting_seconds"] >= 3.5 * 0.099
    assert cold["upload_bytes"] > warm["upload_bytes"] + 1500  # certificates


def test_fedavg_pays_the_latency_in_every_round(lab):
    (trial,) = lab.trials("fedavg")
    assert trial["released"] == 4 and trial["accuracy"] > 0.9  # with scaling and scoring
    assert trial["seconds"] >= 4 * 2.5 * 0.05


def test_a_thin_uplink_slows_its_client(lab):
    (trial,) = lab.trials("thin")
    upload = lab.phase(trial, "site-2", "uploading")
    assert upload["end"] - upload["start"] >= trial["payload_bytes"] / 2 * 8 / 50_000


def test_a_round_outlives_a_late_client_a_cut_and_a_client_that_leaves_after_submitting(lab):
    (trial,) = lab.trials("mended")
    assert (trial["outcome"], trial["cohort"], trial["agreement"]) == ("finished", 3, 1)
    assert lab.phase(trial, "site-1", "computing")["start"] >= 0.49
    assert trial["collecting_seconds"] >= 0.9
    gone = lab.phase(trial, "site-3", "vanish")
    assert gone["start"] >= 0.9 and gone["end"] == pytest.approx(trial["seconds"], abs=0.002)


def test_the_time_includes_a_client_that_must_reconnect_for_its_model(lab):
    (trial,) = lab.trials("reconnect")
    assert lab.phase(trial, "site-2", "using the result")["start"] >= 1.49


def test_a_failed_job_is_a_result_with_its_reason(lab):
    (trial,) = lab.trials("lost")
    assert (trial["outcome"], trial["released"], trial["ari"]) == ("failed", 0, None)
    # On a very busy machine, a shuffler may miss so short a deadline too.
    assert re.search("site-1|did not answer", trial["reason"]) and "Failed: " in lab.printed


def test_a_dropout_costs_the_deadline_and_its_rows_are_scored_too(lab):
    (trial,) = lab.trials("dropouts")
    assert (trial["outcome"], trial["cohort"], trial["ari"]) == ("finished", 2, 1)
    assert trial["seconds"] >= 6
    (gone,) = [span["member"] for span in lab.of("timeline", trial) if span["phase"] == "vanish"]
    assert not any(link["bytes"] for link in lab.of("links", trial) if link["sender"] == gone)


def test_the_report_draws_offline_and_fits_a_phone(lab, visit):  # noqa: F811
    page = visit(lab.out / "report.html", width=390)
    assert page.inner_text("h1") == TITLE
    assert "Packet loss is not modelled" in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".chart .main-svg:first-child").count() == page.locator(".chart").count()
    traces = page.evaluate("document.getElementById('chart-1-1').data")
    lines = [trace["y"] for trace in traces if "lines" in trace["mode"]]
    assert np.transpose(lines).ravel().tolist() == [t["seconds"] for t in lab.trials("latency")]
    assert page.locator("#experiment-5 .close-up[open] .lane .fault").count() == 3
    assert lab.trials("lost")[0]["reason"] in page.inner_text("#experiment-6 .notice")


def test_ctrl_c_keeps_the_finished_trials_and_leaves_nothing_running(tmp_path):
    (tmp_path / "lab.toml").write_text(
        'shufflers = 2\n[[experiment]]\nname = "quick"\n[[experiment]]\nname = "stuck"\n'
        'deadline = 3600\nfault = [{ kind = "vanish", members = "site-1" }]'
    )
    command = ["netlab", tmp_path / "lab.toml", *write_sites(tmp_path, 1), "--ignore", "kind"]
    process = start(*command, "--out", tmp_path / "out", scratch=tmp_path / "tmp")
    try:
        assert any("quick" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 130 and "Traceback" not in errors
    assert not processes_of(tmp_path / "tmp") and not list((tmp_path / "tmp").iterdir())
    (line,) = read_csv(tmp_path / "out" / "unfinished" / "results.csv")
    assert (line["experiment"], line["ari"], line["agreement"]) == ("quick", "", "1")
