"""A temporary file of arrays, which no other user can open and which no crash can leave behind.

`TemporaryFile` gives the file no name, or removes the name at once, so the system frees it when
the process closes it or ends. Windows cannot do that, and deletes the file at the same moment.
"""

import errno
import shutil
import threading
import weakref
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from efdpc_common.storage.arrays import Floats

#: The disk counts as full once it has less room than the spool has taken, plus this many bytes.
#: The journal and the labels need that room, and unlike the spool they cannot do without it.
_SPARE_BYTES = 2**28
#: The types in which numbers are stored if that changes none of them. They suit counts, pixels and
#: the columns of categories.
_NARROW_TYPES = (np.uint8, np.float32)


class Stored(NamedTuple):
    """Where an array lies in a spool, and what it looks like."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def row(self, number: int) -> Stored:
        """Return where one row of a matrix lies."""
        _, width = self.shape
        return Stored(self.offset + number * width * self.dtype.itemsize, (width,), self.dtype)


class Spool:
    """Arrays are appended to it and read back, by any thread. A failure is an `OSError`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # With no buffer, a full disk shows in the write that meets it, and not in a later read.
        self._file = TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        #: How many bytes have been appended.
        self.size = 0
        weakref.finalize(self, self._file.close)

    def append(self, array: NDArray[Any]) -> Stored:
        unwritten = _bytes_of(np.ascontiguousarray(array))
        if shutil.disk_usage(self._folder).free < self.size + array.nbytes + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, "The disk is nearly full")
        with self._lock:
            stored = Stored(self.size, array.shape, array.dtype)
            self._seek(stored.offset)
            while len(unwritten):
                unwritten = unwritten[self._file.write(unwritten) :]
            self.size += array.nbytes
        return stored

    def read(self, stored: Stored) -> NDArray[Any]:
        """Return a new array. The file is not mapped, since mapped pages count as memory."""
        array = np.empty(stored.shape, stored.dtype)
        unread = _bytes_of(array)
        with self._lock:
            self._seek(stored.offset)
            while len(unread):
                count = self._file.readinto(unread)
                if not count:
                    raise OSError(errno.EIO, "The temporary file of parsed rows was cut short")
                unread = unread[count:]
        return array

    def append_floats(self, values: Floats) -> Stored:
        """Append a matrix in the narrowest type from which it comes back bit for bit."""
        for narrow_type in _NARROW_TYPES:
            # The first row alone rules most matrices out, at next to no cost.
            if _narrowed(values[:1], narrow_type) is None:
                continue
            if (narrow := _narrowed(values, narrow_type)) is not None:
                return self.append(narrow)
        return self.append(values)

    def read_floats(self, stored: Stored) -> Floats:
        return self.read(stored).astype(np.float64, copy=False)

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _seek(self, offset: int) -> None:
        if self._file.closed:  # A cancelled job's thread runs on for a moment.
            raise OSError(errno.EBADF, "The job's parsed rows are gone")
        self._file.seek(offset)


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _narrowed(values: Floats, narrow_type: type[np.generic]) -> NDArray[Any] | None:
    """Return the values in a narrower type, or None if a bit would change, as in -0 or a NaN."""
    with np.errstate(all="ignore"):
        narrow = values.astype(narrow_type)
    is_exact = np.array_equal(narrow.astype(np.float64).view(np.int64), values.view(np.int64))
    return narrow if is_exact else None
