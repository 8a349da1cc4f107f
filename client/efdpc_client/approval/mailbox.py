"""How the operator's commands and a running client exchange decisions.

Only the client's process may write its journal. So `efdpc approve` and `efdpc reject` leave a file
in HOME/decisions, and the client commits that decision and deletes the file. In the other
direction, the journal lists the studies that await a decision. A health check reads that list
often, so this module imports little.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pydantic import Field

from efdpc_common.limits import MAX_REASON
from efdpc_common.protocol.membership import JOURNAL_FOLDER
from efdpc_common.storage.documents import Document
from efdpc_common.storage.journal import Journal
from efdpc_common.storage.store import stored

DECISIONS_DIRECTORY = "decisions"
#: The journal has an `AwaitingStudy` under this prefix and the study's id.
AWAITING_PREFIX = "awaiting/"
#: Leaves room in a verdict's reason for the words that introduce the operator's own.
MAX_OPERATOR_REASON = MAX_REASON // 2
_SUFFIX = ".decision.json"


class AwaitingStudy(Document):
    name: str
    #: In seconds since 1970.
    expires_at: float


class OperatorDecision(Document):
    study_id: str
    approve: bool
    reason: str = Field(default="", max_length=MAX_OPERATOR_REASON)


def post_decision(home: Path, decision: OperatorDecision) -> Path:
    """Write a decision for the running client, and return its file."""
    path = home / DECISIONS_DIRECTORY / f"{decision.study_id}{_SUFFIX}"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    decision.save(path, mode=0o644)  # The directory is private, and the client may be another user.
    return path


def iter_decision_files(home: Path) -> Iterator[Path]:
    return (home / DECISIONS_DIRECTORY).glob(f"*{_SUFFIX}")


def list_awaiting_studies(home: Path) -> list[AwaitingStudy]:
    """Return the studies that await the decision of the operator of `home`."""
    with (
        closing(Journal(home / JOURNAL_FOLDER, read_only=True)) as journal,
        journal.at_one_moment(),
    ):
        studies = [
            AwaitingStudy.parse(stored(journal, AWAITING_PREFIX + study_id), "the journal")
            for study_id in journal.keys(AWAITING_PREFIX)
        ]
    return [study for study in studies if time.time() < study.expires_at]
