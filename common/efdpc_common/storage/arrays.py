"""NumPy arrays as fields of a `Document`.

Declare a field as `Vector`, `Matrix` or `Indices`. It is then checked on entry, and can be written
in two forms, both of which read back to the same bits:

- In a file, which people may read, an array is nested JSON lists.
- In the packed form, for the wire and the journal, the JSON has only {"shape": …, "at": …}. The
  numbers follow the JSON as 8-byte little-endian words, and "at" says at which word the array
  starts. Such an array is read without a copy.

`Document.pack` and `Document.parse` pass the words to this module as pydantic's "context".
"""

from functools import partial
from math import prod
from operator import index
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

# These three are plain type hints, for arrays of any shape outside a document.
type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]

_WORD_BYTES = 8
_FLOAT_WORD = "<f8"
_INT_WORD = "<i8"


def _read(value: Any, info: ValidationInfo, *, dtype: str, ndim: int) -> NDArray[Any]:
    """Turn lists, an array or a packed array into a finite array of this type, in C order."""
    if isinstance(value, dict):
        value = _unpack(value, info.context, dtype)
    array = np.asarray(value)
    # NumPy's kinds are "i" and "u" for integers, and "f" for floats. Any empty array will do.
    if array.size and dtype == _FLOAT_WORD and array.dtype.kind not in "iuf":
        raise ValueError("must hold numbers")
    if array.size and dtype == _INT_WORD and array.dtype.kind not in "iu":
        raise ValueError("must hold whole numbers")
    if array.ndim != ndim:
        raise ValueError(f"must have {ndim} dimension(s), not {array.ndim}")
    array = np.ascontiguousarray(array, dtype)
    if not np.isfinite(array).all():
        raise ValueError("must be finite")
    return array


def _unpack(place: dict[str, Any], words: Any, dtype: str) -> NDArray[Any]:
    """Return a view of the array that `place` locates among the `words`."""
    try:
        # `index` refuses anything but a whole number.
        size = prod(index(length) for length in place["shape"])
        first_byte = _WORD_BYTES * index(place["at"])
        return np.frombuffer(words, dtype, size, first_byte).reshape(place["shape"])
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError("is not a packed array") from error


def _write(array: NDArray[Any], info: SerializationInfo, *, dtype: str) -> Any:
    """Return the array as lists or, when packing, queue its words and return their place."""
    queued = info.context
    if queued is None:
        return array.tolist()
    place = {"shape": array.shape, "at": sum(earlier.size for earlier in queued)}
    # A document made by `Document.but` was not checked, so it may hold any kind of array.
    queued.append(np.ascontiguousarray(array, dtype))
    return place


_FLOATS = PlainSerializer(partial(_write, dtype=_FLOAT_WORD), when_used="json")
_INTS = PlainSerializer(partial(_write, dtype=_INT_WORD), when_used="json")

#: A field that holds a one-dimensional array of finite floats.
Vector = Annotated[Floats, PlainValidator(partial(_read, dtype=_FLOAT_WORD, ndim=1)), _FLOATS]
#: A field that holds a two-dimensional array of finite floats.
Matrix = Annotated[Floats, PlainValidator(partial(_read, dtype=_FLOAT_WORD, ndim=2)), _FLOATS]
#: A field that holds a one-dimensional array of integers.
Indices = Annotated[Ints, PlainValidator(partial(_read, dtype=_INT_WORD, ndim=1)), _INTS]
