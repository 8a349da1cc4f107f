"""`efdpc audit` as its users run it, with real processes."""

import json

import numpy as np
import pytest

from browser import check_themes_keys_and_paper, chromium, visit  # noqa: F401
from efdpc_lab.audit.findings import Audit
from efdpc_lab.audit.remedies import REMEDIES
from efdpc_lab.audit.report import write_report
from support.commands import efdpc
from support.tables import write_csv
from tests.lab.audit.agreement import any_audit, check_advice, check_page, check_verdicts

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)>"
SHUFFLERS = {"shuffler-1", "shuffler-2", "shuffler-3"}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("audit"), np.random.default_rng(0)
    header, files = ["id", "kind", *(f"x{j}" for j in range(16))], []
    for name, size in (("north", 150), (HOSTILE, 400), ("east", 140)):
        kinds = random.integers(3, size=size)
        rows = 5 * (np.arange(16) % 3 == kinds[:, None]) + random.normal(size=(size, 16))
        lines = [[f"p{n}", "abc"[kinds[n]], *row] for n, row in enumerate(rows.tolist())]
        files.append(write_csv(folder / f"{name}.csv", lines, header))
    options = (
        "--id id --truth kind --clusters 3 --labels graph --peaks 32 --repeats 2 --sample-rows 160"
    )
    done = efdpc("audit", *files, *options.split(), "--out", folder / "out", scratch=folder / "tmp")
    return folder / "out", json.loads((folder / "out" / "audit.json").read_text()), done.stdout


def figures(found, question, experiment):
    cases = found["answers"][question]["experiments"][experiment]["cases"]
    return {c["name"]: {key: one["mean"] for key, one in c["figures"].items()} for c in cases}


def experiments(answer):
    return answer["experiments"].values()


def test_only_the_expected_coalitions_link_peaks(audited):
    links = audited[1]["linking"]
    assert audited[1]["version"] == 1
    assert len({(link["route"], *link["coalition"]) for link in links}) == len(links) == 2 * 15
    for link in links:
        assert set(link) == {"route", "coalition", "linked", "chance"}
        assert link["chance"] == pytest.approx(1 / 3)
        helpers = SHUFFLERS & set(link["coalition"])
        enough = helpers == SHUFFLERS if link["route"] == "ring" else helpers
        if "server" in link["coalition"] and enough:
            assert link["linked"] == 1
        else:  # five standard deviations, since no seed reaches the shuffle
            assert link["linked"] == pytest.approx(1 / 3, abs=0.19), link


def test_every_question_catches_its_controls_and_has_intervals(audited):
    for name, answer in audited[1]["answers"].items():
        controls = [control for one in experiments(answer) for control in one["controls"]]
        assert controls and all(control["caught"] for control in controls), name
        cases = (case for one in experiments(answer) for case in one["cases"])
        estimates = [one for case in cases for one in case["figures"].values()]
        assert all(one["low"] - 1e-9 <= one["mean"] <= one["high"] + 1e-9 for one in estimates)
        assert any(one["low"] < one["high"] for one in estimates), name
    assert {name: answer["status"] for name, answer in audited[1]["answers"].items()} == {
        "linking": "hidden",
        "content": "hidden",  # these sites are alike
        "shares": "hidden",
        "rows": "partly exposed",
        "differences": "exposed",
        "updates": "exposed",
    }


def test_neither_sizes_nor_the_broadcast_name_a_sender(audited):
    seen = figures(audited[1], "linking", "broadcast")["one site"]
    assert (seen["sizes"], seen["same"], seen["positions"]) == (1, 1, 1)


def test_content_gives_senders_away_as_sites_differ(audited):
    *_, alike, _, _, apart = figures(audited[1], "content", "content").values()
    assert apart["named"] > alike["named"] + 0.2


def test_exposure_falls_as_min_rows_rises(audited):
    sweep, close = (figures(audited[1], "rows", name) for name in ("min_rows", "closeness"))
    assert close["min_rows = 1"]["copies"] > 0 == close["min_rows = 5"]["copies"]
    assert sweep["min_rows = 5"]["quality"] > 0.95
    assert sweep["min_rows = 1"]["listed_auc"] > 0.85 > 0.65 > sweep["min_rows = 40"]["listed_auc"]


def test_no_row_that_stands_out_comes_out_whole(audited):
    planted = figures(audited[1], "rows", "worst")
    assert not any(case["exact"] for case in planted.values())
    assert max(planted["a cell 10,000 sd out"].values()) < 0.05
    assert planted["the only row of its category"]["value_totals"] > 0.9  # as the docs admit


@pytest.mark.parametrize("experiment", ["differences", "profiles", "descriptions"])
def test_the_gate_keeps_every_secret_that_it_guards(audited, experiment):
    found = figures(audited[1], "differences", experiment)
    for name, case in found.items():
        assert case["tested"] == 1 and case["exact"] == 0 and case["recovered"] < 0.5, name


def test_the_gate_answers_profiles_and_descriptions_rather_than_declining(audited):
    for experiment in ("profiles", "descriptions"):
        found = figures(audited[1], "differences", experiment)
        assert not any(case["refused"] for case in found.values())


def test_what_the_gate_does_not_cover_is_reported_as_exposed(audited):
    found = figures(audited[1], "differences", "uncovered")
    assert found.pop("the last bin of one histogram")["recovered"] > 0.9
    assert len(found) == 6 and all(case["exact"] == 1 for case in found.values())


def test_scores_show_outcomes_except_where_the_gate_compares_jobs(audited):
    found = figures(audited[1], "differences", "evaluations")
    assert 0.2 < found.pop("an ordinary classifier")["recovered"] < 1
    admitted = ("a crafted classifier", "a regression scored twice, with one row added")
    for name, case in found.items():
        assert (case["exact"], case["refused"]) == (name in admitted, name not in admitted), name
    assert len(found) == 4


def test_each_finding_names_a_setting_that_was_seen_to_help(audited):
    advice = audited[1]["advice"]
    (membership,) = [one for one in advice if one["finding"] == "Taking part can be detected."]
    flags = {option["setting"].split()[0] for option in membership["options"]}
    assert flags >= {"--min-rows", "--ignore"}
    settings = {
        option["setting"]
        for one in advice
        for option in one["options"]
        if one["question"] in ("differences", "updates")
    }
    assert settings == {f'tasks without "{task}"' for task in audited[1]["policy"]["tasks"]}


def test_a_setting_has_the_same_figures_in_every_table(audited):
    found = Audit.load(audited[0] / "audit.json")
    own, *changed = found.remedies["pool"].cases
    sweep = found.answers["rows"].experiments["min_rows"]
    for name, case in [
        ("min_rows = 5", own),
        ("min_rows = 20", found.remedies["pool"].case("min_rows = 20")),
    ]:
        for measure in ("quality", "single_auc", "listed_auc"):
            assert case[measure] == sweep.case(name)[measure]
    assert own["named"] == found.answers["content"].experiments["content"].cases[0]["named"]
    assert own["positions"] == figures(audited[1], "linking", "broadcast")["one site"]["positions"]
    assert {case.remedy for case in changed} == set(REMEDIES)


def test_whatever_the_figures_every_sentence_agrees_with_its_tables(audited):
    found = Audit.load(audited[0] / "audit.json")
    statuses = set()
    for seed in range(120):
        audit, setup = any_audit(found, np.random.default_rng(seed))
        check_verdicts(audit, setup)
        check_advice(audit)
        statuses |= {(key, answer.status) for key, answer in audit.answers.items()}
    for key in found.answers:
        assert (key, "hidden") in statuses
        assert {(key, "exposed"), (key, "partly exposed")} & statuses


@pytest.mark.parametrize("seed", range(3))
def test_the_cards_count_what_the_page_shows_below_them(audited, tmp_path, seed):
    audit, _ = any_audit(Audit.load(audited[0] / "audit.json"), np.random.default_rng(seed))
    write_report(tmp_path / "report.html", audit)
    check_page(tmp_path / "report.html", audit)


def test_a_private_sum_hides_the_row_that_a_plain_update_gives(audited):
    found = {k: v["recovered"] for k, v in figures(audited[1], "updates", "updates").items()}
    assert found["private sum, one full-batch step"] < 0.5 < found["plain mode, usual training"]
    assert found["the site drops out, and the job stops"] == 0
    assert found["the site drops out, and a lower min_clients lets the job go on"] > 0.2


def test_the_terminal_gives_each_verdict_and_only_two_files_are_left(audited):
    out, found, printed = audited
    assert sorted(path.name for path in out.iterdir()) == ["audit.json", "report.html"]
    for answer in found["answers"].values():
        assert f"{answer['question']} [{answer['status']}] {answer['verdict']}" in " ".join(
            printed.split()
        )
    assert "450 of 690 rows were drawn at random" in printed


@pytest.mark.parametrize("width", [1200, 360])
def test_the_report_opens_with_the_verdicts_and_the_trade_off(audited, visit, width):  # noqa: F811
    page = visit(audited[0] / "report.html", width)
    page.wait_for_selector("#rows-chart .point")
    verdicts = [answer["verdict"] for answer in audited[1]["answers"].values()]
    assert page.locator("#verdicts p").all_inner_texts() == verdicts
    assert page.locator(".chart").first.get_attribute("id") == "trade-off"
    assert page.locator("#trade-off .point").count() == 2 * 6
    assert page.locator(".chart:has(.main-svg)").count() == 4
    assert HOSTILE in page.inner_text("footer")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_report_suits_both_themes_the_keyboard_and_paper(audited, visit):  # noqa: F811
    check_themes_keys_and_paper(visit(audited[0] / "report.html", 360))
