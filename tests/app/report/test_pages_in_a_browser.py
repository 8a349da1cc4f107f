"""What only a browser can show: that a report draws, fits its window, and keeps names as text.

The reports are tested together, because each module starts a browser of its own.
"""

from dataclasses import replace

import numpy as np
import pytest

from browser import check_themes_keys_and_paper, chromium, visit  # noqa: F401
from efdpc.report import write_training_report
from efdpc.report.evaluation import write_evaluation_report
from support.descriptions import Study
from support.models import with_centres
from support.reports import HOSTILE, make_figures
from support.scoring import labelled_rows, model_of, scoring_of
from tests.app.report.made_up import (
    BOWLS,
    SOFTMAX,
    clustering_report,
    make_pool,
    trained,
    training_report,
)

# ruff: noqa: F811


def assert_drawn(page, pool):
    for chart in ("#pool-map", "#decision-graph"):
        page.wait_for_selector(f"{chart} .textpoint", state="attached")
        assert page.locator(f"{chart} .point").count() == len(pool.peaks)
        assert page.locator(f"{chart} .trace:last-child .point").count() == len(pool.centres)
        assert str(pool.clusters[-1]) in page.locator(f"{chart} .textpoint").all_text_contents()
    assert page.locator("#clusters tbody tr").count() == len(pool.centres)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(("k", "d", "width"), [(1, 1, 360), (6, 784, 1200)])
def test_the_page_draws_offline_and_fits_its_window(tmp_path, visit, k, d, width):
    pool = make_pool(k, [f"x{j}" for j in range(d)])
    assert_drawn(visit(clustering_report(tmp_path, pool), width), pool)


def test_two_features_keep_their_own_axes_at_any_size_or_offset(tmp_path, visit):
    pool = make_pool(31, ("time", "mass"), centre=np.array([1e9, 0]), spread=np.array([1, 1e-9]))
    page = visit(clustering_report(tmp_path, pool), 360)
    assert_drawn(page, pool)
    assert page.eval_on_selector_all("article", "a => a.every(e => e.scrollWidth <= e.clientWidth)")
    assert page.locator("#pool-map :is(.xtitle, .ytitle)").all_text_contents() == ["time", "mass"]
    for ticks, low, high in ((".xtick", 1e9 - 6, 1e9 + 6), (".ytick", -4e-9, 4e-9)):
        texts = page.locator(f"#pool-map {ticks}").all_text_contents()
        values = [float(text.replace(",", "").replace("−", "-")) for text in texts]
        assert len(set(values)) == len(values) > 1
        assert low < min(values) < max(values) < high


def test_hostile_names_stay_text_in_a_clustering_report(tmp_path, visit):
    pool = make_pool(names=HOSTILE).but(notes=HOSTILE, geometry=HOSTILE[0])
    figures = make_figures([*HOSTILE, "long" * 60]).but(job=HOSTILE[0])
    page = visit(clustering_report(tmp_path, pool, figures), 360)
    assert_drawn(page, pool)
    titles = page.locator("#pool-map :is(.xtitle, .ytitle)").all_text_contents()
    assert tuple(titles) == HOSTILE
    page.evaluate("Plotly.Fx.hover('pool-map', [{curveNumber: 0, pointNumber: 0}])")
    pointed = page.locator("#pool-map .hovertext").text_content()
    for text in (pointed, *map(page.text_content, ("#notes", "#profiles", "#sites", "#costs"))):
        assert all(name in text for name in HOSTILE)
    assert page.locator("main :is(img, a[href], a[*|href])").count() == 0


@pytest.mark.parametrize(
    ("settings", "rounds", "width", "points"),
    [(SOFTMAX, 10, 1200, [11, 11, 10]), (BOWLS, 0, 360, [1, 2])],
)
def test_the_curves_draw_offline_and_fit_the_window(
    tmp_path, visit, settings, rounds, width, points
):
    page = visit(training_report(tmp_path, *trained(settings, map(str, range(784)), rounds)), width)
    page.wait_for_selector("#movement .point", state="attached")
    charts = page.locator(".chart").all()
    assert [chart.locator(".scatterlayer .point").count() for chart in charts] == points
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_hostile_names_stay_text_in_a_training_report(tmp_path, visit):
    settings = SOFTMAX | {"target": HOSTILE[0] + "!", "classes": (*HOSTILE, "long" * 60)}
    model, history = trained(settings, HOSTILE)
    page = visit(training_report(tmp_path, model, history.but(problem=" ".join(HOSTILE))), 360)
    for text in map(page.text_content, ("#problem", "#model")):
        assert all(name in text for name in HOSTILE)
    assert page.locator("main :is(img, a[href], a[*|href])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_axis_of_years_has_no_separators_and_a_name_is_never_taken_for_a_colour(tmp_path, visit):
    pool = make_pool(3, ("born", "var(--ink)"), centre=np.array([1987, 0]), spread=10)
    page = visit(clustering_report(tmp_path, pool))
    assert "1990" in page.locator("#pool-map .xtick").all_text_contents()
    assert page.text_content("#pool-map .ytitle") == "var(--ink)"


# Each of these writes a report with hostile names, a table too wide for paper, and a note.

FIGURES = make_figures().but(notes=("Give `--ignore x`, or --missing drop.",))


def a_clustering(folder):
    clustering_report(folder, make_pool(20, (*HOSTILE, "z")), FIGURES)


def a_training(folder):
    model, history = trained(SOFTMAX | {"categories": {"ward type": HOSTILE}}, ("x", "ward type"))
    write_training_report(folder / "report.html", model, history.but(problem="No."), FIGURES)


def an_evaluation(folder):
    rows, targets, *weights = labelled_rows(300, 14)
    model = model_of(*weights, (*HOSTILE, *(f"class {n}" for n in range(12))))
    card = scoring_of(model, rows, targets).scorecard
    write_evaluation_report(folder / "report.html", card, FIGURES)


def a_study(folder):
    numbers = np.random.default_rng(0).normal(size=(14, 120))
    columns = {f"x{n}": column + numbers[0] for n, column in enumerate(numbers)}
    return Study(folder, columns | {HOSTILE[0]: numbers[0] ** 9, "ward": HOSTILE[1:] * 120})


def a_description(folder):
    replace(a_study(folder).describe(), figures=FIGURES).write(folder)


def a_profile(folder):
    model = with_centres(np.linspace(-2, 2, 8)[:, None], ("x0",))
    replace(a_study(folder).profile(model), figures=FIGURES).write(folder)


@pytest.mark.parametrize(
    "write", [a_clustering, a_training, an_evaluation, a_description, a_profile]
)
@pytest.mark.slow
def test_each_report_suits_both_themes_a_phone_the_keyboard_and_paper(tmp_path, visit, write):
    write(tmp_path)
    page = visit(tmp_path / "report.html", 360)
    assert all(name in page.text_content("main") for name in HOSTILE)
    assert page.locator("main :is(img, a[href], a[*|href])").count() == 0
    assert page.locator("#notes code").all_inner_texts()[:2] == ["--ignore x", "--missing drop"]
    assert "`" not in page.inner_text("main")
    check_themes_keys_and_paper(page)


def test_the_keyboard_unfolds_a_table_and_scrolls_it(tmp_path, visit):
    page = visit(clustering_report(tmp_path, make_pool(12)), 360)
    page.get_by_text("The mean of every column").focus()
    for key in ("Enter", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    page.wait_for_function("() => document.activeElement.scrollLeft > 0")
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
