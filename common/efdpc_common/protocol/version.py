"""The protocol version, which all members of a federation must share."""

#: Increment this with any change to the gRPC contract, to a document that members exchange, or to
#: the meaning of a submission. A member that states no version counts as version 0.
PROTOCOL_VERSION = 1


def describe_version_mismatch(local_name: str, peer_name: str, peer_version: str) -> str:
    """Return a message that names the member to upgrade, or "" if the versions are equal.

    `peer_version` is the text that the peer sent, and is empty if it sent none.
    """
    if peer_version == str(PROTOCOL_VERSION):
        return ""
    version = int(peer_version) if peer_version.isdecimal() and len(peer_version) < 10 else 0
    outdated_member = local_name if version > PROTOCOL_VERSION else peer_name
    return (
        f"{peer_name} uses protocol version {version}, and {local_name} uses version "
        f"{PROTOCOL_VERSION}. Upgrade efdpc on {outdated_member}."
    )
