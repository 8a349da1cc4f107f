"""The documents with which a study is submitted, announced to the sites, and decided.

    analyst ── SignedRequest ──▶ server ── StudyNotice ──▶ client
                                        ◀──── Verdict ────

The analyst signs the request with the key of its certificate. So the server can neither change a
study nor attribute it to another analyst.
"""

from enum import StrEnum
from functools import cached_property
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field, model_validator

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_CLIENTS, MAX_REASON, MAX_STUDY_BYTES
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Keys, Name, Role
from efdpc_common.protocol.rounds import Id
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document, digest
from efdpc_common.study.definition import Study, StudyStep

#: A job's phase while its study awaits the sites' decisions.
APPROVAL_PHASE = "approval"
#: A study's phase while a `recluster` step awaits the analyst's choice.
CHOICE_PHASE = "choice"
#: Separates these signatures from those that TLS makes with the same key.
_SIGNATURE_CONTEXT = b"efdpc study request\0"
#: 2100-01-01, in seconds since 1970. It keeps a timestamp within the range of `datetime`.
_MAX_TIMESTAMP = 4_102_444_800

type _Clients = Annotated[tuple[Name, ...], Field(max_length=MAX_CLIENTS)]


class StudyRequest(Document):
    """One analyst's request for one run of a study."""

    #: It is random. Repeating a request with the same id starts nothing.
    id: Id
    analyst: Name
    study: Study
    #: Whether to run steps again even if the server has their results.
    again: bool = False

    def get_job_id(self, step: StudyStep) -> str:
        """Return the only id under which `step` may run. A second run would need another."""
        if step.resumption:
            return step.resumption.job_id
        if self.study.is_single_job:
            return self.id
        return digest(f"{self.id}/{step.name}".encode())[: len(self.id)]


class SignedRequest(Document):
    """A `StudyRequest` as the exact JSON that was signed."""

    request_text: str
    #: ECDSA with SHA-256, DER-encoded, in hexadecimal.
    signature: str = Field(pattern="^([0-9a-f]{2}){1,128}$")

    @classmethod
    def from_request(cls, request: StudyRequest, keys: Keys) -> Self:
        """Sign `request` with the analyst's `keys`."""
        text = request.model_dump_json()
        _check_request_size(text)
        private_key = serialization.load_pem_private_key(keys.tls_key.encode(), None)
        assert isinstance(private_key, ec.EllipticCurvePrivateKey)
        signature = private_key.sign(_SIGNATURE_CONTEXT + text.encode(), ec.ECDSA(hashes.SHA256()))
        return cls(request_text=text, signature=signature.hex())

    @cached_property
    def request(self) -> StudyRequest:
        _check_request_size(self.request_text)
        return StudyRequest.parse(self.request_text.encode(), "the study")

    def verify_signature(self, federation: Federation) -> None:
        """Raise a `Refusal` unless the request was signed by the analyst that it names."""
        analyst = self.request.analyst
        card = federation.by_name.get(analyst)
        public_key = card.parsed.public_key() if card and card.role is Role.ANALYST else None
        if not isinstance(public_key, ec.EllipticCurvePublicKey):
            raise Refusal(Reason.NOT_ALLOWED, f"the federation has no analyst {analyst}")
        message = _SIGNATURE_CONTEXT + self.request_text.encode()
        try:
            public_key.verify(bytes.fromhex(self.signature), message, ec.ECDSA(hashes.SHA256()))
        except InvalidSignature:
            problem = f"the study is not signed with the current key of {analyst}"
            raise Refusal(Reason.NOT_ALLOWED, problem) from None


class ApprovalTerms(Document):
    """What the server states about a request. A client keeps the terms that it first received."""

    #: For each step, the invited clients.
    clients: tuple[_Clients, ...]
    #: The steps before this index have stored results. They do not run, and are not approved.
    first_step: int = Field(default=0, ge=0)
    #: By step name, the name of the federation's job that produced the step's attached model.
    #: A step whose attached model has no entry uses a model from outside the federation.
    model_origins: dict[Name, Name] = Field(default_factory=dict)
    #: When the request expires if it is still undecided, in seconds since 1970.
    expires_at: float = Field(ge=0, le=_MAX_TIMESTAMP)


class StudyNotice(Document):
    """A study as the server announces it to the invited clients."""

    signed_request: SignedRequest
    terms: ApprovalTerms

    @property
    def request(self) -> StudyRequest:
        return self.signed_request.request

    def list_steps(self, client: str) -> list[tuple[StudyStep, tuple[str, ...]]]:
        """Return the steps that will run with `client`, each with all of its invited clients."""
        steps = list(zip(self.request.study.steps, self.terms.clients, strict=True))
        return [pair for pair in steps[self.terms.first_step :] if client in pair[1]]

    @model_validator(mode="after")
    def _validate_terms(self) -> Self:
        if len(self.terms.clients) != len(self.request.study.steps):
            raise ValueError("terms.clients must have one entry for each step")
        for step, clients in zip(self.request.study.steps, self.terms.clients, strict=True):
            expected = step.job.invited(tuple(sorted(set(clients))))
            # A resumed job has lost the clients that have left the federation.
            if sorted(clients) != [
                one for one in expected if one in clients or not step.resumption
            ]:
                raise ValueError(f'terms.clients must be the clients of the step "{step.name}"')
        return self


class VerdictKind(StrEnum):
    #: The client has the study, and its operator has yet to decide.
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"


class Verdict(Document):
    """A client's answer to a `StudyNotice`. It depends on no row."""

    kind: VerdictKind
    #: For a rejection, its code and the reason that the analyst is given.
    code: Reason | None = None
    reason: str = Field(default="", max_length=MAX_REASON)

    @classmethod
    def from_rejection(cls, code: Reason, reason: str) -> Self:
        return cls(kind=VerdictKind.REJECTED, code=code, reason=reason[:MAX_REASON])


def _check_request_size(request_text: str) -> None:
    if (size := len(request_text.encode())) > MAX_STUDY_BYTES:
        raise InputError(
            "study_too_large",
            t"The study's steps have {size:,} bytes in all; the limit is {MAX_STUDY_BYTES:,}.",
        )
