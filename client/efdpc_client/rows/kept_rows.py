"""Keeps the rows that a job has parsed, so that its later passes need not parse them again.

A job reads a site's file several times, for example to scale, to find peaks and to label. The first
time, `KeptRows.record` passes the parsed batches on to the caller, and also writes them to a
temporary file called a `Spool`. If the reader gets to the end, and the file did not change
meanwhile, those batches are the file's *copy*. Later passes replay the copy, for as long as the
file stays as it is. `kept_tables.py` does that for both table readers, like this:

    if copy := kept.find(path, reading):
        yield from copy.replay(load, progress)
    else:
        yield from kept.record(path, reading, parse(path), store)

`reading` is a key that says how the file is parsed, such as which columns are read. One file can
have a copy for each. `store` writes a batch to the spool and returns a small *record* of where it
lies, and `load` turns that record back into the batch.

A copy only ever saves time. Without one, as when the disk is full, the file is simply parsed.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from efdpc_client.rows.executor import Progress
from efdpc_client.rows.spool import Spool
from efdpc_common.errors import InputError
from efdpc_common.logs import warn

#: A batch as a reader yields it, and the small record that stands for it once it is in the spool.


class _Version(NamedTuple):
    """The facts about a file that differ once it has been edited or replaced."""

    inode: int
    size: int
    #: When its contents were last written, in nanoseconds. A program can set this back.
    modified: int
    #: The system's own time of the last change (`st_ctime_ns`), which shows such an edit too.
    changed: int


@dataclass
class Copy[RecordType]:
    """All the parsed batches of one version of a file, as they lie in a spool."""

    spool: Spool
    #: The file's version before it was parsed, or None if the file could not be found.
    version: _Version | None
    #: There is one record for each batch, in the file's order.
    records: list[RecordType] = field(default_factory=list)
    #: About how many bytes of the spool it takes.
    size: int = 0

    def replay[BatchType](
        self, load: Callable[[Spool, RecordType], BatchType], progress: Progress
    ) -> Iterator[BatchType]:
        """Yield the batches again, and tell `progress` what share of them is done."""
        for done, record in enumerate(self.records, start=1):
            yield load(self.spool, record)
            progress(done / len(self.records))
        progress(1.0)


class KeptRows:
    """Holds one job's copies at one site, in spools in `folder`.

    With no folder it is *off*: it keeps nothing, and `record` only passes batches on. It turns
    itself off when the job ends, or when a write fails.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        #: The column of ids that the job will need for its labels, and that is kept with the rows.
        self.id_column: str | None = None
        self._lock = threading.RLock()
        #: New copies go into this spool. They share it, so that a site with many files needs only
        #: one more open file. It is None until the first copy, and after it has been given up.
        self._spool: Spool | None = None
        #: `close` must close these. The references are weak, so a spool that was given up stays
        #: open only while some pass still reads it.
        self._open_spools: weakref.WeakSet[Spool] = weakref.WeakSet()
        #: The complete copies, by path and `reading`.
        self._copies: dict[tuple[Path, Hashable], Copy[Any]] = {}

    def __reduce__(self) -> tuple[type[KeptRows], tuple[()]]:
        """Pickle as an instance that is off. A Dask worker would not know when to free copies."""
        return KeptRows, ()

    @property
    def is_on(self) -> bool:
        return self._folder is not None

    def find(self, path: Path, reading: Hashable) -> Copy[Any] | None:
        """Return the copy of a file as it is now, if one was recorded for this `reading`."""
        copy = self._copies.get((path, reading))
        return copy if copy and copy.version == _version_of(path) else None

    def record[BatchType](
        self,
        path: Path,
        reading: Hashable,
        batches: Iterator[BatchType],
        store: Callable[[Spool, BatchType], Any],
    ) -> Iterator[BatchType]:
        """Yield a file's `batches`, and keep them as its copy if they are read to the end.

        `batches` must not have opened the file yet, so that its version is noted before any of it
        is read.

        Each batch is held back until the next has been parsed. A caller who knows how many rows
        there are stops at the last batch, and no code after that `yield` would run. Holding it
        back lets the copy be completed first.
        """
        copy = self._new_copy(path)
        held_back: list[BatchType] = []  # It never has more than one batch.
        try:
            for batch in batches:
                if copy and not self._add(copy, batch, store):
                    copy = None  # The caller still gets every batch, but none is kept.
                yield from held_back
                held_back = [batch]
        except InputError:
            # The good batch comes first. A caller who stops at it must not see a later row's error.
            yield from held_back
            raise
        with self._lock:
            # Meanwhile the spool may have been given up, or the file may have changed.
            if copy and copy.spool is self._spool and copy.version == _version_of(path):
                self._copies[path, reading] = copy
        yield from held_back

    def forget_changed(self) -> None:
        """Drop the copies of files that have changed or gone. Call it once in each round.

        A spool cannot free a part of itself. So once less than half of it is in use, it is given
        up with all its copies, and the next pass parses the files again.
        """
        with self._lock:
            self._copies = {
                (path, reading): copy
                for (path, reading), copy in self._copies.items()
                if copy.version == _version_of(path)
            }
            bytes_in_use = sum(copy.size for copy in self._copies.values())
            if self._spool and 2 * bytes_in_use < self._spool.size:
                self._spool = None
                self._copies = {}

    def close(self) -> None:
        """Free all the copies, and keep no more. The job has ended."""
        self._turn_off()
        for spool in list(self._open_spools):
            spool.close()

    def new_spool(self) -> Spool | None:
        """Return an empty spool that ends with the job, or None if nothing is to be kept."""
        folder = self._folder
        if folder is None:
            return None
        try:
            spool = Spool(folder)
        except OSError as error:
            self._turn_off_after_failure(error)
            return None
        with self._lock:
            if self._folder is None:  # Another thread has just ended the job, or given up.
                return None
            self._open_spools.add(spool)
        return spool

    def _new_copy(self, path: Path) -> Copy[Any] | None:
        """Return an empty copy in the shared spool, or None if nothing is to be kept."""
        with self._lock:
            self._spool = self._spool or self.new_spool()
            return Copy(self._spool, _version_of(path)) if self._spool else None

    def _add[BatchType](
        self, copy: Copy[Any], batch: BatchType, store: Callable[[Spool, BatchType], Any]
    ) -> bool:
        """Store a batch, and say whether that worked."""
        if copy.spool is not self._spool:  # Its spool has been given up.
            return False
        size_before = copy.spool.size
        try:
            copy.records.append(store(copy.spool, batch))
        except OSError as error:
            self._turn_off_after_failure(error)
            return False
        copy.size += copy.spool.size - size_before
        return True

    def _turn_off_after_failure(self, error: OSError) -> None:
        """Keep nothing more after a failure of the disk, and warn of that once."""
        if self.is_on:
            warn("parsed rows not kept", reason=error.strerror or "")
        self._turn_off()

    def _turn_off(self) -> None:
        with self._lock:
            self._folder = None
            self._spool = None
            self._copies = {}


def _version_of(path: Path) -> _Version | None:
    """Return the file's version, or None if it cannot be found. Its reader then says why."""
    try:
        status = path.stat()
    except OSError:
        return None
    return _Version(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
