"""Whatever the controls say, the page's sentences agree with its read-outs. No processes."""

import re

import numpy as np
import pytest

from efdpc_lab.drift.forecast import forecast
from efdpc_lab.drift.outlook import figure
from efdpc_lab.drift.scene import Scene
from efdpc_lab.drift.setting import ROUNDS, Setting
from support.reports import agrees
from support.training import train

FIGURE = r"(\d[\d.]*\d(?:e[+-]\d+)?|\d)"
#: After 2 ** this many rounds, even the slowest run is at its end.
DOUBLINGS = 24


def any_setting(random):
    """The ends of the sliders, and the values at which something changes, come up often."""

    def slider(low, high, step, *special):
        values = special if random.random() < 0.4 else np.arange(low, high + step / 2, step)
        return round(float(random.choice(values)), 2)

    return Setting(
        skew=slider(0, 2, 0.05, 0, 1),
        local_epochs=int(slider(1, 20, 1, 1, 2)),
        learning_rate=slider(0.01, random.choice([0.4, 1.1]), 0.01, 0.01, 0.15, 0.4, 0.5, 1, 1.01),
        curvature=slider(0, 1, 0.05, 0, 0, 1),
        weighting=str(random.choice(["samples", "samples", "equal"])),
        algorithm=str(random.choice(["fedavg", "fedprox", "scaffold"])),
        mu=slider(0, 5, 0.1, 0, 3),
    )


def final_error(setting):
    """Train for millions of rounds, by squaring a round's matrix. Overflow gives infinity."""
    job = setting.job()
    rows = np.array([bowl.rows for bowl in job.bowls.values()], float)
    shares = rows / rows.sum() if setting.weighting == "samples" else np.full(5, 0.2)
    rate, steps = setting.learning_rate, setting.local_epochs
    pull = setting.mu * (setting.algorithm == "fedprox")
    errors = []
    for axis in range(2):
        centres = np.array([[bowl.centre[axis]] for bowl in job.bowls.values()])
        curvatures = np.array([[bowl.curvature[axis]] for bowl in job.bowls.values()])
        # Each of these is a linear function of (1, the model, the five control variates).
        one, model, *own = np.eye(7)
        own = np.array(own) * (setting.algorithm == "scaffold")
        local = np.tile(model, (5, 1))
        for _ in range(steps):
            gradient = 2 * curvatures * (local - centres * one) + pull * (local - model)
            local = local - rate * (gradient - own + shares @ own)
        matrix = np.vstack(
            [one, shares @ local, own - shares @ own + (model - local) / steps / rate]
        )
        with np.errstate(all="ignore"):
            end = np.linalg.matrix_power(matrix, 2**DOUBLINGS)[1, :2] @ [1, job.start[axis]]
        errors.append(end - np.average(centres[:, 0], weights=rows * curvatures[:, 0]))
    return float(np.nan_to_num(np.hypot(*errors), nan=np.inf))


def test_the_explanation_is_true_of_where_training_ends():
    random, openings = np.random.default_rng(0), set()
    for _ in range(500):
        setting = any_setting(random)
        said, error = Scene(setting.job()).landscape()["outlook"], final_error(setting)
        openings.add(" ".join(said.split()[:3]))
        assert ("diverges" in said) == (error > 1e6), setting
        if "never settles" in said:
            assert 1 < error < 10, setting
        elif limit := re.search(f"error tends to {FIGURE}", said):
            assert error > 1e-6 and agrees(limit[1], error, 1e-6), setting
        elif "diverges" not in said:
            assert error < 1e-6, setting

        other = {"algorithm": "fedavg"} if "FedAvg" in said else {"weighting": "samples"}
        if compared := re.search(f"(less|more) than the {FIGURE} of", said):
            others = final_error(setting.but(**other))
            assert agrees(compared[2], others, 1e-6), setting
            assert (compared[1] == "less") == (error < others), setting
        elif "as it would with" in said:
            assert figure(final_error(setting.but(**other))) == figure(error), setting
        elif "would not settle" in said:
            assert final_error(setting.but(**other)) > 1, setting
        assert "one local step" not in said or setting.local_epochs == 1
        assert "one shape" not in said or setting.curvature == 0
    assert len(openings) >= 10


def frames_of(setting):
    scene = Scene(setting.job())
    return scene.landscape(), scene.frames(train(setting.job()).findings.scores, first=1)


@pytest.mark.slow
def test_each_frame_of_the_real_service_says_truly_whether_it_has_settled():
    random, seen = np.random.default_rng(1), set()
    settings = (any_setting(random) for _ in range(1000))
    for setting in [one for one in settings if forecast(one.job()).course == "settles"][:12]:
        end = final_error(setting)
        for frame in frames_of(setting)[1]:
            said, error = frame["standing"], frame["error"]
            seen.add(said[:14])
            assert agrees(frame["readouts"]["error"].lstrip("< "), error, 1e-12)
            if said.startswith("Not settled"):
                assert f"the error is {frame['readouts']['error']}," in said
                assert agrees(re.search(f"tends to {FIGURE}", said)[1], end, 1e-6)
                assert ("run ends" in said) == (frame["round"] == ROUNDS)
            else:
                assert error == pytest.approx(end, abs=1e-3), setting
                assert frame["readouts"]["error"] in said or end < 1e-6
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"curvature": 1, "weighting": "equal"}, "0.433, which is less than the 1.01 of weighting"),
        (
            {"curvature": 1, "algorithm": "fedprox", "local_epochs": 2},
            "0.639, which is more than the 0.436 of FedAvg",
        ),
    ],
)
def test_a_remedy_that_does_the_opposite_of_its_lesson_is_said_to(setting, words):
    landscape, frames = frames_of(Setting(**setting))
    assert words in landscape["outlook"] and words.startswith(frames[-1]["readouts"]["error"])


def test_a_slow_divergence_is_named_with_the_factor_of_the_read_out():
    landscape, frames = frames_of(Setting(learning_rate=1.01, local_epochs=1))
    assert len(frames) == ROUNDS and frames[-1]["readouts"]["contraction"] == "1.02"
    assert "diverges" in landscape["outlook"] and "by about 1.02." in landscape["outlook"]
    assert "steps are too long" in landscape["outlook"] and not landscape["settles"]
