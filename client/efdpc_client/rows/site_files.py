"""A site's files, and which of their rows a job has already used.

Between rounds, files may be added, appended to, renamed or deleted. Before each pass, the job's
marks are therefore matched to the files as they are now.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path

from efdpc_client import tables
from efdpc_client.rows.executor import Executor, Progress, Task, in_turn
from efdpc_client.rows.grouped_rows import Chunk
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.rows.marks import (
    Mark,
    Marks,
    is_unchanged,
    marks_it_begins_with,
    read_chunks,
    stamp_of,
)
from efdpc_client.tables.notes import FileNotes
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns

#: Names that begin like this are hidden files, or the lock files of Excel.
_NOT_DATA = (".", "~$")


def list_tables(data: Path) -> dict[str, Path]:
    """Return a site's tables by file name, in order. `data` is one table or a folder of them."""
    if not data.exists():
        raise InputError("missing_data_path", t"{data}: no such file or folder.")
    if not data.is_dir():
        return {data.name: data}
    by_stem: dict[str, Path] = {}
    for path in sorted(data.iterdir()):
        if not path.is_file() or path.name.startswith(_NOT_DATA):
            continue
        if not path.name.lower().endswith(tuple(tables.SUFFIXES)):
            raise InputError(
                "unsupported_format",
                t"{path} is not a kind of table that efdpc reads ({', '.join(tables.SUFFIXES)}).\n"
                t"Move it out of the folder, or start its name with a dot.",
            )
        twin = by_stem.setdefault(tables.stem(path), path)
        if twin != path:
            raise InputError(
                "duplicate_table_name", t"{twin} and {path} would share a labels file. Rename one."
            )
    return {path.name: path for path in by_stem.values()}


@dataclass(frozen=True)
class FilePartition:
    """Files that are read in one go, here or by one Dask worker."""

    paths: Sequence[Path]
    columns: Columns
    marks: Marks
    #: Whether to read the rows that the marks cover, and not the rows past them.
    again: bool
    #: Whether a last line that may be half-written is left for later.
    growing: bool
    kept: KeptRows

    def read(self, reached: Marks, progress: Progress, notes: FileNotes) -> Iterator[Chunk]:
        """Yield the rows. Each file's new mark goes into `reached` once the file has been read."""
        for path, file_progress in in_turn(self.paths, progress):
            if self.again:
                yield from self._marked_rows(path, file_progress)
            else:
                yield from self._new_rows(path, reached, file_progress, notes.setdefault(path, []))

    def _new_rows(
        self, path: Path, reached: Marks, progress: Progress, notes: list[Diagnostic]
    ) -> Iterator[Chunk]:
        # The stamp is taken first, so that it cannot vouch for rows appended during the read.
        stamp = stamp_of(path)
        leaves_a_line = self.growing and tables.ends_mid_line(path)
        used = self.marks[path.name].rows if path.name in self.marks else 0
        rows_read = 0
        digest = sha256()
        chunks = read_chunks(
            self.kept, path, self.columns, progress, growing=self.growing, notes=notes
        )
        for chunk in chunks:
            digest.update(chunk.data)
            new = chunk[max(used - rows_read, 0) :]
            if len(new):
                yield Chunk(path.name, max(used, rows_read), new)
            rows_read += len(chunk)
        if rows_read >= max(used, 1):
            reached[path.name] = Mark(
                rows=rows_read, digest=digest.hexdigest(), stamp=None if leaves_a_line else stamp
            )

    def _marked_rows(self, path: Path, progress: Progress) -> Iterator[Chunk]:
        mark = self.marks[path.name]
        # The file may have changed since it was listed, or be a worker's own copy.
        must_verify = mark.stamp != stamp_of(path)
        digest = sha256()
        remaining = mark.rows
        for chunk in read_chunks(self.kept, path, self.columns, progress):
            marked = chunk[:remaining]
            if must_verify:
                digest.update(marked.data)
            yield Chunk(path.name, mark.rows - remaining, marked)
            remaining -= len(marked)
            if not remaining:
                break
        if must_verify and digest.hexdigest() != mark.digest:
            raise _rewritten(path, mark)


class SiteFiles:
    """One look at a site's files, with the executor that works on them."""

    def __init__(
        self,
        data: Path,
        progress: Progress,
        executor: Executor | None = None,
        on_note: Callable[[Path, Diagnostic], None] = lambda path, note: None,
        kept: KeptRows | None = None,
    ) -> None:
        self.paths = list_tables(data)
        #: The rows that the job has parsed so far.
        self.kept = kept or KeptRows()
        self._progress = progress
        self._executor = executor or Executor()
        self._on_note = on_note

    def partitions(
        self, columns: Columns, marks: Marks, *, again: bool, growing: bool
    ) -> list[FilePartition]:
        """Divide the files up, in the order of their names. The marks come from `follow`."""
        if again:
            if gone := set(marks).difference(self.paths):
                raise InputError(
                    "table_removed",
                    t"{min(gone)} has gone since the job's scaling round. Put it back.",
                )
            wanted = [path for name, path in self.paths.items() if name in marks]
        else:
            wanted = [path for path in self.paths.values() if not is_unchanged(path, marks)]
        return [
            FilePartition(paths, columns, _marks_of(paths, marks), again, growing, self.kept)
            for paths in self._executor.split(wanted)
        ]

    def follow(self, columns: Columns, marks: Marks) -> Marks:
        """Return the marks under their files' present names. A deleted file's keeps its name.

        It is an error if a marked file is there, but its marked rows are nowhere.
        """

        def search(path: Path, among: Marks) -> Task[list[str]]:
            return Task([path], partial(marks_it_begins_with, self.kept, columns, among, path))

        # First, each marked file that has changed must still begin with its own marked rows.
        found = {name: marks[name] for name in self.paths if name in marks}
        changed = [self.paths[name] for name in found if not is_unchanged(self.paths[name], marks)]
        matches = self.check([search(path, _marks_of([path], marks)) for path in changed])
        for path, matched in zip(changed, matches, strict=True):
            if not matched:
                del found[path.name]

        # Then the marks that are left over are sought in the other files.
        lost = {name: mark for name, mark in marks.items() if name not in found}
        others = [path for name, path in self.paths.items() if lost and name not in found]
        sought = dict(lost)
        matches = self.check([search(path, sought) for path in others])
        for path, matched in zip(others, matches, strict=True):
            if still_lost := [name for name in matched if name in lost]:
                found[path.name] = lost.pop(still_lost[-1])  # The last one covers the most rows.
            if not lost:
                break

        for name, mark in lost.items():
            if name in self.paths:
                raise _rewritten(self.paths[name], mark)
        return found | lost

    def run[T](self, tasks: Sequence[Task[T]]) -> Iterator[T]:
        """Run the tasks of a pass, and yield their results in order."""
        return self._executor.run(tasks, self._progress)

    def tell(self, notes: FileNotes) -> None:
        for path, file_notes in notes.items():
            for note in file_notes:
                self._on_note(path, note)

    def check[T](self, tasks: Sequence[Task[T]]) -> Iterator[T]:
        """Like `run`, for tasks that count for nothing in the progress of a pass."""
        return self._executor.run(tasks, lambda _: self._progress(0))


def _marks_of(paths: Sequence[Path], marks: Marks) -> Marks:
    return {path.name: marks[path.name] for path in paths if path.name in marks}


def _rewritten(path: Path, mark: Mark) -> InputError:
    return InputError(
        "table_rewritten",
        t"{path}: its first {mark.rows:,} rows are no longer those that this job has used.\n"
        t"Restore them and only append, or give a file of wholly new rows a new name.",
    )
