"""A member's secret keys, and the public card that it hands to the other members.

There is no certificate authority. Each member signs its own TLS certificate, and puts it on its
card. The cards together make the federation file (`federation.py`), and a member trusts exactly the
certificates in that file. This is called pinning them.

The server and the shufflers also have a sealing key pair. Clients encrypt shares to its public
half, so that a share stays secret while other members carry it (`lanes.py`).
"""

import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import AfterValidator, Field, model_validator

from efdpc_common.storage.documents import Versioned


class Role(StrEnum):
    """What a member does in a federation. Its role decides which calls it may make."""

    SERVER = "server"
    SHUFFLER = "shuffler"
    CLIENT = "client"
    ANALYST = "analyst"

    @property
    def listens(self) -> bool:
        """Whether members of this role take calls. The others only dial out."""
        return self in (Role.SERVER, Role.SHUFFLER)


def check_name(name: str) -> str:
    """Return a member's name, or raise `ValueError`. A valid name is safe in a path or a key."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise ValueError("must be 1 to 63 letters, digits, dots, dashes or underscores")
    return name


def name_some(names: Iterable[str], most: int = 8) -> str:
    """List members' names for a message, and count those beyond the first few."""
    ordered = sorted(names)
    rest = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + rest


def check_address(address: str) -> str:
    """Return an address of the form HOST:PORT, or raise `ValueError`."""
    ipv6 = r"\[[0-9A-Fa-f:.]+\]"
    name_or_ipv4 = r"[A-Za-z0-9._-]+"
    match = re.fullmatch(rf"(?:{ipv6}|{name_or_ipv4}):(?P<port>[0-9]{{1,5}})", address)
    if not match or not 0 < int(match["port"]) < 2**16:
        raise ValueError("must be HOST:PORT, like hub.example:7000, 192.0.2.1:7000 or [::1]:7000")
    return address


Name = Annotated[str, AfterValidator(check_name)]
Address = Annotated[str, AfterValidator(check_address)]
#: An X25519 key, public or private, as its 32 bytes in hexadecimal.
_RawKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Card(Versioned):
    """A card holds all that the other members know of a member. Nothing on it is secret."""

    name: Name
    role: Role
    #: Where the member takes calls. Only the server and the shufflers have an address.
    address: Address | None = None
    #: The member's self-signed TLS certificate, in PEM.
    certificate: str
    #: The public key to which shares are sealed. Only the server and the shufflers have one.
    sealing_key: _RawKey | None = None

    @model_validator(mode="after")
    def _fits_role(self) -> Self:
        if self.role.listens and not (self.address and self.sealing_key):
            raise ValueError(f"a {self.role} needs an address (--address HOST:PORT)")
        if not self.role.listens and (self.address or self.sealing_key):
            raise ValueError(f"{self.role}s only dial out, so they have no address")
        try:
            _ = self.tls_name  # reading it parses the certificate
        except ValueError, IndexError, x509.ExtensionNotFound:
            raise ValueError(f"the certificate of {self.name} is damaged") from None
        return self

    @cached_property
    def parsed(self) -> x509.Certificate:
        """The certificate as an object."""
        return x509.load_pem_x509_certificate(self.certificate.encode())

    @property
    def tls_name(self) -> str:
        """The name that TLS checks. It is not the address, so a member can move or use a proxy."""
        names = self.parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        return names.value.get_values_for_type(x509.DNSName)[0]

    @property
    def public_sealing_key(self) -> X25519PublicKey:
        assert self.sealing_key
        return X25519PublicKey.from_public_bytes(bytes.fromhex(self.sealing_key))

    def validity_problem(self, now: datetime) -> str | None:
        """Say that the certificate has expired or is not yet valid, or return None if it is valid.

        TLS refuses such a certificate by itself, but all it reports is "Socket closed".
        """
        start, end = self.parsed.not_valid_before_utc, self.parsed.not_valid_after_utc
        if now > end:
            return f"the certificate of {self.name} expired on {end:%Y-%m-%d}"
        if now < start:
            return f"the certificate of {self.name} is not valid until {start:%Y-%m-%d %H:%M} UTC"
        return None


class Keys(Versioned):
    """A member's card with the private keys that belong to it. They never leave its machine."""

    card: Card
    #: The private key of the card's certificate, in PEM.
    tls_key: str = Field(repr=False)
    #: The private half of the card's sealing key, if it has one.
    sealing_key: _RawKey | None = Field(default=None, repr=False)

    @property
    def private_sealing_key(self) -> X25519PrivateKey:
        assert self.sealing_key
        return X25519PrivateKey.from_private_bytes(bytes.fromhex(self.sealing_key))


def make_keys(
    name: str,
    role: Role,
    address: str | None = None,
    *,
    days: int = 365,
    now: datetime | None = None,
) -> Keys:
    """Make a new member's keys and card. The certificate is valid for `days` from `now`."""
    now = now or datetime.now(UTC)
    tls_key = ec.generate_private_key(ec.SECP256R1())  # gRPC's TLS cannot use Ed25519
    certificate = _self_signed_certificate(tls_key, now, days)

    public_sealing_key = private_sealing_key = None
    if role.listens:
        sealing_key = X25519PrivateKey.generate()
        public_sealing_key = sealing_key.public_key().public_bytes_raw().hex()
        private_sealing_key = sealing_key.private_bytes_raw().hex()

    card = Card.checked(
        name=name,
        role=role,
        address=address,
        certificate=certificate.public_bytes(serialization.Encoding.PEM).decode(),
        sealing_key=public_sealing_key,
    )
    tls_key_pem = tls_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Keys(card=card, tls_key=tls_key_pem.decode(), sealing_key=private_sealing_key)


def _self_signed_certificate(
    key: ec.EllipticCurvePrivateKey, now: datetime, days: int
) -> x509.Certificate:
    # TLS finds a pinned certificate by its subject, so no two may share one. The subject is
    # therefore random, under a domain that can never be a real host's.
    tls_name = f"{secrets.token_hex(16)}.efdpc.invalid"
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, tls_name)])
    signing_only = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # other members' clocks may be behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(tls_name)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(signing_only, critical=True)
        .sign(key, hashes.SHA256())
    )
