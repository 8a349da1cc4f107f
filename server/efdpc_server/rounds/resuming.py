"""What stands in the way of resuming a job, beside its plan."""

from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_ROUNDS
from efdpc_common.reasons import Reason
from efdpc_server.rounds.job_records import JobRecord


def check_resumable(
    record: JobRecord,
    rounds: int | None,
    *,
    accept_loss: bool,
) -> None:
    """Raise an error that says why the job cannot get further rounds, if it cannot."""
    if rounds and rounds > MAX_ROUNDS:
        raise InputError(
            "too_many_rounds", t"{rounds:,} rounds are over the limit of {MAX_ROUNDS:,}."
        )
    if record.code is Reason.SERVER_RESTORED and not accept_loss:
        raise InputError(
            "resume_after_loss",
            t'The pool of "{record.job.name}" lacks the rounds that the server lost in a restore, '
            t"and the sites will not send those rows again.\n"
            t"Restore a later backup if there is one. To go on without them, add --accept-loss.",
        )
