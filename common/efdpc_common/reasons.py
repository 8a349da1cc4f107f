"""Why a request was refused, or a round or a job ended early, in a form that code can test.

Each refusal and abort has one of these codes beside its text. The text is for people, and its
wording may change. The code is for tests, for advice, and for programs that read the logs or call
the RPCs, so a code that was released keeps its spelling and its meaning.
"""

from enum import StrEnum


class Reason(StrEnum):
    # A site's gate declines.

    #: The site's policy forbids the task, or one of the job's settings.
    POLICY = "policy"
    #: The rows are already in the peaks of another job.
    ROWS_ALREADY_RELEASED = "rows_already_released"
    #: Another job, which is still running, has yet to release peaks of the rows.
    ROWS_IN_USE = "rows_in_use"
    #: An earlier release covered nearly the same rows, and the difference would show the rest.
    OTHER_ROWS = "other_rows"
    #: An earlier release of the rows was summed with other sites, or may have been.
    OTHER_CLIENTS = "other_clients"
    #: The rows were trained on with another `holdout` or `seed`, which splits them another way.
    OTHER_HOLDOUT = "other_holdout"
    #: A noisy job or round does not fit what is left of the site's privacy budget.
    BUDGET = "budget"

    # A study is not approved.

    #: The site has not approved the job, or its approval does not cover this round.
    NOT_APPROVED = "not_approved"
    #: The site's operator has yet to decide.
    AWAITING_APPROVAL = "awaiting_approval"
    #: The site's operator rejected the study.
    REJECTED = "rejected"
    #: A site with `approval = "automatic"` found the study unusual.
    UNUSUAL = "unusual"
    #: The study's `approval_timeout` passed without the decisions or the choice that it needs.
    STUDY_EXPIRED = "study_expired"

    # A site cannot answer.

    #: It has too few rows, or too few that lie together.
    TOO_FEW_ROWS = "too_few_rows"
    #: It has more rows than the job's `max_rows`.
    TOO_MANY_ROWS = "too_many_rows"
    #: A table, a job or another file has a mistake in it.
    BAD_INPUT = "bad_input"
    #: The job needs a trainer of the site's own, which is missing or misbehaved.
    TRAINER_FAILED = "trainer_failed"
    #: The site's Dask cluster failed.
    DASK_FAILED = "dask_failed"
    #: The loss or an update grew beyond all bounds, or beyond the job's.
    DIVERGED = "diverged"

    # A request breaks the rules of a round.

    #: The caller may not do this, or is not invited to the round.
    NOT_ALLOWED = "not_allowed"
    #: The two members have different federation files.
    OTHER_FEDERATION = "other_federation"
    #: The two members use different protocol versions.
    PROTOCOL_VERSION = "protocol_version"
    #: The round, its query or its broadcast is not what the job calls for.
    WRONG_ROUND = "wrong_round"
    #: The round has ended, has not begun, or is not at the stage that the request needs.
    OUT_OF_TURN = "out_of_turn"
    #: The request contradicts what was said before, such as a second and different submission.
    CONFLICT = "conflict"
    #: A message is incomplete, or has the wrong size or shape.
    MALFORMED = "malformed"
    #: A size is over one of the stated limits.
    OVER_LIMIT = "over_limit"

    # A round or a job ends early.

    #: So many clients declined, or are invited, that the cohort would be under `min_clients`.
    TOO_FEW_CLIENTS = "too_few_clients"
    #: Members had not done their part when the time was up.
    DEADLINE = "deadline"
    #: A member does not answer, or its process has stopped.
    UNREACHABLE = "unreachable"
    #: The answers add up to something that no honest cohort sends.
    INVALID_ANSWERS = "invalid_answers"
    #: An analyst cancelled the job.
    CANCELLED = "cancelled"
    #: One of the job's clients was taken out of the federation, and the job cannot do without it.
    MEMBER_REMOVED = "member_removed"

    # A member is in trouble.

    #: It cannot read or write its journal or its files.
    STORAGE = "storage"
    #: Its certificate has expired, or is not yet valid.
    EXPIRED = "expired"
    #: The server's journal lacks steps of a job that a client has heard of.
    SERVER_RESTORED = "server_restored"
    #: A client's journal lacks submissions that the server has counted.
    CLIENT_RESTORED = "client_restored"
    #: There is a bug in efdpc. The member's log says where.
    INTERNAL = "internal"
    #: The member gave no valid code.
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> Reason:
        """Read any invalid code as `UNKNOWN`, so that the text that came with it is not lost."""
        return cls.UNKNOWN
