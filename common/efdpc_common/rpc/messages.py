"""Rounds and notices to and from their protobuf messages. What comes in is checked here."""

import re
from collections.abc import Mapping

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_CLIENTS
from efdpc_common.protocol.rounds import (
    ID_PATTERN,
    AskedCost,
    CountedRound,
    Form,
    JobState,
    NoisyForm,
    Notice,
    PeakForm,
    PlainForm,
    Round,
    Route,
    SumForm,
    Welcome,
)
from efdpc_common.protocol.shares import Modulus
from efdpc_common.protocol.standing import MOST_JOBS_COMPARED, Standing
from efdpc_common.reasons import Reason
from efdpc_common.study.approval import Verdict, VerdictKind
from efdpc_proto.v1 import client_pb2, job_pb2, round_pb2

_ROUTES: dict[Route, round_pb2.Route.ValueType] = {
    "ring": round_pb2.ROUTE_RING,
    "direct": round_pb2.ROUTE_DIRECT,
}
_MODULI = {Modulus.WORDS: round_pb2.MODULUS_WORDS, Modulus.WIDE: round_pb2.MODULUS_WIDE}
JOB_STATES = {state: job_pb2.JobState.Value(f"JOB_STATE_{state.name}") for state in JobState}
_VERDICTS = {kind: client_pb2.Verdict.Value(f"VERDICT_{kind.name}") for kind in VerdictKind}
_STATE_OF = {number: state for state, number in JOB_STATES.items()}
_ROUTE_OF = {number: route for route, number in _ROUTES.items()}
_MODULUS_OF = {number: modulus for modulus, number in _MODULI.items()}
#: These fields are the same in a `Round` and in its message.
_PLAIN_FIELDS = [name for name in Round.model_fields if name != "form"]


def round_message(round: Round) -> round_pb2.Round:
    message = round_pb2.Round(**{name: getattr(round, name) for name in _PLAIN_FIELDS})
    match round.form:
        case PeakForm(records=records, features=features, route=route):
            form = round_pb2.PeakForm(records=records, features=features, route=_ROUTES[route])
            message.peaks.CopyFrom(form)
        case SumForm(size=size, modulus=modulus):
            message.sum.CopyFrom(round_pb2.SumForm(size=size, modulus=_MODULI[modulus]))
        case NoisyForm(words=words, sensitivity=sensitivity, rho=rho):
            noisy = round_pb2.NoisyForm(words=words, sensitivity=sensitivity, rho=rho)
            message.noisy.CopyFrom(noisy)
        case PlainForm(size=size):
            message.plain.size = size
    return message


def read_round(message: round_pb2.Round) -> Round:
    if len(message.clients) > MAX_CLIENTS:
        raise Refusal(Reason.OVER_LIMIT, f"the round invites over {MAX_CLIENTS:,} clients")
    try:
        fields = {name: getattr(message, name) for name in _PLAIN_FIELDS}
        return Round.checked(**fields, form=_read_form(message))
    except InputError as error:
        raise Refusal(Reason.MALFORMED, f"the round is not valid: {error}") from None


def _read_form(message: round_pb2.Round) -> Form:
    if message.HasField("peaks"):
        peaks = message.peaks
        route = _ROUTE_OF.get(peaks.route)
        return PeakForm.checked(records=peaks.records, features=peaks.features, route=route)
    if message.HasField("noisy"):
        noisy = message.noisy
        return NoisyForm.checked(words=noisy.words, sensitivity=noisy.sensitivity, rho=noisy.rho)
    if message.HasField("plain"):
        return PlainForm.checked(size=message.plain.size)
    return SumForm.checked(size=message.sum.size, modulus=_MODULUS_OF.get(message.sum.modulus))


def notice_message(notice: Notice) -> client_pb2.Notice:
    return client_pb2.Notice(
        job_id=notice.job_id,
        job=notice.job,
        state=JOB_STATES[notice.state],
        reason=notice.reason,
        code=notice.code or "",
        query=notice.query,
        round=round_message(notice.round) if notice.round else None,
        counted=notice.counted,
        broadcast=notice.broadcast,
        began=notice.began,
        opened=notice.opened,
        released=notice.released,
        keep_nothing=notice.keep_nothing,
        last_lost_round=notice.last_lost_round,
        study_id=notice.study_id,
    )


def read_state(number: job_pb2.JobState.ValueType) -> JobState:
    if number not in _STATE_OF:
        raise Refusal(Reason.MALFORMED, f"{number} is not a valid job state")
    return _STATE_OF[number]


def read_code(code: str) -> Reason | None:
    return Reason(code) if code else None


def read_notice(message: client_pb2.Notice) -> Notice:
    return Notice.checked(
        job_id=message.job_id,
        job=message.job,
        state=read_state(message.state),
        reason=message.reason,
        code=read_code(message.code),
        query=message.query,
        round=read_round(message.round) if message.HasField("round") else None,
        counted=message.counted,
        broadcast=message.broadcast,
        began=message.began,
        opened=message.opened,
        released=message.released,
        keep_nothing=message.keep_nothing,
        last_lost_round=message.last_lost_round,
        study_id=message.study_id,
    )


def standing_messages(heard: Mapping[str, Standing]) -> dict[str, client_pb2.Standing]:
    return {job_id: client_pb2.Standing(**dict(standing)) for job_id, standing in heard.items()}


def read_standings(messages: Mapping[str, client_pb2.Standing]) -> dict[str, Standing]:
    if len(messages) > MOST_JOBS_COMPARED:
        raise Refusal(Reason.OVER_LIMIT, f"it lists over {MOST_JOBS_COMPARED:,} jobs")
    if not all(re.fullmatch(ID_PATTERN, job_id) for job_id in messages):
        raise Refusal(Reason.MALFORMED, "it lists a job by something other than its id")
    return {
        job_id: Standing.checked(**{name: getattr(one, name) for name in Standing.model_fields})
        for job_id, one in messages.items()
    }


def welcome_message(welcome: Welcome) -> client_pb2.JoinResponse:
    counted = [client_pb2.CountedRound(**dict(one)) for one in welcome.counted]
    asked = [client_pb2.AskedCost(**dict(one)) for one in welcome.asked]
    return client_pb2.JoinResponse(
        roster=welcome.roster,
        counted=counted,
        lost=welcome.lost,
        asked=asked,
        open_studies=welcome.open_studies,
    )


def read_welcome(message: client_pb2.JoinResponse) -> Welcome:
    counted = [
        CountedRound.checked(job_id=one.job_id, name=one.name, index=one.index)
        for one in message.counted
    ]
    asked = [
        AskedCost.checked(job_id=one.job_id, name=one.name, rho=one.rho) for one in message.asked
    ]
    return Welcome.checked(
        roster=tuple(message.roster),
        counted=counted,
        lost=tuple(message.lost),
        asked=asked,
        open_studies=tuple(message.open_studies),
    )


def encode_verdict(study_id: str, verdict: Verdict) -> client_pb2.DecideRequest:
    return client_pb2.DecideRequest(
        study_id=study_id,
        verdict=_VERDICTS[verdict.kind],
        code=verdict.code or "",
        reason=verdict.reason,
    )


def decode_verdict(message: client_pb2.DecideRequest) -> Verdict:
    kind = next((kind for kind, number in _VERDICTS.items() if number == message.verdict), None)
    if kind is VerdictKind.REJECTED:
        return Verdict.from_rejection(Reason(message.code), message.reason)
    return Verdict.checked(kind=kind)
