"""The base class of everything that is stored or sent as JSON or TOML.

A document is an immutable pydantic model that is checked when it is made, so code that is handed
one need not check it again. The names of its fields are a stored format, and must not change.

    To or from               Write    Read
    a file                   save     load
    the wire or the journal  pack     parse
    a user's arguments                checked
"""

import json
import tomllib
from collections.abc import Iterable, Mapping
from copy import copy
from difflib import get_close_matches
from hashlib import sha256
from pathlib import Path
from string.templatelib import Template
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from efdpc_common.diagnostics import FieldName, join_templates
from efdpc_common.errors import InputError
from efdpc_common.storage.files import replacing

#: An error message spells out this many of a document's problems, and counts the rest.
_MOST_PROBLEMS = 3
#: These are the tables of a job file. In TOML, a setting that stands below one falls into it.
_JOB_TABLES = ("constants", "categories", "transform", "bounds")
#: Packed arrays start at a multiple of this many bytes, so that NumPy can use them where they lie.
_ALIGNMENT = 8


def digest(data: bytes | memoryview) -> str:
    """Return the SHA-256 of `data`, in hexadecimal."""
    return sha256(data).hexdigest()


def is_unset(value: object) -> bool:
    """An `exclude_if` that omits an unused field, so that the field changes no stored digest."""
    return value is None or (isinstance(value, tuple) and not value)


class Document(BaseModel):
    """An immutable record whose fields are checked, and in which unknown fields are refused.

    `checked`, `parse` and `load` report a mistake as an `InputError` that names the field.
    """

    # `defer_build` compiles a class's checks at their first use, which makes imports faster.
    # A renamed field keeps its stored name as an `alias`.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        """Build a document from a user's arguments, in which a mistake is an `InputError`."""
        try:
            return cls(**fields)
        except ValidationError as error:
            raise InputError("invalid_fields", _explain(error, cls.model_fields)) from None

    @classmethod
    def parse(cls, data: bytes, source: str) -> Self:
        """Read plain JSON, or what `pack` made. An error names `source` as the data's origin."""
        json_end = data.find(0)  # JSON never holds a zero byte
        if json_end < 0:
            json_end = len(data)
        array_words = memoryview(data)[json_end + 1 :]
        try:
            return cls.model_validate_json(data[:json_end], strict=True, context=array_words)
        except ValidationError as error:
            raise InputError(
                "invalid_fields", t"{source}: {_explain(error, cls.model_fields)}"
            ) from None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a JSON or TOML file."""
        return cls.parse(read_as_json(path), str(path))

    def save(self, path: Path, *, mode: int = 0o666, indent: int | None = None) -> None:
        """Write a JSON file with the permissions `mode`. It appears whole or not at all."""
        with replacing(path, mode) as file:
            file.write(self.model_dump_json(indent=indent).encode() + b"\n")

    def pack(self) -> bytes:
        """Return the form for the wire and the journal.

        That is the JSON and, if the document has arrays, a zero byte and then their numbers.
        """
        arrays: list[Any] = []  # each array field appends itself (see `arrays.py`)
        text = self.model_dump_json(context=arrays).encode()
        if not arrays:
            return text
        padding = b" " * (-(len(text) + 1) % _ALIGNMENT)
        return b"".join([text, padding, b"\0", *arrays])

    def checksum(self) -> str:
        """Return a digest of the contents, which does not depend on how they were written.

        Fields at their defaults are left out, so a field that a later release adds changes nothing.
        """
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return digest(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. The copy is not checked again."""
        changed = copy(self)
        # Only fields are kept. A cached property, such as a round's hash, would be out of date.
        values = self.__dict__ | changes
        changed.__dict__.clear()
        changed.__dict__.update({name: values[name] for name in self.__pydantic_fields__})
        return changed


class Versioned(Document):
    """A document that users keep as a file, so that every later release must be able to open it."""

    #: The highest version that this release reads. A class whose format changes raises this, and
    #: converts documents of a lower version as it reads them.
    NEWEST: ClassVar[int] = 1

    #: The default must always stay 1, because that is the version of a file that states none.
    version: int = 1

    @field_validator("version")
    @classmethod
    def _known(cls, version: int) -> int:
        if not 1 <= version <= cls.NEWEST:
            raise ValueError(f"format {version} is unknown to this release; upgrade efdpc")
        return version


def read_as_json(path: Path) -> bytes:
    """Return a file's contents as JSON. A file whose name ends in .toml is converted."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".toml":
            text = json.dumps(tomllib.loads(text), default=str)
    except OSError as error:
        raise InputError("os_error", t"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("not_utf8", t"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError("invalid_toml", t"{path} is not valid TOML: {error}.") from None
    return text.encode()


def _explain(error: ValidationError, known_fields: Iterable[str]) -> Template:
    """Describe the first few problems. The offending values are left out: they may be keys."""
    problems = error.errors(include_input=False)
    # If the format is too new, that explains every other problem.
    about_version = [problem for problem in problems if problem["loc"] == ("version",)]
    problems = about_version or problems
    parts = [_describe(problem, known_fields) for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        parts.append(t"and {len(problems) - _MOST_PROBLEMS} more")
    return join_templates("; ", parts) + t"."


def _describe(problem: Mapping[str, Any], known_fields: Iterable[str]) -> Template:
    """Put one of pydantic's problems as "field: what is wrong", with a hint if there is one."""
    location = problem["loc"]  # the field names and list positions that lead to the value
    cause = problem.get("ctx", {}).get("error")
    text = problem["msg"].removeprefix("Value error, ").rstrip(".")
    what = t"{text}"
    if isinstance(cause, InputError) and cause.diagnostic.code == "invalid_setting":
        what = t"{cause.diagnostic}"
    if problem["type"] == "extra_forbidden":
        what = t"no such setting or field"
        if similar := get_close_matches(str(location[-1]), known_fields, 1):
            what += t" (did you mean {similar[0]}?)"
    is_misspelt_choice = problem["type"] == "literal_error"
    if len(location) == 2 and location[0] in _JOB_TABLES and not is_misspelt_choice:
        what += t" (a setting must stand above [{location[0]}])"
    if not location:
        return what
    subpath = "".join(f".{step}" for step in location[1:])
    return t"{FieldName(location[0])}{subpath}: " + what
