"""Structured errors and notes, and the front ends that render them as text.

Shared code does not know who will read its message: the user of a command, the caller of a Python
method, a site's operator or a log. So it builds a `Diagnostic` from a template string, and marks
the parameters whose text depends on the reader:

    Diagnostic("empty_column", t'"{name}" is empty. Use {Setting("ignore", [name])}.')

    Parameter    COMMAND            JOB, LOG       PYTHON
    `Setting`    --ignore age       `features`     ignore=["age"]
    `Sensitive`  its text           LOG: redacted  its text

A `Diagnostic` may be a parameter of another. Never format one of these types with an f-string:
that fixes its text for all readers.
"""

import json
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string.templatelib import Interpolation, Template, convert
from typing import NamedTuple

#: The job file's name for each setting whose flag and keyword have another.
_JOB_SETTING_NAMES = {"ignore": "features", "one_hot": "categories", "category": "categories"}
#: The Python keywords that take a list, where a command takes the flag several times.
_LIST_KEYWORDS = ("ignore", "one_hot", "missing_value")
_NUMERIC_KEYWORDS = ("header_rows", "min_rows")


class Setting(NamedTuple):
    """A setting that a message tells the user to give or to change."""

    #: The flag's name in snake case: "one_hot" for `--one-hot`.
    name: str
    #: The flag is given once with each value. In a `Remedy`, they may hold a cell's contents.
    values: Sequence[str] = ()

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def job_name(self) -> str:
        return _JOB_SETTING_NAMES.get(self.name, self.name)

    def format_flags(self) -> str:
        """Return the flags with their values, quoted for a shell."""
        return " ".join(f"{self.flag} {shlex.quote(value)}" for value in self.values) or self.flag


class FieldName(str):
    """The name of a job's setting, which a front end with other names for them replaces."""


@dataclass(frozen=True)
class Sensitive:
    """Text that may hold a cell's contents, and so never reaches a log."""

    text: str = field(repr=False)
    #: What a log has in its place.
    placeholder: str = ""


class Remedy(NamedTuple):
    """A setting that would resolve a diagnostic. A command that lacks its flag omits it."""

    #: What it does, as in "Or leave the column out".
    action: str
    setting: Setting


@dataclass(frozen=True, eq=False)
class Diagnostic:
    """An error or a note. `str` renders it for the user of a command."""

    #: Identifies the kind of diagnostic, in snake case. Tests assert it, and not the wording.
    code: str
    #: Its interpolations are the diagnostic's parameters.
    message: Template | str
    remedies: Sequence[Remedy] = ()

    @property
    def parameters(self) -> dict[str, object]:
        """The interpolated values by their source expressions, nested diagnostics' included."""
        interpolations = (part for part in self.iter_parts() if not isinstance(part, str))
        return {part.expression: part.value for part in interpolations}

    def iter_parts(self) -> Iterator[str | Interpolation[object]]:
        """Yield the message's literal strings and parameters, with nested messages flattened."""
        for part in Template(self.message) if isinstance(self.message, str) else self.message:
            if isinstance(part, Interpolation) and isinstance(part.value, Diagnostic):
                yield from part.value.iter_parts()
            elif isinstance(part, Interpolation) and isinstance(part.value, Template):
                yield from Diagnostic(self.code, part.value).iter_parts()
            else:
                yield part

    def __str__(self) -> str:
        return COMMAND.render_note(self)


def join_templates(separator: str, templates: Iterable[Template]) -> Template:
    """Concatenate `templates` as `separator.join` does strings, keeping their parameters."""
    parts = [part for template in templates for part in (separator, *template)]
    return Template(*parts[1:])


@dataclass(frozen=True)
class Frontend:
    """Renders diagnostics for the user of a command. Subclasses serve other readers."""

    #: The flags of the running command. None means all flags.
    flags: Collection[str] | None = None
    #: Whether the settings that have no flag come from a job file.
    reads_job_file: bool = False
    #: Replacements in the parameters' text, such as a site's name for a temporary file's path.
    aliases: Mapping[str, str] = field(default_factory=dict)

    def render_error(self, diagnostic: Diagnostic) -> str:
        """Return the message, and each remedy on a line of its own."""
        return "\n".join([self.render_message(diagnostic), *self._format_remedies(diagnostic)])

    def render_note(self, diagnostic: Diagnostic) -> str:
        """Return the message and the remedies on one line."""
        return " ".join([self.render_message(diagnostic), *self._format_remedies(diagnostic)])

    def render_message(self, diagnostic: Diagnostic) -> str:
        """Return the message without its remedies."""
        parts = diagnostic.iter_parts()
        return "".join(one if isinstance(one, str) else self.format_parameter(one) for one in parts)

    def format_parameter(self, parameter: Interpolation[object]) -> str:
        match parameter.value:
            case Setting() as setting:
                return self.format_setting(setting)
            case Sensitive() as sensitive:
                return self.format_sensitive(sensitive)
            case FieldName() as name:
                return self.format_field_name(name)
        text = format(convert(parameter.value, parameter.conversion), parameter.format_spec)
        for original, alias in self.aliases.items():
            text = text.replace(original, alias)
        return text

    def format_setting(self, setting: Setting) -> str:
        return setting.format_flags() if self._has_flag(setting) else f"`{setting.job_name}`"

    def format_sensitive(self, sensitive: Sensitive) -> str:
        return sensitive.text

    def format_field_name(self, name: str) -> str:
        return name

    def format_remedy(self, remedy: Remedy) -> str | None:
        """Return None to omit `remedy`. Flags come last, so that no full stop is pasted."""
        start = f"{remedy.action} (`{remedy.setting.job_name}` in a job)"
        if self._has_flag(remedy.setting):
            return f"{start}: {remedy.setting.format_flags()}"
        return f"{start}." if self.reads_job_file else None

    def _has_flag(self, setting: Setting) -> bool:
        return self.flags is None or setting.flag in self.flags

    def _format_remedies(self, diagnostic: Diagnostic) -> Iterator[str]:
        return filter(None, map(self.format_remedy, diagnostic.remedies))


class _LogFrontend(Frontend):
    def format_sensitive(self, sensitive: Sensitive) -> str:
        return sensitive.placeholder


class PythonFrontend(Frontend):
    """Renders settings as the keyword arguments of `Consortium`."""

    def format_setting(self, setting: Setting) -> str:
        name, values = setting
        if name == "category":  # The keyword takes all of a column's values, not only these.
            return "categories, with all of the column's values"
        if not values:
            return name
        if name in _NUMERIC_KEYWORDS:
            return f"{name}={values[0]}"
        value: object = list(values) if name in _LIST_KEYWORDS else values[0]
        if name == "transform":
            value = dict(entry.rpartition("=")[::2] for entry in values)
        return f"{name}={json.dumps(value, ensure_ascii=False)}"

    def format_remedy(self, remedy: Remedy) -> str:
        return f"{remedy.action}: {self.format_setting(remedy.setting)}"


COMMAND = Frontend()
#: For a site's operator, and for other members.
JOB = Frontend(flags=(), reads_job_file=True)
LOG: Frontend = _LogFrontend(flags=(), reads_job_file=True)
PYTHON = PythonFrontend()
