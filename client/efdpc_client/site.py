"""A site as its client knows it: its data, its policy, and the person who operates it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from efdpc_client.privacy.ledger import Entry
from efdpc_client.privacy.policy import Policy
from efdpc_client.rows.in_memory import RowsInMemory
from efdpc_client.training.trainer import Trainer
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError, Refusal
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document

#: Takes a phase and the fraction of it that is done. It raises once the work is no longer wanted.
Watch = Callable[[str, float], None]


class Labelled(Document):
    """How one file's rows were labelled."""

    rows: int
    #: How many of them are far from every cluster.
    far: int
    #: How many each cluster has.
    sizes: dict[int, int]
    #: How many got no label because all their features are missing, where gaps are filled.
    empty: int = 0


class Observer:
    """Tells the site's own operator what happens. Any thread may call it.

    Unlike the log, it may show the contents of a cell.
    """

    def progress(self, phase: str, fraction: float) -> None: ...

    def problem(self, error: InputError) -> None: ...

    def note(self, table: Path, note: Diagnostic) -> None: ...

    def sent(self, entry: Entry) -> None: ...

    def labelled(self, result: Labelled) -> None: ...


@dataclass(frozen=True)
class Site:
    #: A table, or a folder of tables.
    data: Path
    #: The folder for each job's results. With none, the site keeps no results.
    out: Path | None
    policy: Policy
    #: The column that is copied to the labels, in place of the job's `id`.
    id_column: str | None = None
    observer: Observer = field(default_factory=Observer)
    #: Makes the site's own trainer from `data`, for jobs whose model is "custom".
    trainer: Callable[[Path], Trainer] | None = None
    #: That trainer as `--trainer` names it.
    trainer_name: str | None = None
    #: The address of the Dask scheduler whose workers pass over the rows, if there is one.
    dask: str | None = None
    #: If these are given, they are the site's rows, and `data` only names them in messages.
    rows_in_memory: RowsInMemory | None = None
    #: Whether to keep each table's totals by cluster beside its labels, for a local command.
    keeps_label_totals: bool = False
    #: The folder on whose disk a job keeps the rows that it has parsed, in a file with no name.
    #: With none, every pass parses the tables again.
    keeps_rows_in: Path | None = None
    #: False only in a local federation, whose analyst is the person who holds the rows.
    requires_approval: bool = True


class Abstention(Refusal):
    """The site stays out of a round. The server hears the message, and only the site the cause."""

    def __init__(self, code: Reason, message: str, cause: InputError | None = None) -> None:
        super().__init__(code, message)
        self.cause = cause
