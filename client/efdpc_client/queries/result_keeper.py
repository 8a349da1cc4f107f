"""What a site does with a job's broadcasts, such as labelling its rows with the model."""

from pathlib import Path
from typing import ClassVar

from efdpc_client.queries.request import JobMemory
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.site import Site, Watch
from efdpc_common.tasks.jobs import Job


class ResultKeeper[JobType: Job]:
    """The base class keeps nothing. Its methods may take long: they run off the event loop."""

    #: Whether `keep` is called with every broadcast, or only with a job's last.
    KEEPS_EVERY_BROADCAST: ClassVar[bool] = False

    def __init__(self, job: JobType, site: Site, kept_rows: KeptRows | None = None) -> None:
        self.job = job
        self.site = site
        self.kept_rows = kept_rows or KeptRows()

    def check(self, watch: Watch) -> None:
        """Before each answer, raise an `InputError` if the site could not use the result."""

    def keep(self, broadcast: bytes, memory: JobMemory, folder: Path, watch: Watch) -> None:
        """Write what the site keeps of a broadcast. The job's `folder` may not exist yet."""
