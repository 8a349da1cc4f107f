"""From a scenario file to its trials, and the mistakes caught before any process starts."""

import re
from pathlib import Path

import numpy as np
import pytest

from efdpc_common.tasks.columns import Columns
from efdpc_lab.netlab.results import Measurement
from efdpc_lab.netlab.run import ScenarioRun
from efdpc_lab.netlab.scenario import DEFAULT, Fault, LinkRule, Sweep, bundled, load_scenario
from efdpc_lab.netlab.shapes import PRESETS, Shape
from efdpc_lab.netlab.sites import Sites
from efdpc_lab.netlab.trials import running_order
from support.commands import efdpc_here
from support.tables import blobs, write_csv

MANUAL = Path(__file__).parents[3] / "docs" / "netlab.md"
DEMO = Sites.demo()


@pytest.fixture
def plan(tmp_path):
    def plan(text):
        (tmp_path / "lab.toml").write_text(text)
        return ScenarioRun(*load_scenario(str(tmp_path / "lab.toml")), DEMO).trials

    return plan


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_scenario_is_sound_and_listed(name):
    assert ScenarioRun(*load_scenario(name), DEMO).trials
    assert f"| `{name}` |" in MANUAL.read_text()
    assert name in "".join(efdpc_here("netlab", "--help").split())


def test_the_default_sweeps_round_trip_time_on_both_routes():
    points = {trial.point for trial in ScenarioRun(*load_scenario(DEFAULT), DEMO).trials}
    rtts = {point.rtt_ms for point in points}
    assert len(rtts) > 3
    assert {(p.route, p.rtt_ms) for p in points} == {
        (route, rtt) for route in ("direct", "ring") for rtt in rtts
    }


def test_the_manual_names_every_setting_and_column_and_its_example_is_sound(plan):
    text = MANUAL.read_text()
    names = {name for kind in (Sweep, LinkRule, Fault, Measurement) for name in kind.model_fields}
    assert not {*names, *PRESETS} - set(re.findall(r"`\[*([\w-]+)\]*`", text))
    assert plan(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])


def test_experiments_inherit_settings_and_run_every_combination(plan):
    trials = plan(
        """
        network = "mobile"
        repeats = 2
        [[experiment]]
        name = "a"
        rtt_ms = [0, 10]
        peaks = [16, 32]
        [[experiment]]
        name = "b"
        network = "lan"
        repeats = 1
        task = ["clustering", "fedavg"]
        route = ["direct", "ring"]
        """
    )
    once = [(0, 16), (0, 32), (10, 16), (10, 32)]
    assert [(t.point.rtt_ms, t.point.peaks) for t in trials[:8]] == once + once
    assert trials[0].shape("site-1", "server") == Shape(0, 40, 5)
    assert [(t.point.task, t.point.route, t.point.mbit_s) for t in trials[8:]] == [
        ("clustering", "direct", 1000),
        ("clustering", "ring", 1000),
        ("fedavg", "direct", 1000),  # once, since it has no route to choose
    ]


def test_trials_run_by_federation_and_then_by_repeat_with_their_points_shuffled(plan):
    trials = plan(f"clients = [3, 4]\nrtt_ms = {[*range(8)]}\nrepeats = 2")
    order = running_order(trials)
    assert order.keys() == {(3, 3), (4, 3)} and order == running_order(trials)
    assert [trial.repeat for trial in order[4, 3]] == [1] * 8 + [2] * 8
    rtts = [trial.point.rtt_ms for trial in order[4, 3]]
    assert rtts[8:] != rtts[:8] != sorted(rtts[:8]) == [*range(8)]


def test_link_rules_take_roles_members_and_one_direction_and_the_later_wins(plan):
    (trial,) = plan(
        """
        clients = 12
        rtt_ms = 7
        link = [
            { between = ["clients", "shufflers"], network = "mobile" },
            { between = ["site-1", "shuffler-2"], one_way = true, mbit_s = 1 },
        ]
        """
    )
    assert trial.shape("site-01", "shuffler-2") == Shape(100, 40, 1)
    assert trial.shape("shuffler-2", "site-01") == PRESETS["mobile"]
    assert trial.shape("site-10", "shuffler-2") == PRESETS["mobile"]
    assert trial.shape("site-01", "server") == Shape(7)


def test_dropouts_are_seeded_and_nested_and_lower_min_clients(plan):
    def gone(seed):
        trials = plan(f"seed = {seed}\nclients = 10\ndropouts = [2, 5]\nrepeats = 2")
        assert [trial.min_clients for trial in trials] == [8, 5, 8, 5]
        return [set(trial.faults[0].members) for trial in trials]

    few, many, few_again, _ = gone(0)
    assert len(few) == 2 and few < many and few != few_again
    assert gone(0) == gone(0) != gone(1)


def test_a_fault_parts_its_members_from_the_others_only():
    island = Fault(kind="partition", members=["site-1", "shuffler-1"])
    assert island.covers("site-1", "server") and island.covers("shuffler-2", "shuffler-1")
    assert not island.covers("site-1", "shuffler-1") and not island.covers("site-2", "server")
    one_link = Fault(kind="cut", members="site-1", others="server")
    assert one_link.covers("server", "site-1") and not one_link.covers("site-1", "shuffler-1")


def test_files_are_shared_out_without_losing_or_repeating_a_row(tmp_path):
    files = [write_csv(tmp_path / f"{n}.csv", blobs(10 + n, n)[0]) for n in range(2)]
    sites = Sites.read(files, Columns(features=("x", "y")), None)
    assert [hand.tolist() for hand in sites.deal(2, None, 0)] == [[*range(10)], [*range(10, 21)]]
    assert sorted(np.concatenate(sites.deal(5, None, 0))) == [*range(21)]
    first, second = sites.deal(2, 50, 0)
    assert len(first) == len(second) == 50 and first.max() < 10 <= second.min()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rtt_ms = [", "not valid TOML"),
        ("loss = 0.01", "loss: no such setting"),
        ("version = 2", "upgrade efdpc"),
        ("rtt_ms = [10, -1]", "rtt_ms.1: Input should be greater than or equal to 0"),
        ("rtt_ms = nan", "rtt_ms"),
        ('rtt_ms = "50ms"', "rtt_ms.0: Input should be a valid number"),
        ("rtt_ms = []", "give at least one value"),
        ("rtt_ms = [5, 5]", "set repeats"),
        ('network = "wifi"', "'mobile'"),
        ("clients = true", "clients.0: Input should be a valid integer"),
        (f"rtt_ms = {[*range(100)]}\nrepeats = 100", "10,000 trials; the limit is 2,000"),
        ("#" * 70_000, "at most 65,536 bytes"),
        ('[[experiment]]\nname = "a"\n[[experiment]]\nname = "a"', "rename one"),
        ('[[experiment]]\nname = "=cmd()"', "experiment.0.name: must be"),
        ("dropouts = 3", "leaves none of 3 clients"),
        ("min_clients = 4", "min_clients is 4"),
        ("peaks = 2", "raise peaks"),
        ("rows = 4", "would have 4 rows, and needs 5"),
        ("rows = 10_000_000", "limit of 100,000,000 cells"),
        ('link = [{ between = ["site-1", "server"] }]', "give network, rtt_ms"),
        ('link = [{ between = ["north", "server"], rtt_ms = 1 }]', '"site-N"'),
        ('link = [{ between = ["site-1", "site-2"], rtt_ms = 1 }]', "covers no link"),
        ('fault = [{ kind = "cut", members = "site-4" }]', "there are 3 clients"),
        ('fault = [{ kind = "late", members = "site-1" }]', "needs seconds"),
        ('fault = [{ kind = "vanish", members = "server" }]', "is for clients"),
        ('fault = [{ kind = "vanish", members = "site-1", seconds = 1 }]', "takes no seconds"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_scenario_is_refused_by_name(tmp_path, text, words):
    (tmp_path / "lab.toml").write_text(text)
    printed = efdpc_here("netlab", tmp_path / "lab.toml", "--out", tmp_path / "out", expect=2)
    assert words in printed and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("latncy", "Give one of faults, fedavg, latency"),
        ("absent.toml", "absent.toml: No such file"),
        ("a.csv lab.toml", "before the tables"),
        ("a.csv a.csv", "the same file"),
        ("--truth kind", "need your own files"),
        ("a.csv --truth knd", '--truth knd: no file has a column "knd"'),
        ("a.csv --truth kind", 'some rows have no "kind"'),
        ("fedavg a.csv --ignore kind", "Name their column with --truth"),
        ("--out .", "results.csv is not netlab's"),
    ],
)
def test_a_bad_command_is_refused_by_name(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "a.csv", [[n, "a" * (n % 3)] for n in range(20)], ["x", "kind"])
    (tmp_path / "results.csv").write_text("mine")
    assert words in efdpc_here("netlab", "--out", "out", *arguments.split(), expect=2)
