"""Tells by its ending whether a file is a table, and of which format."""

from pathlib import Path

from efdpc_client.tables.growth import APPENDABLE

#: The endings of all the files that can be read as tables.
SUFFIXES = (*APPENDABLE, ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet", ".xlsx", ".npy")


def suffix_of(path: Path) -> str:
    """Return which of `SUFFIXES` the file's name ends in, in any case, or else an empty text."""
    name = path.name.lower()
    for suffix in SUFFIXES:
        if name.endswith(suffix):
            return suffix
    return ""


def stem(path: Path) -> str:
    """Return the file's name without its whole ending: "clinic" for "clinic.csv.gz"."""
    suffix = suffix_of(path)
    return path.name[: -len(suffix)] if suffix else path.stem
