"""A regression's scores, from two noisy rounds: how large its errors get, and then their sums."""

from math import hypot

import numpy as np

from efdpc_common.tasks.evaluation.scorecard import RegressionScores
from efdpc_common.tasks.noisy.job import MayBeNoisy
from efdpc_common.tasks.noisy.parts import Counts, Lengths, Squares, Sums, Vectors
from efdpc_common.tasks.noisy.question import Question
from efdpc_common.tasks.noisy.record import root_with_margin
from efdpc_common.tasks.training.trained import Trained
from efdpc_server.noisy.script import Ask, Noise, Noisy, Rounds, TooFewRows

#: The share of the scoring's cost that finds how far errors and targets reach.
_REACH_SHARE = 0.3
#: They are counted between these sizes, in the model's scaled units.
_SIZES = 2.0 ** np.arange(-20, 41)
#: A bin counts as filled if it holds over so many standard deviations of noise. Among all the bins,
#: noise alone gets there about once in 5,000 jobs.
_SDS_IN_A_FILLED_BIN = 4.5
#: The clipping lies this many times beyond the last filled bin, to take in a thinner tail.
_ROOM_FOR_A_TAIL = 1.5


def score_regression(
    job: MayBeNoisy, noise: Noise, model: Trained, question: Question
) -> Rounds[RegressionScores]:
    assert model.scaling and model.target
    measured: tuple[Vectors, ...] = ("errors", "target")
    sizes = tuple(Lengths(of=name, edges=_SIZES) for name in measured)
    histograms = yield Ask(noise.left * _REACH_SHARE, question.but(parts=sizes))
    error_reach, target_reach = map(_reach, histograms)

    parts = (Counts(), *_moments("errors", error_reach), *_moments("target", target_reach))
    counts, errors, error_squares, targets, target_squares = yield Ask(
        noise.left, question.but(parts=parts)
    )
    rows = float(counts.value[0])
    if rows <= 2 * counts.margin:
        raise TooFewRows("score the model")

    def mean(total: Noisy, less: float = 0) -> tuple[float, float]:
        """Return a mean, with what was subtracted put back, and its margin."""
        centred = float(total.value[0, 0]) / rows
        return centred + less, hypot(total.margin, centred * counts.margin) / rows

    mean_error, mean_error_margin = mean(errors)
    target_mean, target_mean_margin = mean(targets)
    square_error, square_error_margin = mean(error_squares, error_reach**2 / 2)
    square_target, square_target_margin = mean(target_squares, target_reach**2 / 2)
    variance = square_target - target_mean**2
    variance_margin = hypot(square_target_margin, 2 * target_mean * target_mean_margin)
    rmse, rmse_margin = root_with_margin(square_error, square_error_margin)
    sd, sd_margin = root_with_margin(variance, variance_margin)

    unit, centre = float(model.scaling.spread[-1]), float(model.scaling.centre[-1])
    margins = {
        "rmse": rmse_margin * unit,
        "baseline_rmse": sd_margin * unit,
        "mean_error": mean_error_margin * unit,
        "target_mean": target_mean_margin * unit,
    }
    r2 = None
    if variance > 2 * variance_margin:
        unexplained = rmse**2 / variance
        r2 = 1 - unexplained
        margins["r2"] = hypot(square_error_margin, unexplained * variance_margin) / variance
    record = noise.record(job, counts, too_few_rows=r2 is None)
    reached = centre - target_reach * unit, centre + target_reach * unit
    bounds = {model.target: reached, "errors": (-error_reach * unit, error_reach * unit)}
    return RegressionScores(
        target=model.target,
        rows=round(rows),
        sites=noise.sites,
        left_out=0,
        holdout=job.split,
        noise=record.but(bounds=bounds),
        margins=margins,
        rmse=rmse * unit,
        r2=r2,
        baseline_rmse=sd * unit,
        mean_error=mean_error * unit,
        target_mean=centre + target_mean * unit,
    )


def _reach(histogram: Noisy) -> float:
    filled = np.flatnonzero(histogram.value > _SDS_IN_A_FILLED_BIN * histogram.sd)
    if not len(filled):
        raise TooFewRows("score the model")
    return float(_SIZES[min(int(filled[-1]), len(_SIZES) - 1)]) * _ROOM_FOR_A_TAIL


def _moments(name: Vectors, reach: float) -> tuple[Sums, Squares]:
    half = reach**2 / 2
    # The squares decide RMSE and R², so they get most of the round.
    return Sums(of=name, radius=reach), Squares(of=name, less=half, radius=half, weight=4)
