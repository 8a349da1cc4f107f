"""The three ways things go wrong: a user's mistake, a refused request, and a failure."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from string.templatelib import Template
from typing import Any, Self

from efdpc_common.diagnostics import COMMAND, LOG, Diagnostic, Frontend, Remedy
from efdpc_common.reasons import Reason


class InputError(ValueError):
    """A user's mistake. Its diagnostic names the cause and the remedies. Commands exit with 2."""

    code = Reason.BAD_INPUT
    #: Renders the diagnostic for `str`. An API sets its own before it raises the error.
    frontend: Frontend = COMMAND

    def __init__(
        self,
        diagnostic_code: str,
        message: Template | str,
        *,
        remedies: Sequence[Remedy] = (),
        shareable: str = "",
    ) -> None:
        """`shareable` is what a site may tell the analyst: nothing but what the job states."""
        super().__init__()
        self.diagnostic = Diagnostic(diagnostic_code, message, tuple(remedies))
        self.shareable = shareable

    def __str__(self) -> str:
        return self.frontend.render_error(self.diagnostic)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Restore the attributes without calling `__init__`, whose parameters subclasses change."""
        return ValueError.__new__, (type(self),), self.__dict__

    @property
    def loggable(self) -> str:
        """The text without any cell's contents, because rows never reach a log."""
        return LOG.render_error(self.diagnostic)

    def replace_diagnostic(self, **changes: Any) -> Self:
        """Return a copy of this error with some fields of its diagnostic changed."""
        error = copy(self)
        error.diagnostic = replace(self.diagnostic, **changes)
        return error

    def add_prefix(self, prefix: Template) -> Self:
        """Return a copy of this error with `prefix`, such as a path, before its message."""
        return self.replace_diagnostic(message=t"{prefix}{self.diagnostic}")

    def bind_frontend(self, frontend: Frontend) -> Self:
        """Return a copy of this error that `frontend` renders."""
        error = copy(self)
        error.frontend = frontend
        return error


class _CodedError(Exception):
    """An error with a code for programs, beside its text for people."""

    def __init__(self, code: Reason, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        """Let pickle, which would pass only the message, carry the error between processes."""
        return type(self), (self.code, str(self)), self.__dict__


class Refusal(_CodedError):
    """A member turned a request down under its rules. Repeating the request will not help."""


class Failure(_CodedError):
    """A round or a service failed through no mistake in the user's input. Commands exit with 1."""

    def __init__(
        self, code: Reason, message: str, sites: Mapping[str, Reason] | None = None
    ) -> None:
        super().__init__(code, message)
        #: The code of each site that gave a reason, by the site's name.
        self.sites = dict(sites or {})


def explain_os_error(error: OSError) -> InputError | Failure:
    """Word the system's error for a user. A path that cannot be used is their mistake."""
    where = f"{error.filename}: " if error.filename else ""
    message = f"{where}{error.strerror or error}."
    bad_path = PermissionError | FileNotFoundError | NotADirectoryError | IsADirectoryError
    return (
        InputError("os_error", message)
        if isinstance(error, bad_path)
        else Failure(Reason.STORAGE, message)
    )
