"""A study's own output files: study.json, and the report that links its steps."""

from pathlib import Path

from pydantic import Field

from efdpc.report.page import write_page
from efdpc_common.protocol.rounds import JobState
from efdpc_common.storage.documents import Document, Versioned
from efdpc_common.study.definition import REPORT_FILE, STUDY_FILE


class StepSummary(Document):
    name: str
    task: str
    #: The name of the earlier step whose model or pool it uses.
    source: str | None = None
    #: Both are None if the step has not started.
    job_id: str | None = None
    state: JobState | None = None
    #: One line on its result, or on why it has none.
    result: str = ""
    #: What to know before trusting its result.
    notes: tuple[str, ...] = ()
    #: The directory of its files, relative to the study's, if it has any.
    directory: str | None = None

    @property
    def state_text(self) -> str:
        return self.state.value if self.state else "not run"


class StudySummary(Versioned):
    """What study.json holds."""

    name: str
    id: str
    #: The SHA-256 that the sites' ledgers record with their decisions.
    digest: str
    analyst: str
    state: JobState
    #: Why the study ended early, or what it waits for.
    reason: str = ""
    approved_by: tuple[str, ...] = ()
    #: By site, the reason for its rejection.
    rejected_by: dict[str, str] = Field(default_factory=dict)
    #: Whether it ran on one machine, with no operator's approval.
    is_rehearsal: bool = False
    steps: tuple[StepSummary, ...]

    def write_files(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.save(directory / STUDY_FILE, indent=1)
        write_page(directory / REPORT_FILE, "study.html", with_plotly=False, study=self)
