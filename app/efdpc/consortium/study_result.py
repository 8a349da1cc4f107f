"""What `Consortium.run_study` returns."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from efdpc.consortium.errors import job_failed, typed_errors
from efdpc.consortium.results import AnyPath, Folder, StepResult, result_of
from efdpc.consortium.table import table_of
from efdpc.results import check_out
from efdpc.study.following import StudyOutcome
from efdpc_common.errors import Failure, InputError


class StudyResult(StepResult):
    """Its table has one line for each step, and `result[NAME]` is that step's own result."""

    def __init__(self, outcome: StudyOutcome, folder: Folder, notes: Sequence[str] = ()) -> None:
        summary = outcome.summary
        lines = [(step.name, step.task, step.state_text, step.result) for step in summary.steps]
        table = table_of(("step", "task", "state", "result"), lines)
        super().__init__(folder, f"Study {summary.name}", table, [*notes, summary.reason])
        self._summary = summary
        self._steps = {
            name: result_of(output.outcome, folder.make_child(output.directory), output.notes)
            for name, output in outcome.outputs.items()
        }

    @property
    def steps(self) -> Mapping[str, StepResult]:
        """The result of each step that has one, by the step's name."""
        return dict(self._steps)

    def __getitem__(self, step_name: str) -> StepResult:
        return self._steps[step_name]

    def save(self, out: AnyPath) -> Path:
        """Copy the study's report and every step's files to `out`, and return its path."""
        out = Path(out)
        with typed_errors():
            check_out(out, "study")
            for result in self._steps.values():
                result.save(out / result.folder.relative_to(self.folder))
            self._summary.write_files(out)
        return out


def build_study_result(
    outcome: StudyOutcome,
    folder: Folder,
    notes: Sequence[str] = (),
    table_error: InputError | None = None,
) -> StudyResult:
    """Return a study's result, or raise a `JobFailed` whose `partial` has the finished steps."""
    result = StudyResult(outcome, folder, notes)
    try:
        if table_error:
            raise table_error
        outcome.raise_if_failed()
    except Failure as failure:
        raise job_failed(failure, result) from None
    except InputError as error:
        if not result.steps:
            raise
        raise job_failed(Failure(error.code, str(error)), result) from None
    return result
