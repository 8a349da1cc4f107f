"""Turns the cells of a workbook, a Parquet file or an array into the text that a person sees.

In those formats a cell has a type, and the obvious text for it often shows the type: 700.0 for the
id 700, or 1.2345678901e+10 for 12345678901. Ids and categories must read as in a text file.
"""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, cast
from uuid import UUID

import pyarrow as pa

from efdpc_client.tables.arrow import Column, from_texts, to_texts
from efdpc_client.tables.spellings import in_full

#: This matches the fraction of a time's seconds if it is zero.
_NO_FRACTION = re.compile(r"\.0+(?![0-9])")


def float_text(written: str) -> str:
    """Rewrite a float, given as Python or Arrow writes it. NaN becomes an empty text."""
    value = float(written or "nan")
    if math.isnan(value):
        return ""
    return in_full(written) if math.isfinite(value) else written


def bytes_text(value: bytes) -> str:
    """Return bytes as the text that they are or, if they are none, in hexadecimal."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def column_texts(values: Column) -> pa.StringArray:
    """Convert a column of any simple type to text, in which a null becomes an empty text."""
    if isinstance(values, pa.DictionaryArray):
        values = values.dictionary_decode()
    kind = values.type
    if isinstance(values, pa.ExtensionArray):
        if not isinstance(kind, pa.UuidType):
            return column_texts(values.storage)
        raw = values.storage.to_pylist()
        return from_texts([str(UUID(bytes=value)) if value else "" for value in raw])
    if pa.types.is_floating(kind):
        return _rewritten(values, float_text)
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return _rewritten(values, partial(_NO_FRACTION.sub, ""))
    if _is_binary(kind):
        cells: list[Any] = values.to_pylist()
        return from_texts([bytes_text(cell or b"") for cell in cells])
    if values.null_count:
        return from_texts(to_texts(values))
    return cast(pa.StringArray, values.cast(pa.string()))


def _rewritten(values: Column, rewrite: Callable[[str], str]) -> pa.StringArray:
    """Rewrite Arrow's own text for each value. Python sees each distinct text only once."""
    encoded = values.cast(pa.string()).dictionary_encode(null_encoding="encode")
    distinct = from_texts([rewrite(text) for text in to_texts(encoded.dictionary)])
    return distinct.take(encoded.indices)


def _is_binary(kind: pa.DataType) -> bool:
    tests = (
        pa.types.is_binary,
        pa.types.is_large_binary,
        pa.types.is_fixed_size_binary,
        pa.types.is_binary_view,
    )
    return any(test(kind) for test in tests)
