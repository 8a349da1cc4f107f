"""The files in which a journal keeps its large values, one to a file."""

import secrets
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from efdpc_common.errors import Failure
from efdpc_common.reasons import Reason
from efdpc_common.storage.files import replacing

#: From this size on, a value is faster to write as a file of its own than into SQLite.
LARGE_BYTES = 2**18


class ValueFile(NamedTuple):
    """What the database holds in the place of a large value."""

    name: str
    crc32: int


class ValueFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        #: The files that `writing_ahead` has begun, by the `id` of their values.
        self._begun: dict[int, Future[ValueFile]] = {}

    def write(self, value: bytes) -> ValueFile:
        """Return a new file with this value, once all of it is on the disk."""
        if begun := self._begun.pop(id(value), None):
            return begun.result()
        return self._write_now(value)

    @contextmanager
    def writing_ahead(self, values: Iterable[bytes]) -> Iterator[None]:
        """Write the large ones of these values in threads, while the `with` block runs.

        Given the very same object, `write` returns such a file. Any other is removed at the end.
        """
        large = {id(value): value for value in values if len(value) >= LARGE_BYTES}
        if not large:
            yield
            return
        try:
            with ThreadPoolExecutor() as threads:
                for key, value in large.items():
                    self._begun[key] = threads.submit(self._write_now, value)
                yield
        finally:
            unused = [self._begun.pop(key) for key in large if key in self._begun]
            self.remove(one.result().name for one in unused if not one.exception())

    def read(self, file: ValueFile) -> bytes:
        try:
            value = (self._folder / file.name).read_bytes()
        except FileNotFoundError:
            raise Failure(Reason.STORAGE, f"the journal is damaged: {file.name} is gone") from None
        if zlib.crc32(value) != file.crc32:
            raise Failure(Reason.STORAGE, f"the journal is damaged: {file.name} has changed")
        return value

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            # Windows refuses while a backup has the file open. The next start then removes it.
            with suppress(OSError):
                (self._folder / name).unlink()

    def remove_all_but(self, names: set[str]) -> None:
        """Remove the files that a crash has left behind, whole or half written."""
        for path in [*self._folder.glob("*.blob"), *self._folder.glob(".*.partial")]:
            if path.name not in names:
                path.unlink()

    def _write_now(self, value: bytes) -> ValueFile:
        name = f"{secrets.token_hex(16)}.blob"
        try:
            with replacing(self._folder / name, 0o600) as file:
                file.write(value)
        except OSError:
            self.remove([name])  # The file can be in place, if syncing its folder failed.
            raise
        return ValueFile(name, zlib.crc32(value))
