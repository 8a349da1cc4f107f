"""Tells whether someone may be in the middle of appending to a text file.

A job of several rounds reads files that keep growing. A last line with no line break may then be
half-written, and "12" could be the start of "125". But many finished files lack that last break
too. The two cases are told apart by how recently the file was changed.
"""

import os
import time
from pathlib import Path

#: The endings of the files to which rows can be appended.
APPENDABLE = (".csv", ".tsv", ".txt")
#: A file counts as finished once it has not changed for this many seconds. A longer wait is safer
#: with slow writers, and holds back the last row of a finished file for longer.
_QUIET_SECONDS = 10.0


def may_be_growing(path: Path) -> bool:
    """Say whether this is a file that can be appended to, and that has only just been changed."""
    if path.suffix.lower() not in APPENDABLE:
        return False
    return time.time() - path.stat().st_mtime < _QUIET_SECONDS


def ends_mid_line(path: Path) -> bool:
    """Say whether the file ends in a line that may be half-written."""
    if not may_be_growing(path) or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() not in b"\r\n"
