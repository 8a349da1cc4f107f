"""What goes into an answer, and what comes out of it.

An answer is a function of a query and a `Request`, which returns a `Contribution`. It knows
nothing of the site's policy or of other jobs: the gate decides afterwards whether it may leave.
It may take long, since it runs off the event loop, and it must not touch the journal.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import Field

from efdpc_client.privacy.ledger import Disclosure
from efdpc_client.rows.dask_executor import DaskExecutor
from efdpc_client.rows.executor import Executor
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.rows.marks import Marks
from efdpc_client.rows.passes import Passes, RowSource
from efdpc_client.rows.row_sets import Grouping, RowFilter, RowSet
from efdpc_client.rows.site_files import SiteFiles
from efdpc_client.site import Site, Watch
from efdpc_common.errors import InputError, Refusal
from efdpc_common.protocol.rounds import Round
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Matrix, Vector
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.jobs import Job


class JobMemory(Document):
    """What a job's later answers need to know of its earlier ones. The journal keeps it."""

    #: The rows that the job began with. Its later rounds use the same, whatever has been added.
    rows: RowSet | None = None
    #: The rows that are in the job's peaks so far.
    released: Marks = Field(default_factory=dict)
    #: The site's own control variate, for SCAFFOLD.
    control: Vector | None = None
    #: The weight with which the server's control variate holds it.
    weight: int = 0
    #: The site's own count, mean and variance of each column, to compare with the federation's.
    own_moments: Matrix | None = None
    #: The site's own count of rows in each cluster of a profile.
    own_sizes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Request:
    """All that an answer has to work with, beside its query."""

    job: Job
    round: Round
    #: The job's latest broadcast, as a packed document.
    broadcast: bytes
    memory: JobMemory
    site: Site
    #: The name of this client.
    client: str
    #: An answer may keep here what is costly to make again. It lasts until the job or the
    #: process ends.
    cache: dict[str, Any]
    watch: Watch = field(default=lambda phase, fraction: None)
    #: The rows that the job has parsed so far (`rows/kept_tables.py`).
    kept_rows: KeptRows = field(default_factory=KeptRows)

    def rows(self, phase: str, *, in_this_process: bool = False) -> RowSource:
        """Return the site's rows. Their passes show as the `phase`, and run on Dask if they can."""
        if self.site.rows_in_memory:
            return self.site.rows_in_memory
        executor = Executor() if in_this_process else executor_for(self.site, self.job)
        return SiteFiles(
            self.site.data,
            partial(self.watch, phase),
            executor,
            self.site.observer.note,
            self.kept_rows,
        )

    def passes(
        self,
        phase: str,
        filter: RowFilter,
        grouping: Grouping | None = None,
        *,
        growing: bool = False,
    ) -> Passes:
        """Return passes over the rows and groups in the job's memory, or else over all rows.

        The memory holds those of the job's earlier round, or those that the gate has just asked for
        in place of the ones that this answer first proposed.
        """
        if self.memory.rows:
            return Passes.over(self.rows(phase), self.memory.rows)
        return Passes(self.rows(phase), filter, grouping=grouping, growing=growing)


@dataclass(frozen=True)
class Contribution:
    """A site's answer to one query, before the gate has seen it."""

    #: A peak round's records, or another round's one vector.
    items: list[bytes]
    #: What the items say, for the preview and the ledger.
    disclosure: Disclosure
    #: The rows behind the items. There are none to name if a site's own trainer read them.
    rows: RowSet | None
    #: How many of those rows are in no peak, if the items are peaks.
    remainder: int = 0
    #: For exact totals, the fewest values in any one sum, apart from empty ones. If an answer says
    #: so, the gate is often spared a pass of its own.
    smallest_sum: int = 0
    #: This becomes the job's memory, but only if a released cohort includes the contribution.
    memory: JobMemory | None = None


Answer = Callable[[Any, Request], Contribution]


def executor_for(site: Site, job: Job) -> Executor:
    return DaskExecutor(site.dask, job.deadline) if site.dask else Executor()


def read_broadcast[DocumentType: Document](
    kind: type[DocumentType], broadcast: bytes
) -> DocumentType:
    """Parse a broadcast. A bad one is the server's mistake, and so is refused."""
    try:
        return kind.parse(broadcast, "the broadcast")
    except InputError as error:
        raise Refusal(Reason.WRONG_ROUND, str(error)) from None


def out_of_order() -> Refusal:
    """Return the refusal of a query that the job has, but not at this point."""
    return Refusal(Reason.WRONG_ROUND, "the round is not one that the job calls for")
