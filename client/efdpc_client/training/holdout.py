"""Splitting a site's examples into those that it trains on, and those that it holds out.

Rows are numbered through all of the site's files, in the order of their names, after the rows with
gaps have been dropped. So both sides are read in this process, in one run, and never on Dask.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from efdpc_client.queries.request import Request, out_of_order
from efdpc_client.rows.passes import Passes
from efdpc_client.rows.row_sets import RowSet
from efdpc_client.site import Abstention
from efdpc_client.training.example_store import ExampleStore
from efdpc_client.training.examples import as_examples
from efdpc_common.errors import InputError
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.evaluation.holdout import Holdout
from efdpc_common.tasks.training.job import FedAvgJob


class Side:
    """Picks the examples of one side of a holdout, or all if there is none, and counts them all."""

    def __init__(self, holdout: Holdout | None, *, held_out: bool) -> None:
        self._holdout = holdout
        self._held_out = held_out
        #: How many examples it has seen, on either side.
        self.seen = 0

    def pick(self, chunks: Iterable[Floats]) -> Iterator[Floats]:
        """The `chunks` must be all the site's examples, in their order."""
        for chunk in chunks:
            first = self.seen
            self.seen += len(chunk)
            if self._holdout:
                chunk = chunk[self._holdout.holds(len(chunk), first) == self._held_out]
            yield chunk


def check_split(
    examples: int, for_training: int, rows: RowSet, holdout: Holdout, request: Request
) -> None:
    """Refuse a split with an empty side, or one that is not that of the job's earlier rounds."""
    _check_order(rows, request)
    _check_both_sides(examples, for_training, holdout, request.site.data)


def held_out_examples(job: FedAvgJob, request: Request) -> tuple[ExampleStore, RowSet]:
    """Return the held-out examples, and all the rows of the job. They are read only once."""
    if "held out" not in request.cache:
        request.cache["held out"] = _read_held_out(job, request)
    found: tuple[ExampleStore, RowSet] = request.cache["held out"]
    return found


def _read_held_out(job: FedAvgJob, request: Request) -> tuple[ExampleStore, RowSet]:
    holdout, target = job.split, job.update_query.target
    assert holdout and target
    if request.memory.rows is None:  # The round that scores the training rows comes first.
        raise out_of_order()
    # Training takes an extreme value for missing. A score must be that of the rows as they are.
    rows = request.memory.rows.but(grouping=None)
    passes = Passes.over(request.rows("scoring", in_this_process=True), rows)
    _check_order(passes.rows, request)

    def store(chunks: Iterable[Floats]) -> ExampleStore:
        held = Side(holdout, held_out=True).pick(as_examples(chunks, job.columns, target))
        return ExampleStore(held, len(job.columns.names) + 1, request.kept_rows.new_spool())

    (examples,) = passes.run(store)
    return examples, passes.rows


def _check_order(rows: RowSet, request: Request) -> None:
    """In another order, other rows would be held out, which the model may have been trained on."""
    earlier = request.memory.rows
    if earlier and _digests_in_order(earlier) != _digests_in_order(rows):
        raise InputError(
            "table_order_changed",
            t"The files in {request.site.data} have been renamed into another order, which would "
            t"change the rows that are held out.\nGive them their earlier names.",
        )


def _digests_in_order(rows: RowSet) -> list[str]:
    return [rows.marks[name].digest for name in sorted(rows.marks)]


def _check_both_sides(examples: int, for_training: int, holdout: Holdout, data: Path) -> None:
    if for_training == examples:
        problem, advice = "holds out none of its rows", "Raise"
    elif not for_training:
        problem, advice = "leaves it no row to train on", "Lower"
    else:
        return
    problem = f"holdout = {holdout.share:g} {problem}"
    cause = InputError(
        "too_few_rows_for_holdout",
        t"{data} has {examples:,} usable row(s), and {problem}.\n"
        t"{advice} holdout, or leave this site out.",
    )
    raise Abstention(Reason.TOO_FEW_ROWS, problem, cause)
