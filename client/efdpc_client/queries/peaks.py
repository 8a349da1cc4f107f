"""The answer to a peak round. The rows are scaled, join micro-clusters, and those make peaks."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from efdpc_client.clustering.results import read_clustering
from efdpc_client.clustering.summary import Absorbed, Summary, absorb, conclude
from efdpc_client.privacy.ledger import Disclosure
from efdpc_client.queries.request import Contribution, Request, out_of_order
from efdpc_client.queries.row_counts import check_row_count
from efdpc_client.queries.unfit_rows import locating_unfit_rows
from efdpc_client.rows.passes import NO_ROWS, Passes
from efdpc_client.rows.row_sets import RowFilter
from efdpc_client.site import Abstention
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.protocol.records import to_records
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.clustering.query import PeaksQuery
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.scaling import Scaling


def answer_peaks(query: PeaksQuery, request: Request) -> Contribution:
    """Make peaks of the rows that the job has not yet had."""
    broadcast = read_clustering(request.broadcast, query)
    scaling = broadcast.scaling
    if scaling is None:
        raise out_of_order()
    memory = request.memory
    source = request.rows("local peaks")

    filter = RowFilter(columns=query.columns)
    if memory.rows and not memory.released:
        # These must be the very rows of the scaling totals, or subtracting would show the others.
        # Those totals may have moved single values, but peaks are made of whole rows.
        passes = Passes.over(source, memory.rows.but(grouping=None))
    else:
        passes = Passes(source, filter, after=memory.released, growing=query.growing)
    # Totals could be subtracted from these peaks if the job has had some, or if another job may.
    may_meet_totals = memory.rows is not None or request.site.policy.min_cell > 1
    with locating_unfit_rows(request.site, query.columns, query.preparation, growing=query.growing):
        if may_meet_totals and not memory.released:
            summary = summarise_with_padding(passes, query.settings, scaling)
        else:
            seeds = broadcast.model.seeds() if broadcast.model else None
            summary = _summarise(passes, query.settings, scaling, seeds=seeds)

    rows = passes.usable
    _check_enough(query, request, rows, summary)
    disclosure = Disclosure(
        kind=query.name,
        rows=rows,
        withheld=summary.withheld + passes.withheld,
        incomplete=passes.incomplete,
        columns=query.columns.names,
        preparation=query.preparation,
        peaks=summary.peaks.but(means=scaling.undo(summary.peaks.means)),
    )
    return Contribution(
        items=to_records(summary.peaks, query.form),
        disclosure=disclosure,
        rows=passes.rows,
        remainder=summary.withheld,
        memory=memory.but(released=passes.reached),
    )


def summarise_with_padding(passes: Passes, settings: Settings, scaling: Scaling) -> Summary:
    """Make peaks that withhold either no row, or at least `min_rows` rows.

    The server can subtract the pool from the scaling totals, and what is left is the sum of the
    withheld rows. So if those are few, ordinary rows are withheld with them, and the pass is
    made again.
    """
    summary = _summarise(passes, settings, scaling)
    rows = summary.rows
    padding = 0
    while 0 < summary.withheld < min(settings.min_rows, rows):
        padding += settings.min_rows - summary.withheld
        # The choice need be no secret: only someone who knows these rows can subtract them.
        skip = np.random.default_rng(rows).choice(rows, min(padding, rows), replace=False)
        peaks = _summarise(passes, settings, scaling, skip=skip).peaks
        if not len(peaks):
            # There are too few rows for both a peak and a remainder. One peak of all hides as much.
            return _summarise(passes, settings.but(peaks=1, min_rows=1), scaling)
        summary = Summary(peaks, withheld=rows - int(peaks.masses.sum()), rows=rows)
    return summary


def _summarise(
    passes: Passes,
    settings: Settings,
    scaling: Scaling,
    *,
    seeds: Floats | None = None,
    skip: Ints = NO_ROWS,
) -> Summary:
    """Make one pass. Each partition gets its own micro-clusters, and the peaks are found in all."""
    work = partial(_absorb_partition, settings, scaling, seeds)
    return conclude(passes.run(work, skip=skip), settings)


def _absorb_partition(
    settings: Settings, scaling: Scaling, seeds: Floats | None, chunks: Iterable[Floats]
) -> Absorbed:
    scaled = chunks if scaling.changes_nothing else _scaled(chunks, scaling)
    return absorb(scaled, settings, seeds)


def _scaled(chunks: Iterable[Floats], scaling: Scaling) -> Iterator[Floats]:
    for chunk in chunks:
        scaled = scaling.apply(chunk)
        # A scaling that was fixed earlier can blow a later row up past what a record may hold.
        if len(scaled) and max(scaled.max(), -scaled.min()) > MAX_MAGNITUDE:
            raise InputError(
                "cell_out_of_range",
                t"After scaling, a cell is over {MAX_MAGNITUDE:g} in size. "
                t"Check its column's unit.",
            )
        yield scaled


def _check_enough(query: PeaksQuery, request: Request, rows: int, summary: Summary) -> None:
    check_row_count(
        rows,
        request.site.data,
        query.columns,
        min_rows=query.settings.min_rows,
        max_rows=query.max_rows,
        growing=query.growing,
    )
    if not len(summary.peaks):
        raise Abstention(Reason.TOO_FEW_ROWS, "its new rows lie too far apart to make a peak")
