"""The errors of a job that ran and did not finish. docs/consortium.md lists all errors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from efdpc.advice import advice_for
from efdpc.consortium.wording import for_python
from efdpc_common.diagnostics import PythonFrontend
from efdpc_common.errors import Failure, InputError, Refusal, explain_os_error
from efdpc_common.reasons import Reason

if TYPE_CHECKING:
    from efdpc.consortium.results import StepResult

#: A site gives one of these reasons when its policy says no, and not because something broke.
_BY_POLICY = frozenset(
    {
        Reason.POLICY,
        Reason.REJECTED,
        Reason.UNUSUAL,
        Reason.BUDGET,
        Reason.ROWS_ALREADY_RELEASED,
        Reason.ROWS_IN_USE,
        Reason.OTHER_ROWS,
        Reason.OTHER_CLIENTS,
        Reason.OTHER_HOLDOUT,
        Reason.TOO_FEW_ROWS,
    }
)


class JobFailed(Failure):
    """A job ran, and did not finish."""

    #: What the job had found by then, such as a training's last good model.
    partial: StepResult | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A result lives in a folder of this process, so it is not pickled with the error."""
        return type(self), (self.code, str(self), self.sites)


class Declined(JobFailed):
    """A job did not finish, because a site's policy or its operator does not allow it."""


def job_failed(failure: Failure, partial: StepResult | None = None) -> JobFailed:
    """Return the error for a job's failure, with any advice on the sites' reasons."""
    codes = failure.sites.values()
    kind = Declined if _BY_POLICY.intersection(codes) else JobFailed
    text = "\n".join([str(failure), *advice_for(codes)])
    error = kind(failure.code, for_python(text), failure.sites)
    error.partial = partial
    return error


@contextmanager
def typed_errors(aliases: Mapping[str, str] | None = None) -> Iterator[None]:
    """Turn whatever is expected to go wrong into an `InputError` or a `Failure`.

    `aliases` has the names to show in place of temporary files' paths.
    """
    try:
        yield
    except InputError as error:
        raise error.bind_frontend(PythonFrontend(aliases=aliases or {})) from None
    except Refusal as refusal:
        raise Failure(refusal.code, str(refusal)) from None
    except OSError as error:
        raise explain_os_error(error) from None
