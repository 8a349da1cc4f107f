"""Migrates a server's journal from format 1 or 2 to the current format, in one commit.

No site has approved an exact job of those formats, so one that is still running is stopped. Its
released rounds are kept, and its open round is aborted. Differentially private jobs go on.
"""

import json
from typing import Any

from efdpc_common.protocol.rounds import JobState, Round
from efdpc_common.reasons import Reason
from efdpc_common.storage.store import Store, Writes, stored

_STOP_REASON = (
    "the server was upgraded during the job, and exact jobs now need the sites' approval. Submit "
    "it again or, if it is a growing job with a model, resume it."
)


def migrate_journal(store: Store) -> None:
    """Migrate a journal of any earlier format. One of the current format is left unchanged."""
    writes: dict[str, bytes | None] = {}
    for job_id in store.keys("job/"):
        record = json.loads(stored(store, f"job/{job_id}"))
        # Format 1 has no "began", and only format 2 has "analyst_abilities".
        if record.pop("analyst_abilities", None) is None and "began" in record:
            continue
        record["began"] = record.get("began") or record["submitted"]
        if record["state"] == JobState.RUNNING and "epsilon" not in json.loads(record["text"]):
            writes |= _stop_job(record, store)
        writes[f"job/{job_id}"] = json.dumps(record).encode()
    writes |= {f"abilities/{client}": None for client in store.keys("abilities/")}
    if writes:
        store.commit(writes)


def _stop_job(record: dict[str, Any], store: Store) -> Writes:
    """Mark `record` as failed, and return the writes that abort its open round."""
    writes: dict[str, bytes | None] = {}
    for kind in ("declined", "decline-code", "plain"):
        prefix = f"{kind}/{record['id']}/"
        writes |= {prefix + client: None for client in store.keys(prefix)}
    if record["current"]:
        round = Round.parse(json.dumps(record["current"]["round"]).encode(), "the journal")
        writes[f"unclosed/{round.hash}"] = _STOP_REASON.encode()
    record.update(
        state=JobState.FAILED,
        code=Reason.NOT_APPROVED,
        reason=_STOP_REASON,
        declines="",
        decline_codes={},
        current=None,
        next=None,
    )
    return writes
