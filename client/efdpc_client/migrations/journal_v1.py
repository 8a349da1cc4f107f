"""Migrates the history in a client's journal from format 1 to format 2, in one commit.

Format 1 kept each line of the ledger under the server's id for its round. It had no footprints:
what a job had released was in that job's memory, whose fields depended on its task. Here the lines
get the site's own numbers, and each memory becomes a `JobMemory` and some footprints.
"""

import json
from typing import NamedTuple

from pydantic import Field

from efdpc_client.privacy.footprint import Footprint
from efdpc_client.privacy.ledger import Entry, key_of
from efdpc_client.queries.request import JobMemory
from efdpc_client.rows.marks import Marks
from efdpc_client.rows.row_sets import Limits, RowFilter, RowSet
from efdpc_common.storage.arrays import Vector
from efdpc_common.storage.documents import Document
from efdpc_common.storage.store import Store, stored
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.queries import Exposure


class _ClusteringMemory(Document):
    columns: Columns
    #: The rows in the scaling totals, except for the `wild` ones that lie beyond the `fences`.
    scaled: Marks = Field(default_factory=dict)
    fences: Limits | None = None
    wild: int = 0
    totals: str = ""
    #: A digest of the scaling round's clients, if it needed all of them.
    cohort: str = ""
    #: The rows in the job's peaks.
    released: Marks = Field(default_factory=dict)


class _TrainingInputs(Document):
    clients: str
    count: int
    #: There are none for a site's own trainer.
    columns: Columns | None = None
    marks: Marks


class _TrainingMemory(Document):
    rows: Marks | None = None
    #: There is none for the teaching model, which has no rows.
    basis: _TrainingInputs | None = None
    columns: Columns | None = None
    #: The rows in the scaling totals, if the job had any.
    scaled: Marks = Field(default_factory=dict)
    control: Vector | None = None
    weight: int = 0


class _Converted(NamedTuple):
    memory: JobMemory
    #: In the order of the job's rounds.
    footprints: list[Footprint]


def migrate_history(store: Store) -> None:
    """Do nothing unless the journal has lines of format 1. Without any, the formats are alike."""
    entries = [
        Entry.parse(stored(store, f"ledger/{round_id}"), "the ledger")
        for round_id in store.keys("ledger/")
    ]
    if not entries:
        return
    entries.sort(key=lambda entry: entry.time)
    writes: dict[str, bytes | None] = {}
    jobs = {job_id: json.loads(stored(store, f"job/{job_id}")) for job_id in store.keys("job/")}

    def convert(job_id: str, key: str) -> list[Footprint]:
        """Convert the memory under a key, and return its footprints."""
        sent = [one for one in entries if one.job_id == job_id and one.outcome != "not released"]
        converter = _from_clustering if jobs[job_id]["task"] == "clustering" else _from_training
        memory, footprints = converter(job_id, stored(store, key), sent)
        writes[key] = memory.pack()
        return footprints

    # A memory sums up several lines, so its footprints get numbers of their own. They come first,
    # because a job's footprints must be in the order of its rounds, and a line may be pending.
    number = 0
    for job_id in store.keys("memory/"):
        for footprint in convert(job_id, f"memory/{job_id}"):
            number += 1
            writes[key_of("footprint", number)] = footprint.pack()
            writes[key_of("outcome", number)] = b"released"

    number_of_round = {}
    for entry in entries:
        number += 1
        number_of_round[entry.round_id] = number
        writes[f"ledger/{entry.round_id}"] = None
        writes[key_of("history", number)] = entry.pack()
        if entry.outcome != "pending":
            writes[key_of("outcome", number)] = entry.outcome.encode()

    for job_id, accepted in jobs.items():
        if pending := accepted["pending"]:
            pending["number"] = number_of_round[pending["round"]["id"]]
            writes[f"job/{job_id}"] = json.dumps(accepted).encode()
            if footprints := convert(job_id, f"next-memory/{job_id}"):
                writes[key_of("footprint", pending["number"])] = footprints[-1].pack()
    store.commit(writes)


def _from_clustering(job_id: str, packed: bytes, sent: list[Entry]) -> _Converted:
    old = _ClusteringMemory.parse(packed, "the journal")
    filter = RowFilter(columns=old.columns, outlier_limits=old.fences)
    scaled_rows = RowSet(filter=filter, marks=old.scaled) if old.scaled else None
    exposures = {Exposure.TOTALS, Exposure.PEAKS} if scaled_rows else {Exposure.PEAKS}
    totals = Footprint(
        job_id=job_id,
        exposure=Exposure.TOTALS,
        job_exposures=frozenset(exposures),
        rows=scaled_rows,
        clients=old.cohort,
        cohort_is_certain=bool(old.cohort),
    )
    footprints = [totals] if scaled_rows else []
    if old.released:
        remainders = [entry.withheld for entry in sent if entry.kind == "peaks"] or [old.wild]
        remainders[0] -= old.wild  # The first round's line counts the outliers too.
        footprints.append(
            totals.but(
                exposure=Exposure.PEAKS,
                rows=RowSet(filter=filter, marks=old.released),
                remainder=min((rows for rows in remainders if rows), default=0),
                # The later rounds of a growing job left no outliers out.
                cells_unknown=old.fences is not None and old.released != old.scaled,
            )
        )
    memory = JobMemory(rows=scaled_rows, released=old.released)
    return _Converted(memory, footprints)


def _from_training(job_id: str, packed: bytes, sent: list[Entry]) -> _Converted:
    old = _TrainingMemory.parse(packed, "the journal")
    memory = JobMemory(control=old.control, weight=old.weight)
    inputs = old.basis
    if inputs is None:
        return _Converted(memory, [])
    if inputs.columns:
        filter = RowFilter(columns=inputs.columns, has_target=True)
        memory = memory.but(rows=RowSet(filter=filter, marks=old.rows or inputs.marks))
    exposures = [Exposure.TOTALS, Exposure.TRAINING] if old.scaled else [Exposure.TRAINING]
    footprints = [
        Footprint(
            job_id=job_id,
            exposure=exposure,
            job_exposures=frozenset(exposures),
            rows=memory.rows,
            row_count=inputs.count,
            clients=inputs.clients,
            # Format 1 does not say. Release 0.1 took the invited clients for the cohort, and to
            # do otherwise would stop every site from tuning a model that it has trained.
            cohort_is_certain=True,
        )
        for exposure in exposures
    ]
    has_trained = old.weight > 0
    return _Converted(memory, footprints if has_trained else footprints[:1])
