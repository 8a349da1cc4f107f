"""The answer to a round of a noisy job.

Whether the site answers depends on the question and on its tables' headers, and never on a row. So
the question is checked in full before any row is read.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from efdpc_client.noisy.adding import add_up
from efdpc_client.noisy.tally import Tally
from efdpc_client.noisy.vectors import Asked
from efdpc_client.privacy.ledger import Disclosure
from efdpc_client.queries.request import Contribution, Request, read_broadcast
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import Refusal
from efdpc_common.limits import MAX_FEATURES
from efdpc_common.protocol.rounds import NoisyForm
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.description.job import ProfileJob
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.noisy.job import NoisyQuery
from efdpc_common.tasks.noisy.parts import Bins
from efdpc_common.tasks.noisy.question import QUESTION_MARK, Clusters, Question

if TYPE_CHECKING:
    from efdpc_client.tables.singly import SingleRows


def answer_noisy(query: NoisyQuery, request: Request) -> Contribution:
    # This is imported late, because it loads pyarrow, which a waiting client does without.
    from efdpc_client.noisy.rows import pass_over_rows

    asked = _read_question(query, request)
    question = asked.question
    total, tally = _add_partition(asked, [])
    work = partial(_add_partition, asked)
    for more, more_tally in pass_over_rows(request, query.columns, question.name, work):
        total += more
        tally.merge(more_tally)

    _tell_operator(tally, request)
    disclosure = Disclosure(
        kind=question.name,
        rows=tally.rows,
        incomplete=tally.incomplete,
        preparation=query.preparation,
        asked=question.in_words(),
        kept_here=tally.describe() or None,
    )
    return Contribution([total.astype("<i8").tobytes()], disclosure, rows=None)


def _tell_operator(tally: Tally, request: Request) -> None:
    """Give each note once in a job. A count changes only if a round has other bounds or columns."""
    told: dict[str, set[str]] = request.cache.setdefault("notes", {})
    for label, counts in tally.in_words().items():
        earlier = told.setdefault(label, set())
        if counts not in earlier:
            when = ", in a later round" if earlier else ""
            earlier.add(counts)
            note = Diagnostic("dp_row_counts", t"{label.capitalize()}{when}: {counts}.")
            request.site.observer.note(request.site.data, note)


def read_question(job: Job, broadcast: bytes) -> Question:
    packed = job.after_model(broadcast)
    if not packed.startswith(QUESTION_MARK):
        raise _does_not_fit()
    return read_broadcast(Question, packed[len(QUESTION_MARK) :])


def _add_partition(asked: Asked, batches: Iterable[SingleRows]) -> tuple[Ints, Tally]:
    tally = Tally(asked)

    def tallied() -> Iterator[Floats]:
        for batch in batches:
            tally.add(batch)
            yield batch.values

    return add_up(asked, tallied()), tally


def _read_question(query: NoisyQuery, request: Request) -> Asked:
    job, form = request.job, request.round.form
    question = read_question(job, request.broadcast)
    if not (isinstance(form, NoisyForm) and form.words == question.words):
        raise _does_not_fit()
    _check_positions(query, question)
    model = None
    if isinstance(question.grouping, Clusters):
        if not (isinstance(job, ProfileJob) and len(job.clusters) == question.grouping.count):
            raise _does_not_fit()
        given = job.read_model(request.broadcast)
        assert isinstance(given, Model)
        # A row's place has both kinds of number, and only so many add up exactly.
        if given.metric is not None and sum(given.metric.shape) > MAX_FEATURES:
            raise Refusal(Reason.OVER_LIMIT, "the model is too wide for a noisy profile")
        model = given
    with np.errstate(all="ignore"):
        return Asked(query, question, model)


def _check_positions(query: NoisyQuery, question: Question) -> None:
    frames = [question.frame, question.predictor.target if question.predictor else None]
    among_names = [question.needs_all, question.needs_any]
    among_names += [frame.positions for frame in frames if frame]
    among_features = [part.features for part in question.parts if isinstance(part, Bins)]
    columns = query.columns
    for lists, count in (among_names, len(columns.names)), (among_features, len(columns.features)):
        for positions in lists:
            if len(positions) > count or ((positions < 0) | (positions >= count)).any():
                raise _does_not_fit()


def _does_not_fit() -> Refusal:
    return Refusal(Reason.WRONG_ROUND, "the broadcast has no question that fits the round")
