"""What passes between a local command and the members that it starts.

The command writes a member's home, and sends it `Orders` as one line of standard input. The member
answers with events on standard output. Each is a line with a JSON object, whose "event" is one of:

- the name of a log line of the member's service, such as those in `READY`;
- "crashed", with the reason, if the service raises an error;
- from a client, "progress", "note", "sent", "labelled" or "mistake" (see `client.py`);
- "exited", with the exit code, which the fork server adds when the member has ended.
"""

import base64
import json
import pickle
import sys
from pathlib import Path
from typing import Any

from pydantic import Field

from efdpc_common.storage.documents import Document

#: The name of the federation file, which lies beside the members' homes.
FEDERATION_FILE = "federation.json"
#: The file in a client's home that holds its policy.
POLICY_FILE = "policy.json"
#: The folder in a client's home that gets each job's labels and model.
OUT_FOLDER = "out"
#: The events that say a member has started: the first from a server or a shuffler, the second from
#: a client.
READY = ("listening", "joined")


class Orders(Document):
    """What a member needs to know besides its role. Across machines, these would be flags."""

    #: The folder with the member's keys and journal.
    home: Path
    #: The smallest cohort that a shuffler will release.
    min_clients: int = 1
    #: A client's file. No other role is told of it.
    data: Path | None = None
    #: A client's own trainer, as `--trainer` names it.
    trainer: str | None = None
    #: Whether to log nothing but that the member is ready.
    quiet: bool = False
    #: Addresses to dial in place of those in the federation file, by the name of the member called.
    detours: dict[str, str] = Field(default_factory=dict)


def emit(event: str, **fields: Any) -> None:
    """Send an event to the command that started this member."""
    sys.stdout.write(json.dumps({"event": event, **fields}) + "\n")
    sys.stdout.flush()


def encode_object(value: object) -> str:
    """Return an error or a diagnostic as text for an event. Both ends are this user's processes."""
    return base64.b64encode(pickle.dumps(value)).decode()


def decode_object(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))
