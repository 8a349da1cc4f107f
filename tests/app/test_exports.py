"""Whole commands on files from different tools, and the flags that their messages name."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import efdpc_client.tables
from efdpc.cli import app
from efdpc.cli.options import flags_of
from efdpc.local.target import target_settings
from efdpc_common.diagnostics import Setting
from efdpc_common.errors import InputError
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import Scaling
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.trained import Trained
from efdpc_lab.audit.subject import load_subject
from efdpc_lab.netlab.sites import Sites
from support.commands import efdpc_here
from support.exports import pasted, save, save_text
from support.members import Members
from support.tables import read_csv
from support.training import train

COMMANDS = get_command(app).commands
X = Columns(features=("x",))


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def test_sites_with_different_habits_are_clustered_and_predicted_alike(tmp_path, efdpc_locally):
    noise = np.random.default_rng(0).uniform(0, 1, 30).round(2)
    rows = [(n, 10 * (n % 2) + noise[n], n % 2 + 1, n % 3 == 0) for n in range(30)]

    def export(name, head, line, gap):
        lines = [
            line.format(n, gap if n in (4, 9) else x, stage, smoker, "NA" if n % 5 else "EU")
            for n, x, stage, smoker in rows
        ]
        return save_text(tmp_path / name, "\n".join([head, *lines, ""]))

    names = "id,x,stage,smoker,region"
    files = [
        export("clean.csv", names, "{},{},{},{:d},{}", ""),
        export(
            "survey.csv", f"{names}\nWho?,How much?,Stage,Smoker?,Where?", "{},{},{}.0,{},{}", -99
        ),
        export("r.txt", names.replace(",", " "), '"{0}" {0} {1} {2} {3} "{4}"', "."),
    ]
    flags = "--id id --one-hot stage --one-hot region --category region=NA --header-rows 2"
    flags += " --missing mean --missing-value . --missing-value X=-99 --clusters 2 --shufflers 2"
    out = tmp_path / "out"
    said = efdpc_locally("run", *files, *flags.split(), "--out", out)
    assert 'note: survey: Missing cells by column: 2 in "x".' in said
    assert "Missing cells by column" in (out / "report.html").read_text()
    columns = json.loads((out / "model.json").read_text())["columns"]
    assert columns["categories"] == {"stage": ["1", "2"], "region": ["EU", "NA"]}
    assert columns["missing_value"] == [".", "x=-99"]

    labels = read_csv(out / "labels" / "clean.csv")
    assert len({(line["cluster"], int(line["id"]) % 2) for line in labels[10:]}) == 2
    for file in files:
        assert read_csv(out / "labels" / f"{file.stem}.csv") == labels
        predicted = efdpc_here("predict", out, file, "--id", "id").splitlines()
        lines = [line for line in predicted if not line.startswith("note: ")]
        assert lines == (out / "labels" / "clean.csv").read_text().splitlines()


@pytest.fixture
def model(tmp_path):
    """A stored model that predicts x + 10 for the stage "1.0", and x + 20 for "2.0"."""
    columns = Columns(features=("x", "stage"), categories={"stage": ("1.0", "2.0")})
    Trained(
        model="linear",
        rounds=1,
        columns=columns,
        target="y",
        scaling=Scaling.identity(4),
        shapes=((3, 1), (1,)),
        weights=np.array([1.0, 10, 20, 0]),
    ).save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_predict_follows_its_own_advice_to_the_result(tmp_path, model):
    table = save_text(tmp_path / "a.csv", "x,stage\nkg,Stage\n1,1\n.,2\n3,2\n4,1.0\n")
    flags = []
    for flag in "--header-rows", "--missing-value":
        flags += pasted(efdpc_here("predict", model, table, *flags, expect=2), flag)
    assert "--missing drop" in efdpc_here("predict", model, table, *flags, expect=2)
    said = efdpc_here("predict", model, table, *flags, "--missing", "drop")
    assert said.split()[:5] == ["row,prediction", "0,11", "1,", "2,23", "3,14"]
    assert 'note: Missing cells by column: 1 in "x"' in said and "--category" not in said

    assert "no means" in efdpc_here("predict", model, table, "--missing", "mean", expect=2)
    assert '"z"' in efdpc_here("predict", model, table, "--missing-value", "z=1", expect=2)


MISTAKES = {
    "a word": "x,stage\n1,1\nlow,1\n3,2\n",
    "a marker": "x,stage\n1,1\n.,1\n3,2\n",
    "text": "x,stage\nlow,1\nlow,2\nhigh,1\n",
    "labels": "x,stage\nkg,1\n1,1\n3,2\n",
    "a gap": "x,stage\n1,NA\n,1\n3,2\n",
    "infinity": "x,stage\n1,1\ninf,1\n3,2\n",
    "a quote": 'x,stage\n1,1\n"6"1,1\n3,2\n',
    "two marks": "x;stage\n1,5;1\n2.5;1\n3;2\n",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_every_flag_in_an_error_exists_on_the_command_that_printed_it(tmp_path, model, mistake):
    table = save_text(tmp_path / "a.csv", MISTAKES[mistake])
    Members().save(tmp_path)
    job = save_text(
        tmp_path / "job.toml", 'features = ["x", "stage"]\ncategories.stage = ["1", "2"]'
    )
    member = ["--home", tmp_path / "site-1", "--federation", tmp_path / "federation.json"]
    local = [table, "--one-hot", "stage", "--out", tmp_path / "out"]
    runs = {
        "predict": [model, table],
        "client": [table, *member, "--preview", job],
        "audit": local,
        "netlab": local,
    }
    said = {name: efdpc_here(name, *arguments, expect=2) for name, arguments in runs.items()}
    for name, text in said.items():
        assert "a.csv, line" in text
        assert flags_in(text) <= flags_of(COMMANDS[name]), text
    assert flags_in(said["audit"]) and "in a job" in said["client"]


def test_a_command_that_finds_its_columns_has_every_flag_that_the_reader_names():
    sources = Path(efdpc_client.tables.__file__).parent.glob("*.py")
    code = "".join(source.read_text() for source in sources)
    named = {Setting(name).flag for name in re.findall(r"Setting\(['\"](\w+)", code)}
    assert {"--ignore", "--missing-value", "--header-rows", "--category"} <= named
    for name in "run", "fedavg", "audit", "netlab":
        assert named <= flags_of(COMMANDS[name])


def test_a_preview_shows_the_notes_on_a_sites_table(tmp_path):
    table = save(tmp_path / "a.csv", x=[*range(20), -99, -99, ""], y=[1] * 23)
    Members().save(tmp_path)
    job = save_text(tmp_path / "job.toml", 'features = ["x"]\nmissing = "mean"')
    member = ["--home", tmp_path / "site-1", "--federation", tmp_path / "federation.json"]
    said = efdpc_here("client", table, *member, "--preview", job)
    assert '1 in "x"' in said and '-99 in "x"' in said and "`missing_value` in a job" in said


def targets(folder, *sites):
    return [
        save(folder / f"{n}.csv", x=[float(row % 2) for row in range(len(cells))], y=cells)
        for n, cells in enumerate(sites)
    ]


def training(files, **flags):
    usual = {"ignore": (), "id_column": None, "one_hot": (), "missing": "drop"}
    settings, notes = target_settings(files, "y", flags.pop("model", "auto"), **usual | flags)
    return FedAvgJob.checked(task="fedavg", rounds=3, **settings), notes


@pytest.mark.parametrize(
    ("sites", "flags", "classes", "note"),
    [
        ([["0", "1"], ["FALSE", "TRUE"], ["0.0", "1.0"]], {}, ("0", "1"), None),
        ([["False", "True"], ["FALSE", "TRUE"]], {}, ("FALSE", "TRUE"), None),
        ([["1.1", "1.10"]] * 2, {"model": "softmax"}, ("1.1", "1.10"), "kept apart"),
        ([["01", "02"], ["1", "2"]], {}, ("01", "02"), "taken for one class"),
        ([["EU", "NA"]] * 2, {"listed": ["y=NA"]}, ("EU", "NA"), None),
        ([["-9", "1"]] * 2, {"listed": ["y=-9"], "missing_value": ["-9"]}, ("-9", "1"), "y=-9"),
    ],
)
def test_classes_are_learnt_however_they_are_spelled(tmp_path, sites, flags, classes, note):
    files = targets(tmp_path, *(cells * 5 for cells in sites))
    job, notes = training(files, **flags)
    assert job.classes == classes
    assert [note in text for text in notes] == ([True] if note else [])
    score = train(job, tables=files).findings.scores[-1]
    assert (score.rows, score.accuracy) == (10 * len(sites), 1)


def test_a_marked_target_is_left_out_and_the_model_keeps_the_marker(tmp_path):
    files = targets(tmp_path, ["a", "b", ".", "b"], ["a", "b"])
    assert "--missing-value y=." in training(files)[1][0]
    job, notes = training(files, missing_value=["Y=."])
    findings = train(job, tables=files).findings
    assert (job.classes, notes, findings.scores[-1].rows) == (("a", "b"), [], 5)
    assert findings.good.columns.missing_value == ("y=.",)


def test_a_quantity_with_decimal_commas_is_not_taken_for_classes(tmp_path):
    table = save_text(tmp_path / "a.csv", "x;y\n1;0,5\n2;1,5\n3;2,5\n")
    assert training([table])[0].model == "linear"


def test_known_classes_are_one_however_they_are_spelled(tmp_path):
    files = targets(tmp_path, ["0", "1"] * 50, ["0.0", "TRUE"] * 50)
    assert Sites.read(files, X, "y").truth.tolist() == [0, 1] * 100
    job = ClusteringJob(features=("x",), missing_value=("7",))
    subject = load_subject(dict(zip("ab", files, strict=True)), job, truth="y", sample=100)
    assert subject.truth.tolist() == [0, 1] * 100


def test_the_new_settings_are_sent_only_when_they_are_used():
    job = ClusteringJob(features=("x",))
    for document in job, job.columns:
        assert b"missing_value" not in document.pack() and b"header_rows" not in document.pack()
    with pytest.raises(InputError, match='missing_value names "y"'):
        ClusteringJob.checked(features=("x",), missing_value=("y=-99",))
