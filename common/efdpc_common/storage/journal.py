"""The journal: what a member has promised, kept through a crash.

It is a table of keys and values in SQLite. A large value has a file of its own beside the
database. That file is written first and named by the commit, so a crash in between leaves only a
stray file, which the next start removes. The rules of rounds see the journal only as a `Store`.
"""

import asyncio
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from efdpc_common.errors import Failure, InputError
from efdpc_common.reasons import Reason
from efdpc_common.storage.locks import Lock, is_locked
from efdpc_common.storage.store import Writes
from efdpc_common.storage.value_files import LARGE_BYTES, ValueFile, ValueFiles
from efdpc_common.storage.write_alarm import PROBE_BYTES, WriteAlarm

DATABASE_FILE = "journal.sqlite"
#: The tables are the same in every format. Each role migrates the values in its `migrations`.
VERSION = 3
#: A key that exists keeps its place in the index, so that fewer pages have to be written.
_PUT = (
    "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT (key) "
    "DO UPDATE SET value = excluded.value, file = excluded.file, crc32 = excluded.crc32"
)
#: The seconds between two trials of a journal that could not be written.
_PROBE_INTERVAL = 1.0


class Journal:
    """A `Store` in SQLite. One process writes; `read_only` may look on at any time.

    A value under a prefix in `secret_prefix` is another member's secret, and erasing it leaves no
    copy.
    """

    def __init__(
        self, folder: Path, *, read_only: bool = False, secret_prefix: str | tuple[str, ...] = ()
    ) -> None:
        self._folder = folder
        self._files = ValueFiles(folder)
        self._secret_prefix = secret_prefix
        self._alarm: WriteAlarm | None = None
        try:
            with ExitStack() as stack:
                if read_only:
                    self._db = stack.enter_context(closing(connect_read_only(folder)))
                else:
                    self._db = self._open_for_writing(stack)
                self._prepare(read_only)
                if not read_only:
                    self._sweep()
                self._to_close = stack.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                "journal_unreadable", t"Cannot open the journal in {folder}: {cause_of(error)}."
            ) from None

    def _open_for_writing(self, stack: ExitStack) -> sqlite3.Connection:
        folder = self._folder
        folder.mkdir(mode=0o700, exist_ok=True)
        # "lock" turns a second process away. `in_use` probes "running", so it never blocks a start.
        for name in ("lock", "running"):
            if not stack.enter_context(closing(Lock(folder / name))).take():
                raise InputError(
                    "journal_locked", t"Another efdpc process is using {folder.parent}."
                )
        self._alarm = stack.enter_context(closing(WriteAlarm(folder, "journal")))
        database = stack.enter_context(closing(sqlite3.connect(folder.resolve() / DATABASE_FILE)))
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON;"
            "PRAGMA wal_autocheckpoint=100;"  # a log that has stopped growing syncs faster
        )
        return database

    def _prepare(self, read_only: bool) -> None:
        """Check the format, make the table of a new journal, and mark an old one as upgraded."""
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise InputError(
                "journal_too_new",
                t"{self._folder} has format {version}, from a later efdpc; upgrade.",
            )
        if version == 0:
            self._db.executescript(
                "BEGIN; CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB, file TEXT, "
                f"crc32 INTEGER); PRAGMA user_version={VERSION}; COMMIT;"
            )
        elif version < VERSION and not read_only:
            self._db.execute(f"PRAGMA user_version={VERSION}")

    def _sweep(self) -> None:
        """Finish what a crash interrupted: files that no entry names, and erased bytes."""
        named = {file for (file,) in self._db.execute("SELECT file FROM entries")}
        self._files.remove_all_but(named)
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def get(self, key: str) -> bytes | None:
        with _as_failure("read"):
            query = "SELECT value, file, crc32 FROM entries WHERE key = ?"
            row = self._db.execute(query, (key,)).fetchone()
            if row is None:
                return None
            small_value, file, checksum = row
            value: bytes = small_value
            return value if file is None else self._files.read(ValueFile(file, checksum))

    def keys(self, prefix: str) -> list[str]:
        with _as_failure("read"):
            query = "SELECT key FROM entries WHERE key >= ? AND key < ? ORDER BY key"
            rows = self._db.execute(query, (prefix, prefix + "\x7f")).fetchall()
        return [key.removeprefix(prefix) for (key,) in rows]

    def commit(self, changes: Writes) -> None:
        assert self._alarm, "the journal is read-only"
        written: list[str] = []
        replaced: list[str] = []
        try:
            with _as_failure("write"), self._db:
                for key, value in changes.items():
                    # `DELETE … RETURNING` would need SQLite 3.35, and RHEL 9 has 3.34.
                    query = "SELECT file FROM entries WHERE key = ? AND file IS NOT NULL"
                    replaced += [file for (file,) in self._db.execute(query, (key,))]
                    if value is None:
                        self._db.execute("DELETE FROM entries WHERE key = ?", (key,))
                    else:
                        self._db.execute(_PUT, (key, *self._row(value, written)))
        except Failure as failure:
            self._files.remove(written)
            self._alarm.turn_on(str(failure))
            raise
        self._files.remove(replaced)
        erased = [key for key, value in changes.items() if value is None]
        if self._secret_prefix and any(key.startswith(self._secret_prefix) for key in erased):
            # `secure_delete` clears the database, but the write-ahead log still holds old pages.
            with suppress(sqlite3.Error):  # the commit stands; the next erasure tries again
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _row(self, value: bytes, written: list[str]) -> tuple[bytes | None, str | None, int | None]:
        """Return a row's value, file and checksum. A new file's name is added to `written`."""
        if len(value) < LARGE_BYTES:
            return value, None, None
        file = self._files.write(value)
        written.append(file.name)
        return None, file.name, file.crc32

    def writing_ahead(self, values: Iterable[bytes]) -> AbstractContextManager[None]:
        return self._files.writing_ahead(values)

    async def watch_for_room(self) -> NoReturn:
        """After a failed commit, keep trying the disk, and end the alarm once it takes one."""
        assert self._alarm
        while True:
            await asyncio.sleep(_PROBE_INTERVAL)
            if self._alarm.is_on:
                with suppress(Failure):
                    self.commit({"probe": bytes(PROBE_BYTES)})
                    self.commit({"probe": None})
                    self._alarm.turn_off()

    @contextmanager
    def at_one_moment(self) -> Iterator[None]:
        """Let an onlooker's reads within the block all see the same commit."""
        self._db.execute("BEGIN")
        try:
            yield
        finally:
            self._db.rollback()

    def check(self) -> int:
        """Read everything, and return how many values there are. Damage raises a `Failure`."""
        with _as_failure("read"):
            (verdict,) = self._db.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise Failure(Reason.STORAGE, f"the journal is damaged: {' '.join(verdict.split())}")
        keys = self.keys("")
        for key in keys:
            self.get(key)
        return len(keys)

    def close(self) -> None:
        self._to_close.close()


def connect_read_only(folder: Path) -> sqlite3.Connection:
    """Open a journal's database, or an empty one if the member has never run."""
    database = folder.resolve() / DATABASE_FILE
    if not database.exists():
        return sqlite3.connect(":memory:")
    return sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)


def in_use(folder: Path) -> bool:
    """Return whether a process has the journal open for writing."""
    return is_locked(folder / "running")


@contextmanager
def _as_failure(verb: str) -> Iterator[None]:
    """Turn an error of the disk into a `Failure`. It may reach others, so it holds no path."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise Failure(Reason.STORAGE, f"cannot {verb} its journal: {cause_of(error)}") from error


def cause_of(error: OSError | sqlite3.Error) -> str:
    if isinstance(error, OSError):
        return str(error.strerror)
    return f"{error} (is the disk full?)" if "I/O" in str(error) else str(error)
