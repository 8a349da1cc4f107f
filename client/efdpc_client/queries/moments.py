"""The answer to a scaling round: the count, mean and variance of each column."""

from collections.abc import Iterable, Iterator
from functools import partial

from efdpc_client.privacy.ledger import Disclosure
from efdpc_client.queries.outlier_limits import Extremes
from efdpc_client.queries.request import Contribution, Request, out_of_order
from efdpc_client.queries.row_counts import check_has_examples, check_row_count
from efdpc_client.queries.unfit_rows import locating_unfit_rows
from efdpc_client.rows.grouped_rows import GroupedRows
from efdpc_client.rows.passes import Passes
from efdpc_client.rows.row_sets import Grouping, Limits
from efdpc_client.training.examples import as_examples, filter_for
from efdpc_common.geometry.batches import rebatch
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.moments import Moments
from efdpc_common.tasks.queries import MomentsQuery


def answer_moments(query: MomentsQuery, request: Request) -> Contribution:
    """Sum the site's rows. If some cells are extreme, a second pass sums the rest."""
    memory = request.memory
    if memory.released:
        raise out_of_order()
    filter = filter_for(query.columns, query.target)
    grouping = None
    if query.target and query.target.classes:  # Classes are read, but not summed.
        grouping = Grouping(summed=len(query.columns.features))
    passes = request.passes("scaling", filter, grouping, growing=query.growing)
    # A clustering job says itself which rows are outliers. For other jobs the site's policy does.
    min_rows = query.min_rows if query.min_rows > 1 else request.site.policy.min_cell

    with locating_unfit_rows(request.site, query.columns, query.preparation, growing=query.growing):
        moments, extremes = _measure(query, passes, min_rows)
    if not memory.rows:  # Otherwise the rows and their groups are settled already.
        _check_rows(query, request, passes.usable)
        if limits := extremes.limits(moments.nonzero):
            _leave_out(_in_users_units(limits, query), query, passes)
            moments, _ = _measure(query, passes, min_rows=1)

    disclosure = Disclosure(
        kind=query.name,
        rows=passes.usable,
        withheld=passes.withheld,
        incomplete=passes.incomplete,
        columns=_labels(query),
        preparation=query.preparation,
        totals=moments.describe(),
    )
    return Contribution(
        items=[moments.encode()],
        disclosure=disclosure,
        rows=passes.rows,
        smallest_sum=moments.fewest_values,
        memory=memory.but(rows=passes.rows),
    )


def _leave_out(limits: Limits, query: MomentsQuery, passes: Passes) -> None:
    """Peaks need whole rows, so clustering leaves out the whole row of an extreme cell."""
    recipe = passes.recipe
    if query.min_rows > 1:
        passes.recipe = recipe.but(filter=recipe.filter.but(outlier_limits=limits))
    else:
        passes.recipe = recipe.regrouped(limits=limits)


def _in_users_units(limits: Limits, query: MomentsQuery) -> Limits:
    """Limits are found among transformed cells, but a filter applies them to the table's own."""
    if query.preparation is None:
        return limits
    return Limits(low=query.preparation.undo(limits.low), high=query.preparation.undo(limits.high))


def _labels(query: MomentsQuery) -> tuple[str, ...]:
    """Name each column as it is summed, such as "log(income)"."""
    labels = list(query.summed_names)
    for transform in query.preparation.transforms if query.preparation else ():
        labels[transform.column] = transform.label
    return tuple(labels)


def _measure(query: MomentsQuery, passes: Passes, min_rows: int) -> tuple[Moments, Extremes]:
    """Make one pass, and merge what each partition gave."""
    work = partial(_measure_partition, query, min_rows)
    partitions = passes.run_grouped(work)
    moments, extremes = next(partitions, None) or work([])
    for more_moments, more_extremes in partitions:
        moments.merge(more_moments)
        extremes.merge(more_extremes)
    return moments, extremes


def _measure_partition(
    query: MomentsQuery, min_rows: int, chunks: Iterable[GroupedRows]
) -> tuple[Moments, Extremes]:
    d = len(query.summed_names)
    moments = Moments(d)
    extremes = Extremes(d, min_rows)
    for batch in rebatch(_numbers_to_sum(query, chunks)):
        moments.add(batch)
        extremes.add(batch)
    return moments, extremes


def _numbers_to_sum(query: MomentsQuery, chunks: Iterable[GroupedRows]) -> Iterator[Floats]:
    for chunk in chunks:
        if query.target and query.target.classes:
            # This refuses an unlisted class now, before any totals leave.
            next(as_examples([chunk.as_whole_rows()], query.columns, query.target))
        for _, numbers in chunk.by_group():
            yield query.preparation.apply(numbers) if query.preparation else numbers


def _check_rows(query: MomentsQuery, request: Request, rows: int) -> None:
    if query.target:
        check_has_examples(rows, request.site.data)
    check_row_count(
        rows,
        request.site.data,
        query.columns,
        min_rows=query.min_rows,
        max_rows=query.max_rows,
        growing=query.growing,
    )
