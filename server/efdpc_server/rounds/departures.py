"""What becomes of a job when one of its clients is taken out of the federation file.

The job's plan says whether its next round can do without that client. If so, the round is put to
the others, and their policies and the shufflers' floors decide. If either says no, every later
round would be aborted too, so the job ends at once.
"""

from collections.abc import Mapping

from efdpc_common.protocol.rounds import JobState, Problem, Round, name_some
from efdpc_common.reasons import Reason
from efdpc_server.plans.plan import Results
from efdpc_server.rounds.job_records import JobRecord


def without_removed(record: JobRecord, results: Results) -> JobRecord:
    """Take the removed clients out of the job's next round, or else end the job."""
    wanted = record.next
    if wanted is None or set(wanted.clients).isdisjoint(record.removed):
        return record
    remaining = tuple(client for client in wanted.clients if client not in record.removed)
    following = record.plan.with_fewer_clients(results, wanted.but(clients=remaining))
    if remaining and len(remaining) >= following.min_clients:
        return record.but(next=following)
    why = f"the job needs {wanted.min_clients} clients, and has {len(remaining)} left"
    return ended_by_removal(record, why)


def ended_by_removal(record: JobRecord, why: str) -> JobRecord:
    reason = f"{say_removed(record)}, and {why}."
    return record.with_problem(Reason.MEMBER_REMOVED, reason).but(state=JobState.FAILED, next=None)


def is_refused_for_good(round: Round, why: Problem, declined: Mapping[str, Problem]) -> bool:
    """Return whether a round was aborted by rules that will abort every later one too."""
    spare_clients = len(round.clients) - round.min_clients
    if len(declined) <= spare_clients:  # It was not the declines, so it may be a shuffler's floor.
        return why.code is Reason.TOO_FEW_CLIENTS
    lasting = [
        one for one in declined.values() if one.code in (Reason.POLICY, Reason.OTHER_CLIENTS)
    ]
    return len(lasting) > spare_clients


def say_removed(record: JobRecord) -> str:
    verb = "was" if len(record.removed) == 1 else "were"
    return f"{name_some(record.removed)} {verb} removed from the federation"
