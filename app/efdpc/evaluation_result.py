"""The result of an evaluation, and the files that it is written to."""

from dataclasses import dataclass
from pathlib import Path

from efdpc_common.protocol.figures import RunFigures
from efdpc_common.tasks.evaluation.scorecard import Scorecard
from efdpc_common.tasks.evaluation.state import Scoring


@dataclass(frozen=True)
class Evaluated:
    scorecard: Scorecard
    figures: RunFigures

    @classmethod
    def parse(cls, findings: bytes, figures: RunFigures) -> Evaluated:
        """Read what the server holds of a finished job."""
        return cls(Scoring.parse(findings, "the server's findings").scorecard, figures)

    def write(self, folder: Path) -> None:
        """Write the result's files and its report into `folder`, which `staged` should provide."""
        from efdpc.report.evaluation import write_evaluation_report

        self.scorecard.save(folder / "evaluation.json", indent=1)
        self.figures.save(folder / "run.json", indent=1)
        write_evaluation_report(folder / "report.html", self.scorecard, self.figures)
