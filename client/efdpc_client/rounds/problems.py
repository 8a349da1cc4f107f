"""Deciding who hears what of an error: the site's operator all of it, and the server little."""

from efdpc_client.site import Abstention, Site
from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.logs import log_bug, warn
from efdpc_common.protocol.rounds import Problem, Round
from efdpc_common.reasons import Reason


def explain(error: Exception, site: Site, round: Round | None = None) -> Problem:
    """Tell the operator of an error, and return what the server may hear: no rows and no paths."""
    cause = error.cause if isinstance(error, Abstention) else error
    if isinstance(cause, OSError):
        cause = InputError("os_error", t"{cause.filename or site.out}: {cause.strerror}.")
    if isinstance(cause, InputError):
        warn("site problem", round, reason=cause.loggable)
        site.observer.problem(cause)

    if isinstance(error, Refusal | Failure):
        return Problem(code=error.code, text=str(error))
    if isinstance(error, OSError):
        return Problem(code=Reason.STORAGE, text=f"it cannot use its files ({error.strerror})")
    if isinstance(error, InputError):
        text = error.shareable or "it cannot read its table; its own log says why"
        return Problem(code=Reason.BAD_INPUT, text=text)
    return Problem(code=Reason.INTERNAL, text=log_bug(error, round))
