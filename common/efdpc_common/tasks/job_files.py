"""The list of tasks, and reading a job of any of them from a file or from the wire."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict

from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_JOB_BYTES
from efdpc_common.storage.documents import Document, read_as_json
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.publishing import PublishJob
from efdpc_common.tasks.description.job import DescribeJob, ProfileJob
from efdpc_common.tasks.evaluation.job import EvaluateJob
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.training.job import FedAvgJob

#: The job of each task, by the task's name.
JOBS: dict[str, type[Job]] = {
    "clustering": ClusteringJob,
    "fedavg": FedAvgJob,
    "describe": DescribeJob,
    "profile": ProfileJob,
    "publish": PublishJob,
    "evaluate": EvaluateJob,
}

#: A job that is named after its file gets at most this many characters, as any name does.
_LONGEST_NAME = 63


def _check_task(task: str) -> str:
    if task not in JOBS:
        raise ValueError("must be " + " or ".join(f'"{known}"' for known in JOBS))
    return task


#: The name of a task that this release knows.
Task = Annotated[str, AfterValidator(_check_task)]


class _Tag(Document):
    """Only the task of a job, which says how to read the rest."""

    model_config = ConfigDict(extra="ignore")

    task: Task = "clustering"


class _RawSettings(Document):
    """Any JSON object."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=True)


@lru_cache(maxsize=64)  # Every notice of a job repeats its text.
def parse_job(data: bytes, source: str) -> Job:
    """Read a job from JSON. An error names the `source`."""
    _check_size(len(data), source)
    task = _Tag.parse(data, source).task
    return JOBS[task].parse(data, source)


def load_job(path: Path) -> Job:
    """Read a job file. A job that states no name is named after its file."""
    return build_job(read_job_file(path), path)


def read_job_file(path: Path) -> dict[str, Any]:
    """Return the settings in a job file or a study file, not yet validated."""
    if path.is_file():
        _check_size(path.stat().st_size, str(path))
    return _RawSettings.parse(read_as_json(path), str(path)).model_extra or {}


def build_job(settings: Mapping[str, Any], path: Path) -> Job:
    """Validate the `settings` of the job file at `path`, and load any model that they name."""
    job = parse_job(json.dumps(settings, ensure_ascii=False).encode(), str(path))
    try:
        job = job.with_files_from(path.parent)
    except InputError as error:
        raise error.add_prefix(t"{path}: ") from None
    return job if "name" in settings else job.but(name=derive_name(path))


def derive_name(path: Path) -> str:
    """Return the name of a job or a study whose file states none."""
    return re.sub("[^A-Za-z0-9]+", "-", path.stem).strip("-")[:_LONGEST_NAME] or "job"


def _check_size(size: int, source: str) -> None:
    if size > MAX_JOB_BYTES:
        raise InputError(
            "job_too_large",
            t"{source} has {size:,} bytes; the limit for a job is {MAX_JOB_BYTES:,}.",
        )
