"""Migrates a client's journal to the current format. Each step is one idempotent commit."""

import json

from efdpc_client.migrations.journal_v1 import migrate_history
from efdpc_client.privacy.ledger import key_of, read_ledger
from efdpc_common.storage.store import Store, stored


def migrate_journal(store: Store) -> None:
    """Migrate a journal of any earlier format. One of the current format is left unchanged."""
    migrate_history(store)
    _migrate_disclosures(store)


def _migrate_disclosures(store: Store) -> None:
    """Key each disclosure by its ledger line, and copy job names from the ledger to the jobs.

    Format 1 keyed disclosures by round id and had no job names. Format 2 left both as they were.
    """
    round_ids = set(store.keys("disclosure/"))
    if not round_ids:
        return
    writes: dict[str, bytes | None] = {}
    job_names = {}
    for number, entry in read_ledger(store).items():
        if entry.round_id in round_ids and store.get(key_of("contents", number)) is None:
            writes[key_of("contents", number)] = stored(store, f"disclosure/{entry.round_id}")
            writes[f"disclosure/{entry.round_id}"] = None
            job_names[entry.job_id] = entry.name
    for job_id, name in job_names.items():
        accepted = json.loads(stored(store, f"job/{job_id}"))
        writes[f"job/{job_id}"] = json.dumps(accepted | {"name": name}).encode()
    store.commit(writes)
