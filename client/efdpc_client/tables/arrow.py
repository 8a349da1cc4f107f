"""Converts between Arrow's arrays and NumPy's or Python's, by way of their raw buffers.

The usual ways (`pa.array`, `pa.scalar` and `Array.to_numpy`) import pandas wherever it is
installed, which would cost every client a slower start and much of its memory.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from efdpc_common.storage.arrays import Bools, Floats

type Column = "pa.Array[Any]"


def from_numbers(values: NDArray[Any], empty: Bools) -> Column:
    """Return the values as a column, which is null wherever `empty` is true."""
    # Arrow keeps numbers in two buffers: one bit for each value that is not null, and the values.
    valid_bits = np.packbits(~empty, bitorder="little")
    values = np.ascontiguousarray(values)
    buffers: list[Any] = [pa.py_buffer(valid_bits.data), pa.py_buffer(values.data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_texts(texts: Sequence[str]) -> pa.StringArray:
    """Return the texts as a column without nulls."""
    # Arrow keeps texts in three buffers: the bits for nulls, which can be left out, the offset at
    # which each text starts, and all their bytes end to end.
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers: list[Any] = [None, pa.py_buffer(offsets.data), pa.py_buffer(b"".join(encoded))]
    return cast(pa.StringArray, pa.Array.from_buffers(pa.string(), len(texts), buffers))


def to_texts(column: Column) -> list[str]:
    """Return each value of a column of any type as text. A null becomes an empty text."""
    return [text or "" for text in column.cast(pa.string()).to_pylist()]


def to_matrix(columns: Sequence[Column], rows: int) -> Floats:
    """Return columns of float64 side by side, as a matrix in C order with NaN for each null."""
    if not columns:
        return np.empty((rows, 0))
    batch = pa.RecordBatch.from_arrays(list(columns), names=[""] * len(columns))
    column_by_column = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    return np.array(column_by_column, order="C")


def pack_texts(texts: pa.StringArray) -> NDArray[np.uint8]:
    """Return a column of texts as bytes, in Arrow's own format."""
    message = pa.RecordBatch.from_arrays([texts], names=[""]).serialize()
    return np.frombuffer(message.to_pybytes(), np.uint8)


def unpack_texts(packed: NDArray[np.uint8]) -> pa.StringArray:
    """Undo `pack_texts`."""
    schema = pa.schema([("", pa.string())])
    batch = pa.ipc.read_record_batch(pa.py_buffer(packed.data), schema)
    return cast(pa.StringArray, batch.column(0))
