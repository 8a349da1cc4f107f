"""The rounds that score a model. The plans of evaluation and of training both use them."""

from collections.abc import Sequence
from typing import NamedTuple

from efdpc_common.protocol.rounds import Cohort
from efdpc_common.tasks.evaluation.bins import Ranges
from efdpc_common.tasks.evaluation.queries import (
    ErrorsQuery,
    EvaluationQuery,
    PredictionsQuery,
    RanksQuery,
)
from efdpc_common.tasks.evaluation.scorecard import ClassifierScores
from efdpc_common.tasks.evaluation.state import Ranking, Scoring
from efdpc_server.evaluation.ranking import first_ranking, ranges_to_count, refined
from efdpc_server.evaluation.totals import (
    check_counts,
    classifier_scores,
    regression_scores,
    with_auc,
)
from efdpc_server.plans.plan import Delivery, NextRound, Phases

SCORING_PHASES = Phases.all_named("scoring")


class Scored(NamedTuple):
    scoring: Scoring
    #: What the next round must count, for each ranked class. There are none if scoring is done.
    ranges: tuple[Ranges, ...] = ()


def score(earlier: Scoring | None, delivery: Delivery) -> Scored:
    """Take in the total of one of an evaluation's rounds."""
    query, (total,) = delivery.query, delivery.items
    sites = len(delivery.cohort)
    if isinstance(query, ErrorsQuery):
        return Scored(Scoring(scorecard=regression_scores(query, total, sites)))
    assert isinstance(query, PredictionsQuery | RanksQuery)
    totals = query.layout.decode(total)
    if isinstance(query, PredictionsQuery):
        scores = classifier_scores(query, totals, sites)
        return _go_on(query, scores, [first_ranking(bins) for bins in totals["bins"]], 0)

    assert earlier and isinstance(earlier.scorecard, ClassifierScores)
    check_counts(totals)
    counted = zip(earlier.rankings, totals["parts"], totals["tie_bits"], strict=True)
    rankings = [refined(one, ranges_to_count(one), parts, bits) for one, parts, bits in counted]
    return _go_on(query, earlier.scorecard, rankings, earlier.rounds_of_ranks + 1)


def _go_on(
    query: EvaluationQuery, scores: ClassifierScores, rankings: Sequence[Ranking], rounds: int
) -> Scored:
    ranges = tuple(map(ranges_to_count, rankings))
    if rounds < RanksQuery.MAX_ROUNDS and any(len(one.low) for one in ranges):
        scoring = Scoring(scorecard=scores, rankings=tuple(rankings), rounds_of_ranks=rounds)
        return Scored(scoring, ranges)
    scorecard = with_auc(scores, query.ranked_classes, rankings)
    return Scored(Scoring(scorecard=scorecard, rounds_of_ranks=rounds))


def ask_the_same_cohort(query: EvaluationQuery, cohort: Cohort) -> NextRound:
    """Need exactly the clients of the round before. Two cohorts' counts would not fit together."""
    return NextRound.asking(query, cohort, len(cohort), SCORING_PHASES)
