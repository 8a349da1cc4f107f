"""The one encoding of every vector that sites add up.

Shufflers and the server add shares as plain integers, and know nothing of what they mean. So a
site must write its numbers in such a way that adding two sites' bytes adds their numbers. A
`SumLayout` lists the fields of a vector in order. Both ends build the same one from the query:
each site encodes its own values with it, and the server decodes the total with it.

>>> from efdpc_common.protocol.shares import add
>>> layout = SumLayout(Count("rows"), Real("income"))
>>> north = layout.encode(rows=20, income=1.5)
>>> south = layout.encode(rows=30, income=-4.0)
>>> layout.decode(add([north, south], Modulus.WORDS))
{'rows': 50, 'income': -2.5}

No field ever wraps or clips. A value that could overflow the total is refused.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from math import isfinite, prod
from typing import Any

import numpy as np

from efdpc_common.errors import Failure, Refusal
from efdpc_common.protocol.rounds import PlainForm, SumForm
from efdpc_common.protocol.shares import Modulus
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats, Ints

_WORD_BYTES = 8
#: A signed word holds numbers that are under this in size.
_WORD_LIMIT = 2**63
#: A long field is encoded this many numbers at a time, so that no step copies a whole model.
_NUMBERS_AT_A_TIME = 2**14

# A `Real` is three words that carry 40 bits each. The 24 spare bits of each word take the carries
# of millions of sites. Of the 120 bits, 32 lie below the binary point.
_LIMBS = 3
_LIMB_BITS = 40
_FRACTION_BITS = 32
#: A `Real` holds numbers that are under this in size, which is about 1.5e26.
REAL_LIMIT = 2.0 ** (_LIMBS * _LIMB_BITS - _FRACTION_BITS - 1)


@dataclass(frozen=True)
class Field(ABC):
    """One named part of a vector."""

    name: str

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of bytes that the field takes."""

    @abstractmethod
    def encode(self, value: Any) -> Iterator[bytes | memoryview]:
        """Yield the bytes of one site's value, in order."""

    @abstractmethod
    def decode(self, data: memoryview) -> Any:
        """Read one site's value, or the total of several."""

    def _overflow(self) -> Refusal:
        return Refusal(Reason.OVER_LIMIT, f"its {self.name} is not finite, or too large to add up")


@dataclass(frozen=True)
class Count(Field):
    """One whole number, which may be negative."""

    @property
    def size(self) -> int:
        return _WORD_BYTES

    def encode(self, value: int) -> Iterator[bytes]:
        yield int(value).to_bytes(_WORD_BYTES, "little", signed=True)

    def decode(self, data: memoryview) -> int:
        return int.from_bytes(data, "little", signed=True)


@dataclass(frozen=True)
class Counts(Field):
    """An array of whole numbers, such as a histogram."""

    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.shape) * _WORD_BYTES

    def encode(self, value: Ints) -> Iterator[bytes]:
        yield np.asarray(value, "<i8").tobytes()

    def decode(self, data: memoryview) -> Ints:
        return np.frombuffer(data, "<i8").reshape(self.shape).astype(np.int64)


@dataclass(frozen=True)
class Real(Field):
    """One number whose size is not known beforehand, such as a loss. It is right to 2**-33."""

    @property
    def size(self) -> int:
        return _LIMBS * _WORD_BYTES

    def encode(self, value: float) -> Iterator[memoryview]:
        if not isfinite(value) or abs(value) >= REAL_LIMIT:
            raise self._overflow()
        fixed = round(value * 2**_FRACTION_BITS)
        mask = 2**_LIMB_BITS - 1
        # The highest limb is not masked, so it carries the sign.
        limbs = [fixed & mask, (fixed >> _LIMB_BITS) & mask, fixed >> (2 * _LIMB_BITS)]
        yield np.array(limbs, "<i8").data

    def decode(self, data: memoryview) -> float:
        limbs: list[int] = np.frombuffer(data, "<i8").tolist()
        fixed = sum(limb << (_LIMB_BITS * place) for place, limb in enumerate(limbs))
        return fixed / (1 << _FRACTION_BITS)


@dataclass(frozen=True)
class Reals(Field):
    """An array of numbers, each of which is written as a `Real`."""

    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.shape) * Real(self.name).size

    def encode(self, value: Floats) -> Iterator[memoryview]:
        one = Real(self.name)
        for number in np.ravel(value).tolist():
            yield from one.encode(number)

    def decode(self, data: memoryview) -> Floats:
        one = Real(self.name)
        numbers = [one.decode(data[at : at + one.size]) for at in range(0, self.size, one.size)]
        return np.array(numbers, float).reshape(self.shape)


@dataclass(frozen=True)
class FixedPoint(Field):
    """An array of numbers with a known bound. Each is multiplied by `scale` and rounded."""

    length: int
    #: `finest_scale` gives the best one for a bound.
    scale: float
    #: The most clients whose values are added.
    clients: int

    @property
    def size(self) -> int:
        return self.length * _WORD_BYTES

    def encode(self, value: Floats) -> Iterator[memoryview]:
        for start in range(0, len(value), _NUMBERS_AT_A_TIME):
            rounded = np.rint(value[start : start + _NUMBERS_AT_A_TIME] * self.scale)
            # NumPy would silently turn NaN, or a number that is too large, into -2**63.
            if not largest_size(rounded) * self.clients < _WORD_LIMIT:
                raise self._overflow()
            yield rounded.astype("<i8").data

    def decode(self, data: memoryview) -> Floats:
        values: Floats = np.frombuffer(data, "<i8") / self.scale
        return values


@dataclass(frozen=True)
class WideIntegers(Field):
    """A table of integers that are 0 or more and may have any width, for sums that are exact.

    Each column of the table must be wide enough for its total, or a carry would spoil the next.
    """

    length: int
    #: The bytes that each column of the table takes.
    widths: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.length * sum(self.widths)

    def encode(self, value: Sequence[Sequence[int]]) -> Iterator[bytes]:
        for line in value:
            for integer, width in zip(line, self.widths, strict=True):
                yield integer.to_bytes(width, "little")

    def decode(self, data: memoryview) -> list[list[int]]:
        stream = BytesIO(data)
        return [
            [int.from_bytes(stream.read(width), "little") for width in self.widths]
            for _ in range(self.length)
        ]


@dataclass(frozen=True)
class PlainFloats(Field):
    """An array of float64. Such bytes cannot be added, so they travel only in a plain round."""

    length: int

    @property
    def size(self) -> int:
        return self.length * _WORD_BYTES

    def encode(self, value: Floats) -> Iterator[memoryview]:
        yield np.ascontiguousarray(value, "<f8").data

    def decode(self, data: memoryview) -> Floats:
        return np.frombuffer(data, "<f8").astype(float)


class SumLayout:
    """The fields of a vector, in order."""

    def __init__(self, *fields: Field) -> None:
        is_wide = {isinstance(field, WideIntegers) for field in fields}
        if len(is_wide) > 1:
            # Adding a negative word would carry into the next field.
            raise TypeError("A layout cannot mix wide integers with other fields.")
        self._fields = fields
        self._modulus = Modulus.WIDE if True in is_wide else Modulus.WORDS
        self.size = sum(field.size for field in fields)

    def followed_by(self, *fields: Field) -> SumLayout:
        """Return a longer layout, whose vectors begin with one of this layout's."""
        return SumLayout(*self._fields, *fields)

    @property
    def form(self) -> SumForm | PlainForm:
        """The form of the round that carries such a vector."""
        if any(isinstance(field, PlainFloats) for field in self._fields):
            return PlainForm(size=self.size)
        return SumForm(size=self.size, modulus=self._modulus)

    def encode(self, **values: Any) -> bytes:
        """Return one site's vector. There must be a value for each field, under its name."""
        vector = BytesIO()
        for field in self._fields:
            end = vector.tell() + field.size
            vector.writelines(field.encode(values[field.name]))
            if vector.tell() != end:
                raise ValueError(f"The value of {field.name} does not have the field's length.")
        return vector.getvalue()

    def decode(self, vector: bytes) -> dict[str, Any]:
        """Return each field's value by name, from one site's vector or from a total."""
        if len(vector) != self.size:
            problem = f"a total has {len(vector):,} bytes, not {self.size:,}"
            raise Failure(Reason.INVALID_ANSWERS, problem)
        values = {}
        rest = memoryview(vector)
        for field in self._fields:
            values[field.name] = field.decode(rest[: field.size])
            rest = rest[field.size :]
        return values


def finest_scale(bound: float, clients: int) -> float:
    """Return the scale at which so many clients, each at the `bound`, just fit a signed word."""
    room_for_rounding = 1 - 2.0**-20
    return float(_WORD_LIMIT) * room_for_rounding / (clients * bound)


def largest_size(values: Floats) -> float:
    """Return the largest absolute value, or NaN if there is any, without copying the array."""
    return float(np.maximum(values.max(initial=0), -values.min(initial=0)))
