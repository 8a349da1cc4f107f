"""Footprints: all that the gate needs to know of an answer, now and when it judges later ones."""

from dataclasses import dataclass
from functools import cached_property

from efdpc_client.rows.row_sets import RowSet
from efdpc_common.protocol.rounds import Cohort
from efdpc_common.storage.documents import Document, digest
from efdpc_common.tasks.evaluation.holdout import Holdout
from efdpc_common.tasks.preparation import Preparation
from efdpc_common.tasks.queries import Exposure


class Footprint(Document):
    """Which rows an answer covers, how it groups them, and with whom it is mixed."""

    job_id: str
    exposure: Exposure
    #: The exposure of every query that the job may ask, this one's included.
    job_exposures: frozenset[Exposure]
    #: The rows behind the answer. There are none to name if a site's own trainer read them.
    rows: RowSet | None
    #: How many rows the answer reports. Only a site's own trainer is compared by this.
    row_count: int = 0
    #: For peaks, how many of the `rows` are in no peak.
    remainder: int = 0
    #: A digest of the invited clients' names. It is empty if they are unknown.
    clients: str
    #: Whether the round could not be released without every one of them. A site is not told who
    #: else answered, so only then does it know the cohort.
    cohort_is_certain: bool
    #: What was done to each row before it was summed.
    preparation: Preparation | None = None
    #: Whether it is no longer known exactly which of the `rows` were summed.
    cells_unknown: bool = False
    #: How the job keeps some of the `rows` out of training and, for an update, how many those are.
    split: Holdout | None = None
    held_out_rows: int = 0

    @property
    def is_exact_sum(self) -> bool:
        return self.exposure in (Exposure.TOTALS, Exposure.PEAKS)

    @cached_property
    def packed_columns(self) -> bytes:
        """How the rows were read, in a form that is quick to compare."""
        return self.rows.filter.columns.pack() if self.rows else b""

    @property
    def is_compared(self) -> bool:
        """Whether the rules on subtracting releases concern it. Noise needs none of them."""
        return self.exposure not in (Exposure.NOTHING, Exposure.NOISY)

    def function_of(self, feature: str) -> str:
        """Name what was done to a feature before it was summed. It is empty if nothing was."""
        if self.preparation is None:
            return ""
        if self.preparation.is_cosine:  # A direction depends on all the features.
            assert self.rows
            return f"{self.preparation.checksum()} {self.rows.filter.columns.names}"
        functions = {one.name: one.function for one in self.preparation.transforms}
        return functions.get(feature, "")


@dataclass(frozen=True)
class Release:
    """An answer that has left the site, or may have."""

    #: Its place in the site's history.
    number: int
    footprint: Footprint
    #: Whether its round has yet to end.
    pending: bool = False
    #: Whether its job has yet to end.
    job_is_running: bool = False

    @property
    def will_make_peaks(self) -> bool:
        return self.job_is_running and Exposure.PEAKS in self.footprint.job_exposures


def digest_clients(clients: Cohort) -> str:
    return digest(" ".join(sorted(clients)).encode())
