"""A study: jobs that run in order, of which later ones may use the models of earlier ones.

The model of an earlier step does not exist when the sites approve the study. So a step that uses
one has a placeholder `ModelCard`, with the columns and the target that the model will have.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_APPROVAL_TIMEOUT, MAX_ROUNDS, MAX_STEPS
from efdpc_common.protocol.identity import Name
from efdpc_common.protocol.rounds import Id
from efdpc_common.storage.documents import Document, Versioned
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.publishing import PublishJob
from efdpc_common.tasks.clustering.settings import ClusterCount, Labels
from efdpc_common.tasks.job_files import parse_job
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.model_jobs import JobWithModel, ModelCard
from efdpc_common.tasks.queries import Query, Target
from efdpc_common.tasks.training.job import FedAvgJob

DEFAULT_APPROVAL_TIMEOUT = 14 * 86_400.0
#: The files that a study writes beside the directories of its steps.
STUDY_FILE = "study.json"
REPORT_FILE = "report.html"


class ReclusterChoice(Document):
    """How a `recluster` step clusters its source's pool. It is not part of the study's digest."""

    #: None means the pool's own setting.
    clusters: ClusterCount | None = None
    labels: Labels | None = None
    ignore: tuple[str, ...] = ()


class Resumption(Document):
    """Further rounds for a growing job that has ended."""

    job_id: Id
    rounds: int = Field(ge=1, le=MAX_ROUNDS)
    #: Whether to go on although a restored server has lost some of the job's rounds.
    accept_loss: bool = False


class StudyStep(Document):
    """One job of a study. The step has the job's name."""

    #: The job as JSON, with the names of a job file.
    job_text: str
    #: The name of the earlier step whose model or pool this step uses.
    source: Name | None = None
    resumption: Resumption | None = None

    @cached_property
    def job(self) -> Job:
        return parse_job(self.job_text.encode(), "the study")

    @property
    def name(self) -> str:
        return self.job.name

    @property
    def task(self) -> str:
        """The task as a study file names it."""
        return "recluster" if self.source and isinstance(self.job, PublishJob) else self.job.task

    @property
    def attached_model_size(self) -> int:
        """The bytes in the model that the analyst submits with this step, or 0 if there is none."""
        job = self.job
        return job.card.size if isinstance(job, JobWithModel) and not self.source else 0

    def covers_job(self, job: Job) -> bool:
        """Return whether `job` is this step, with any placeholder replaced by a matching model."""
        if self.source:
            assert isinstance(self.job, JobWithModel)
            placeholder = self.job.card
            if not (isinstance(job, JobWithModel) and _matches_placeholder(job.card, placeholder)):
                return False
            job = job.but(model_card=placeholder)
        return job.settings_digest == self.job.settings_digest

    def get_round_limit(self, query: Query) -> int:
        """Return the most rounds of `query` that an approval of this step covers."""
        if self.resumption:
            return self.resumption.rounds if self.job.is_repeated_on_resume(query) else 0
        return self.job.get_round_limit(query)


class Study(Versioned):
    """All that the sites' approval covers, apart from the analyst's identity."""

    name: Name
    steps: tuple[StudyStep, ...] = Field(min_length=1, max_length=MAX_STEPS)
    #: The seconds that the sites have to decide, and the analyst to make a `ReclusterChoice`.
    approval_timeout: float = Field(default=DEFAULT_APPROVAL_TIMEOUT, gt=0, le=MAX_APPROVAL_TIMEOUT)
    #: Whether it stands for one job, which then has the study's id and output directory.
    is_single_job: bool = False

    @cached_property
    def digest(self) -> str:
        return self.checksum()

    def get_step_index(self, name: str) -> int:
        return [step.name for step in self.steps].index(name)

    @model_validator(mode="after")
    def _validate_steps(self) -> Self:
        if self.is_single_job and [step.name for step in self.steps] != [self.name]:
            raise ValueError("a single job must be the only step, and have the study's name")
        earlier_steps: dict[str, StudyStep] = {}
        for step in self.steps:
            # A step's name is a directory name, and some file systems ignore case.
            if step.name.lower() in map(str.lower, earlier_steps):
                raise ValueError(f'two steps have the name "{step.name}"')
            if step.name.lower() in (STUDY_FILE, REPORT_FILE) and not self.is_single_job:
                raise ValueError(f'the step name "{step.name}" is reserved for an output file')
            if step.resumption and not self.is_single_job:
                raise ValueError("only a single job can be resumed")
            if step.source:
                _validate_source(step, earlier_steps.get(step.source))
            earlier_steps[step.name] = step
        return self


@dataclass(frozen=True)
class StudyBundle:
    """A study with what the analyst submits beside it. Both mappings are by step name."""

    study: Study
    packed_models: Mapping[str, bytes] = field(default_factory=dict)
    choices: Mapping[str, ReclusterChoice] = field(default_factory=dict)

    @classmethod
    def from_job(
        cls,
        job: Job,
        *,
        resumption: Resumption | None = None,
        approval_timeout: float = DEFAULT_APPROVAL_TIMEOUT,
    ) -> Self:
        """Return a study whose only step is `job`."""
        study = Study.checked(
            name=job.name,
            steps=(StudyStep(job_text=job.as_json(), resumption=resumption),),
            approval_timeout=approval_timeout,
            is_single_job=True,
        )
        return cls(study, {job.name: job.packed_model} if job.packed_model else {})

    def join_models(self) -> bytes:
        """Return the attached models, concatenated in the order of their steps."""
        return b"".join(self.packed_models.get(step.name, b"") for step in self.study.steps)


def split_models(study: Study, joined_models: bytes) -> dict[str, bytes]:
    """Invert `StudyBundle.join_models`, and validate each model against its step's card."""
    expected_size = sum(step.attached_model_size for step in study.steps)
    if len(joined_models) != expected_size:
        raise InputError(
            "model_size_mismatch",
            t"The study's models must have {expected_size:,} bytes, got {len(joined_models):,}.",
        )
    models = {}
    offset = 0
    for step in study.steps:
        if size := step.attached_model_size:
            models[step.name] = joined_models[offset : offset + size]
            step.job.with_packed_model(models[step.name])
            offset += size
    return models


def make_placeholder_card(source_job: Job, task: str) -> ModelCard:
    """Return the card that stands for the model of `source_job` in a later step of `task`."""
    placeholder = {"digest": "", "size": 1}
    if task == "evaluate":
        if not (isinstance(source_job, FedAvgJob) and source_job.target):
            raise InputError(
                "source_step_has_no_model",
                t'model: the step "{source_job.name}" trains no model of a table.',
            )
        target = Target(name=source_job.target, classes=source_job.classes)
        return ModelCard.checked(**placeholder, columns=source_job.model_columns, target=target)
    if isinstance(source_job, PublishJob):
        return ModelCard.checked(**placeholder, columns=source_job.card.columns, clusters=(0,))
    if not isinstance(source_job, ClusteringJob):
        raise InputError(
            "source_step_not_a_clustering",
            t'model: the step "{source_job.name}" is not a clustering.',
        )
    return ModelCard.checked(**placeholder, columns=source_job.model_columns, clusters=(0,))


def _validate_source(step: StudyStep, source: StudyStep | None) -> None:
    # A source with an attached model would hide from the review where that model came from.
    if source is None or source.attached_model_size or not isinstance(step.job, JobWithModel):
        raise ValueError(f'the step "{step.name}" cannot use the model of "{step.source}"')
    if step.job.card != make_placeholder_card(source.job, step.task):
        raise ValueError(f'the model card of "{step.name}" does not match "{step.source}"')


def _matches_placeholder(card: ModelCard, placeholder: ModelCard) -> bool:
    """A reclustered model may lack some of the placeholder's features."""
    columns = placeholder.columns
    features = tuple(name for name in columns.features if name in card.columns.features)
    categories = {name: values for name, values in columns.categories.items() if name in features}
    expected_columns = columns.but(features=features, categories=categories)
    return card.target == placeholder.target and card.columns.pack() == expected_columns.pack()
