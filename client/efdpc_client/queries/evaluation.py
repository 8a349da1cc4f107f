"""The answer to a round that scores a model: on all of the site's rows, or on those held out."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from efdpc_client.evaluation.counting import Tally, new_tally
from efdpc_client.privacy.ledger import Disclosure
from efdpc_client.queries.request import Contribution, Request, out_of_order, read_broadcast
from efdpc_client.rows.row_sets import RowFilter, RowSet
from efdpc_client.site import Abstention
from efdpc_client.training.examples import as_examples, filter_for
from efdpc_client.training.holdout import held_out_examples
from efdpc_client.training.prediction import checked_outputs
from efdpc_client.training.results import read_training_state
from efdpc_common.errors import InputError, Refusal
from efdpc_common.geometry.batches import rebatch
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.evaluation.bins import Ranges
from efdpc_common.tasks.evaluation.job import EvaluateJob
from efdpc_common.tasks.evaluation.queries import EvaluationQuery, RanksQuery
from efdpc_common.tasks.evaluation.state import RangesToCount
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.trained import Trained


def answer_evaluation(query: EvaluationQuery, request: Request) -> Contribution:
    if isinstance(request.job, FedAvgJob):
        return _score_held_out_rows(query, request, request.job)
    assert isinstance(request.job, EvaluateJob)
    return _score_all_rows(query, request, request.job)


def _score_all_rows(query: EvaluationQuery, request: Request, job: EvaluateJob) -> Contribution:
    """Make one pass. Every round of the job has the rows of its first, whatever is added."""
    model = job.read_model(request.broadcast).but(columns=query.columns)
    assert isinstance(model, Trained)
    after_model = job.after_model(request.broadcast)
    ranges = read_broadcast(RangesToCount, after_model).ranges if after_model else ()
    _check_ranges(query, ranges)

    passes = request.passes("scoring", _filter_for(query))
    tally = new_tally(query, ranges)
    for more in passes.run(partial(_count_partition, query, model, ranges)):
        tally.merge(more)
    rows_read = sum(mark.rows for mark in passes.rows.marks.values())
    return _contribution(query, request, tally, rows_read, passes.rows, passes.incomplete)


def _score_held_out_rows(query: EvaluationQuery, request: Request, job: FedAvgJob) -> Contribution:
    """Only the finished model is scored, so that the held-out rows are counted once in a job."""
    state = read_training_state(request.broadcast, job)
    if not (state.finished and state.scaling):
        raise out_of_order()
    _check_ranges(query, state.ranges)
    model = Trained.of(job, state.scaling, state.weights, state.trained)
    examples, rows = held_out_examples(job, request)
    tally = _count(query, model, state.ranges, examples)
    incomplete = sum(int(np.isnan(chunk).any(axis=1).sum()) for chunk in examples)
    return _contribution(query, request, tally, len(examples), rows, incomplete)


def _check_ranges(query: EvaluationQuery, ranges: Sequence[Ranges]) -> None:
    expected = len(query.ranked_classes) if isinstance(query, RanksQuery) else 0
    if len(ranges) != expected:
        raise Refusal(Reason.WRONG_ROUND, "the broadcast does not fit the round's query")


def _filter_for(query: EvaluationQuery) -> RowFilter:
    """Read any classes as categories, so that the reader names the line of an unknown one."""
    filter = filter_for(query.columns, query.target)
    if not query.target.classes:
        return filter
    categories = filter.columns.categories | {query.target.name: query.target.classes}
    return filter.but(columns=filter.columns.but(categories=categories))


def _count_partition(
    query: EvaluationQuery, model: Trained, ranges: Sequence[Ranges], chunks: Iterable[Floats]
) -> Tally:
    return _count(query, model, ranges, as_examples(chunks, query.columns, query.target))


def _count(
    query: EvaluationQuery, model: Trained, ranges: Sequence[Ranges], examples: Iterable[Floats]
) -> Tally:
    tally = new_tally(query, ranges)
    for batch in rebatch(examples):
        outputs = checked_outputs(model, batch[:, :-1])
        has_prediction = ~np.isnan(outputs[:, 0])
        tally.add(batch[has_prediction, -1], outputs[has_prediction])
    return tally


def _contribution(
    query: EvaluationQuery,
    request: Request,
    tally: Tally,
    candidates: int,
    rows: RowSet,
    incomplete: int,
) -> Contribution:
    """`candidates` counts the rows that would have been scored if none had a missing cell."""
    if not tally.rows:
        cause = InputError(
            "no_rows_to_score",
            t"{request.site.data} has no row to score: none has both its target and enough "
            t"features.\nFill the gaps, or leave this site out.",
        )
        raise Abstention(Reason.TOO_FEW_ROWS, "it has no row to score", cause)
    left_out = candidates - tally.rows
    disclosure = Disclosure(
        kind=query.name,
        rows=tally.rows,
        incomplete=incomplete,
        columns=(*query.columns.names, query.target.name),
        totals=tally.describe(left_out),
    )
    memory = request.memory.but(rows=request.memory.rows or rows)
    return Contribution([tally.encode(left_out)], disclosure, rows, memory=memory)
