"""From a table and a model to one line of labels for each row."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from efdpc_client import tables
from efdpc_client.description.label_totals import LabelTotals
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.rows.kept_tables import kept_table
from efdpc_client.site import Labelled
from efdpc_client.tables.notes import empty_rows_notes
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.preparation import UnfitRow


def label_table(
    table: Path,
    model: Model,
    out: BinaryIO,
    id_column: str | None,
    progress: Callable[[float], None] | None = None,
    *,
    growing: bool = False,
    forgiving: bool = False,
    notes: list[Diagnostic] | None = None,
    totals: LabelTotals | None = None,
    kept: KeptRows | None = None,
) -> Labelled:
    """Write a CSV line for each of the table's rows to `out`, and count the clusters' sizes.

    If `forgiving`, a table that would be refused is read again as a noisy job reads it, where a bad
    cell takes a default. It then has no `totals`.
    """
    batches = kept_table(
        kept or KeptRows(),
        table,
        model.columns,
        progress or (lambda fraction: None),
        id_column=id_column,
        growing=growing,
        notes=notes,
        is_last_pass=True,
    )
    try:
        labelled = _write_labels(batches, table, model, out, id_column, totals, growing=growing)
    except InputError:
        if not forgiving:
            raise
        out.seek(0)
        out.truncate()
        batches = _with_defaults(table, model, id_column, progress)
        labelled = _write_labels(batches, table, model, out, id_column, None, growing=growing)
    if notes is not None:
        notes += empty_rows_notes(labelled.empty)
    return labelled


def _write_labels(
    batches: Iterator[tables.Batch],
    table: Path,
    model: Model,
    out: BinaryIO,
    id_column: str | None,
    totals: LabelTotals | None,
    *,
    growing: bool,
) -> Labelled:
    writer = tables.LabelsWriter(out, id_column, names=("cluster", "membership", "far"))
    assign = model.assigner()
    sizes: Counter[int] = Counter()
    rows = 0
    far = 0
    for batch in batches:
        try:
            found = assign(batch.values)
        except UnfitRow:
            # A batch has no line numbers, so the reader is asked to find the row and refuse it.
            fit_for = model.scaling.preparation
            for _ in tables.read_table(table, model.columns, growing=growing, fit_for=fit_for):
                pass
            raise
        # A row that gets no label keeps its line, with empty cells.
        dropped = found.cluster < 0
        writer.write(
            batch.ids,
            cluster=np.ma.masked_array(found.cluster, dropped),
            membership=found.membership.round(4),
            far=np.ma.masked_array(found.far, dropped),
        )
        if totals:
            totals.add(batch.values, found.cluster)
        clusters, counts = np.unique(found.cluster[~dropped], return_counts=True)
        sizes.update(dict(zip(clusters.tolist(), counts.tolist(), strict=True)))
        rows += len(batch.values)
        far += int(found.far.sum())
    # Where gaps are filled, a row is left without a label only if it has nothing but gaps.
    empty = rows - sizes.total() if model.columns.missing == "mean" else 0
    return Labelled(rows=rows, far=far, sizes=sizes, empty=empty)


def _with_defaults(
    table: Path, model: Model, id_column: str | None, progress: Callable[[float], None] | None
) -> Iterator[tables.Batch]:
    # This is imported late, because it loads pyarrow, which a waiting client does without.
    from efdpc_client.tables.forgiving import read_forgivingly

    preparation = model.scaling.preparation
    for batch in read_forgivingly(table, model.columns, id_column, progress):
        yield replace(batch, values=preparation.made_fit(batch.values)) if preparation else batch
