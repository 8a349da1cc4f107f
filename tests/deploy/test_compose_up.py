"""`docker compose up`, then again with the profiles, as nearly as it goes without an engine."""

import csv
import json
import os
from collections import Counter

import pytest
from sklearn.metrics import adjusted_rand_score

from deploy.image import CHECKOUT, run
from deploy.stack import HOST_USER, Stack

pytestmark = pytest.mark.slow

CLINICS = ("north", "south", "east")
MEMBERS = ("server", "shuffler-1", "shuffler-2", "shuffler-3", *CLINICS)


def column(path, name):
    with path.open(newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def check_labels(stack):
    truth, found = [], []
    for clinic in CLINICS:
        table = CHECKOUT / f"deploy/data/{clinic}.csv"
        labels = stack.sources[clinic] / f"results/subtypes/labels/{clinic}.csv"
        assert column(labels, "patient_id") == column(table, "patient_id")
        truth += column(table, "subtype")
        found += column(labels, "cluster")
    assert len(set(found)) == 4
    assert adjusted_rand_score(truth, found) > 0.9


def check_what_a_client_sees(stack):
    look = "id -u; ls /data; find /member /federation /data -name keys.json; ls /cards"
    user, table, keys, cards = stack.run("north", "sh", "-c", look)[1].splitlines()
    assert (user, table, keys) == ("10001", "north.csv", "/member/keys.json")
    assert "No such file" in cards
    status, said = stack.run("north", "touch", "/federation/federation.json")
    assert status != 0 and "Read-only" in said


def as_owner(stack, *words):
    """Of the clone."""
    user = {"user": HOST_USER, "group": HOST_USER, "extra_groups": []} if os.geteuid() == 0 else {}
    return run(*words, cwd=stack.clone, **user)


def take_result(stack):
    """Read the result, and delete it."""
    report = as_owner(stack, "cat", "compose-result/report.html")
    assert "hba1c_mmol_mol" in report and "</html>" in report
    model = as_owner(stack, "cat", "compose-result/model.json")
    as_owner(stack, "rm", "-r", "compose-result")
    return model


def check_training(stack):
    report, history, model = (
        as_owner(stack, "cat", f"compose-result/fedavg/{name}")
        for name in ("report.html", "history.json", "model.json")
    )
    assert "insulin-resistant" in report and "</html>" in report
    last = json.loads(history)["scores"][-1]
    assert (last["trained"], last["rows"]) == (20, 752) and last["accuracy"] > 0.97
    for clinic in CLINICS:
        own = (stack.sources[clinic] / "results/classifier/model.json").read_text()
        assert json.loads(own) == json.loads(model)


def check_study(stack):
    table = as_owner(stack, "cat", "compose-result/study/table/table.md")
    assert "kidney\\_disease" in table and "n = 940" in table
    scores = json.loads(as_owner(stack, "cat", "compose-result/study/risk/evaluation.json"))
    assert scores["rows"] == 188 and scores["auc"] > 0.65


def check_noisy(stack):
    report = as_owner(stack, "cat", "compose-result/noisy/report.html")
    assert "differentially private" in report and "</html>" in report
    assert (
        "The budget is used up"
        in stack.run("north", "efdpc", "ledger", "--policy", "/policy.toml")[1]
    )
    labels = stack.sources["north"] / "results/noisy-subtypes/labels/north.csv"
    assert column(labels, "patient_id") == column(CHECKOUT / "deploy/data/north.csv", "patient_id")


def ledger(stack):
    status, said = stack.run("north", "efdpc", "ledger", "--json")
    assert status == 0, said
    return [json.loads(line) for line in said.splitlines()]


@pytest.mark.timeout(540)
def test_up_leaves_a_report_and_a_second_up_studies_and_trains_but_releases_no_more_peaks(
    image, tmp_path
):
    with Stack(image, tmp_path) as stack:
        stack.up()
        assert "Submitted subtypes" in stack.log("analyst")
        assert "6 of 6" in stack.run("analyst", "efdpc", "status")[1]
        check_labels(stack)
        if stack.isolated:
            check_what_a_client_sees(stack)
        model, sent = take_result(stack), ledger(stack)
        assert [entry["outcome"] for entry in sent] == ["nothing sent", "released", "released"]
        assert stack.stop() == dict.fromkeys(MEMBERS, 0)
        for member in MEMBERS:
            assert "stopped" in {
                json.loads(line)["event"] for line in stack.log(member).splitlines()
            }

        stack.up("fedavg", "study", "noisy")
        assert "Changes: none." in stack.log("federate")
        assert "was submitted before" in stack.log("analyst")
        check_training(stack)
        entries = ledger(stack)
        check_study(stack)
        check_noisy(stack)
        assert (take_result(stack), entries[:3]) == (model, sent)
        kinds = Counter(entry["kind"] for entry in entries)
        assert (kinds["peaks"], kinds["update"], kinds["histograms"]) == (1, 40, 2)
        assert stack.stop() == dict.fromkeys(MEMBERS, 0)
