"""A finished `describe` or `profile` job, and its folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from efdpc.analyst import Analyst, Result
from efdpc.description.csv_file import write_description_csv
from efdpc.description.from_pool import fill_from_pool
from efdpc.description.local_files import LocalFiles
from efdpc.description.problems import ColumnWarning
from efdpc.description.suggestion import Suggestion, suggest
from efdpc.description.warnings import find_warnings
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.description.findings import Description
from efdpc_common.tasks.description.job import DescribingJob, ProfileJob

#: The folder of a local `describe` that holds each site's comparison with the others.
SITES_FOLDER = "by-site"


@dataclass(frozen=True)
class Described:
    job: DescribingJob
    description: Description
    figures: RunFigures
    #: By site, the rows of each cluster. Only someone who holds every site's file has these.
    sizes_by_site: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    #: What a local `describe` saw in the files. It is None across machines.
    local: LocalFiles | None = None

    @classmethod
    def parse(cls, job: DescribingJob, result: Result) -> Described:
        return cls(job, Description.parse(result.findings, "the server's findings"), result.figures)

    @cached_property
    def warnings(self) -> list[ColumnWarning]:
        """What would spoil a clustering. A profile comes after one, and so has none."""
        if self.description.task == "profile":
            return []
        if self.description.noise:  # The warnings rest on exact counts of odd values.
            return []
        return find_warnings(self.description, self.job, self.local)

    @cached_property
    def suggestion(self) -> Suggestion | None:
        """The clustering that heeds the warnings, unless this is a profile or no column is left."""
        if self.description.task == "profile" or self.description.noise:
            return None
        return suggest(self.description, self.job, self.warnings, self.local)

    def write(self, folder: Path) -> None:
        """Write the result's files and its report into `folder`, which `staged` should provide."""
        from efdpc.report.describe import write_describe_report
        from efdpc.report.paper_table import paper_table
        from efdpc.report.profile import write_profile_report

        task = self.description.task
        write_description_csv(folder / f"{task}.csv", self.description)
        self.description.save(folder / f"{task}.json")
        self.figures.save(folder / "run.json", indent=1)
        if task == "describe":
            write_describe_report(folder / "report.html", self)
            return
        table = paper_table(self.description)
        table.write_csv(folder / "table.csv")
        table.write_markdown(folder / "table.md")
        write_profile_report(folder / "report.html", self, table)


async def fetch_described(analyst: Analyst, job: DescribingJob, result: Result) -> Described:
    """Read a job's result. Columns that are in the sites' peaks are estimated from their pool."""
    described = Described.parse(job, result)
    if not any(column.source == "withheld" for column in described.description.columns):
        return described
    assert isinstance(job, ProfileJob)
    model = job.read_model(result.broadcast)
    assert isinstance(model, Model)
    pool = await _find_pool(analyst, model, result.figures)
    if pool is None:
        return described
    return replace(described, description=fill_from_pool(described.description, model, pool))


async def _find_pool(analyst: Analyst, model: Model, figures: RunFigures) -> Pool | None:
    """Return the latest pool from which the model could have been cut, of the same clients."""
    _, jobs = await analyst.status(all_jobs=True)
    for job in reversed(jobs):
        if job.task != "clustering" or not job.released:
            continue
        result = await analyst.result(job.id)
        if result.findings and result.figures.clients == figures.clients:
            pool = Pool.parse(result.findings, "the pool")
            if pool.has_scaling_of(model):
                return pool
    return None
