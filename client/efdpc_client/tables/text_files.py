"""Opens a text file, gzipped or not, in whichever encoding it was saved."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import charset_normalizer

from efdpc_common.errors import InputError

#: A line must have fewer characters than this, so that a file without breaks cannot fill memory.
MAX_LINE = 2**24
#: The encodings that charset-normalizer may choose from, the likeliest first, each with the codec
#: that reads it and skips its byte-order mark.
_CODECS = {"utf_8": "utf_8_sig", "utf_16": "utf_16", "utf_32": "utf_32", "cp1252": "cp1252"}
#: It is shown a stretch of about this many bytes. A longer one takes longer to judge, and a shorter
#: one of Windows-1252 is likelier to be valid UTF-8 by chance.
SAMPLE_BYTES = 2**20
#: The stretch is extended at most so often, in search of an ASCII byte to end on.
_MOST_EXTRA_STEPS = 1024
#: Python's "surrogateescape" puts one of these in the place of each byte that it cannot decode.
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


@contextmanager
def open_text(path: Path) -> Iterator[tuple[TextIO, BinaryIO]]:
    """Give the file's text, and the file on disk, whose position shows how much has been read.

    Every line break reads as a line feed. A byte that does not decode is no error here, because it
    matters only in a column that is used; `has_undecoded_bytes` finds it there.
    """
    status = path.stat()
    codec = _codec_of(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    with (
        open_bytes(path) as (contents, on_disk),
        io.TextIOWrapper(contents, codec, "surrogateescape") as text,
    ):
        yield text, on_disk


@lru_cache(maxsize=1024)  # A job opens each of its files many times.
def _codec_of(path: Path, version: tuple[int, ...]) -> str:
    """Return the codec that reads a file. `version` tells the cache that the file changed."""
    return codec_for(_sample(path))


def codec_for(sample: bytes) -> str:
    """Ask the library for the encoding of these bytes, and return the codec that reads it."""
    # The library rejects readings that do not look like prose. A table of numbers and codes never
    # does, so the threshold is set to let every reading through that decodes at all.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=[*_CODECS], threshold=float("inf"), preemptive_behaviour=False
    )
    fitting = [match.encoding for match in matches]
    return _CODECS[min(fitting, key=[*_CODECS].index, default="utf_8")]


def _sample(path: Path) -> bytes:
    """Return the file's first stretch that is not all ASCII, since ASCII shows no encoding."""
    with open_bytes(path) as (file, _):
        stretches = iter(partial(file.read, SAMPLE_BYTES), b"")
        sample = next((stretch for stretch in stretches if not stretch.isascii()), b"")
        # It must not end inside a character. Steps of four bytes keep UTF-16 and UTF-32 in step.
        for more in islice(iter(partial(file.read, 4), b""), _MOST_EXTRA_STEPS):
            sample += more
            if more[-1:].isascii():
                break
        return sample


def read_line(file: TextIO, path: Path) -> str:
    """Return the rest of the current line, or an empty text at the end of the file."""
    line = file.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise InputError(
            "line_too_long", t"{path} has a line over the limit of {MAX_LINE:,} characters."
        )
    return line


def has_undecoded_bytes(text: str) -> bool:
    """Say whether text from `open_text` had bytes that do not fit the file's encoding."""
    return not text.isascii() and _UNDECODED_BYTE.search(text) is not None


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Give the file's contents, unzipped if need be, and the file on disk."""
    with path.open("rb") as on_disk:
        if path.suffix.lower() == ".gz":
            yield cast(BinaryIO, gzip.GzipFile(fileobj=on_disk)), on_disk
        else:
            yield on_disk, on_disk
