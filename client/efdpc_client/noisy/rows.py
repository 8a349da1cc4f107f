"""One pass over a site's rows for a noisy round, with each row read by itself."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from efdpc_client.queries.request import Request, executor_for
from efdpc_client.rows.executor import Progress, Task, in_turn
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.rows.kept_tables import kept_singly
from efdpc_client.rows.site_files import list_tables
from efdpc_client.tables.singly import SingleRows
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.columns import Columns

type Work[T] = Callable[[Iterable[SingleRows]], T]


def pass_over_rows[T](request: Request, columns: Columns, phase: str, work: Work[T]) -> Iterator[T]:
    """Yield the result of `work` for each of the groups into which the site's files are divided."""
    site = request.site
    if site.rows_in_memory:
        chunks = site.rows_in_memory.read({}, lambda _: None, {})
        yield work(_as_read(chunk.values, columns) for chunk in chunks)
        return
    executor = executor_for(site, request.job)
    tasks = [
        Task(paths, partial(_work_on_files, work, request.kept_rows, paths, columns))
        for paths in executor.split(list(list_tables(site.data).values()))
    ]
    yield from executor.run(tasks, partial(request.watch, phase))


def _work_on_files[T](
    work: Work[T], kept: KeptRows, paths: Sequence[Path], columns: Columns, progress: Progress
) -> T:
    return work(
        batch
        for path, file_progress in in_turn(paths, progress)
        for batch in kept_singly(kept, path, columns, file_progress)
    )


def _as_read(values: Floats, columns: Columns) -> SingleRows:
    """Treat an array's cells as the reader treats a file's."""
    unreadable = np.zeros(len(columns.features), np.int64)
    if not -MAX_MAGNITUDE <= values.min(initial=0) <= values.max(initial=0) <= MAX_MAGNITUDE:
        is_unusable = abs(values) > MAX_MAGNITUDE
        unreadable = is_unusable.sum(axis=0)[columns.starts]
        values = np.where(is_unusable, np.nan, values)
    return SingleRows(values, unreadable, broken_lines=0)
