"""Jobs that come with a model, such as one that asks for a profile of each cluster.

A job file names the model by its path. A model can be far larger than a job may be, so the two
travel apart:

1. The analyst reads the model, and puts its `ModelCard` into the job in place of the path.
2. The packed model goes to the server beside the job.
3. It is the beginning of each of the job's broadcasts, and the plan's own state follows it.

The card has the model's digest, and every round's hash covers the job. So a site that has read the
job knows exactly which model it will be asked to use.
"""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, PrivateAttr

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_MODEL_BYTES
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document, digest
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.model_files import AnyModel, load_model
from efdpc_common.tasks.queries import Target
from efdpc_common.tasks.training.trained import Trained


class ModelCard(Document):
    """All that a job's queries need to know of its model."""

    #: The SHA-256 of the packed model, and its length in bytes.
    digest: str
    size: int = Field(ge=1, le=MAX_MODEL_BYTES)
    columns: Columns
    #: The ids of a clustering's clusters.
    clusters: tuple[int, ...] = ()
    #: What a trained model predicts.
    target: Target | None = None

    @classmethod
    def of(cls, model: AnyModel, packed: bytes) -> Self:
        if len(packed) > MAX_MODEL_BYTES:
            raise InputError(
                "model_too_large",
                t"The model has {len(packed):,} bytes; the limit is {MAX_MODEL_BYTES:,}.",
            )
        if model.columns is None:
            raise InputError(
                "custom_model",
                "This model has only its weights, so efdpc cannot apply it to a table.\n"
                "Load them into your own code with efdpc.load_weights.",
            )
        card = cls(digest=digest(packed), size=len(packed), columns=model.columns)
        if isinstance(model, Model):
            return card.but(clusters=tuple(model.clusters.tolist()))
        assert model.target
        return card.but(target=Target(name=model.target, classes=model.classes))


class JobWithModel(Job):
    """The base of such jobs."""

    #: The kind of model that the task takes.
    TAKES: ClassVar[type[Model] | type[Trained]]

    #: The path of a model.json or of its folder, from the job file's own. It is never sent.
    model: str = ""
    model_card: ModelCard | None = None
    _packed_model: bytes = PrivateAttr(default=b"")

    @property
    def card(self) -> ModelCard:
        if self.model_card is None:
            raise InputError(
                "missing_model", 'model: name the model, such as model = "result/model.json".'
            )
        return self.model_card

    @property
    def packed_model(self) -> bytes:
        return self._packed_model

    def with_files_from(self, folder: Path) -> Self:
        if not self.model:
            raise InputError(
                "missing_model", 'model: name the model, such as model = "result/model.json".'
            )
        return self.with_model(load_model(folder / self.model))

    @classmethod
    def check_takes(cls, model: AnyModel) -> None:
        if isinstance(model, cls.TAKES):
            return
        if isinstance(model, Model):
            raise InputError(
                "not_a_trained_model",
                "This takes a trained model, not a clustering. Profile it instead.",
            )
        raise InputError(
            "not_a_clustering", "This takes a clustering, not a trained model. Evaluate it instead."
        )

    def with_model(self, model: AnyModel) -> Self:
        """Return the job as it is submitted. Its settings are checked against the model."""
        self.check_takes(model)
        packed = model.pack()
        settings = {name: getattr(self, name) for name in self.model_fields_set - {"model"}}
        job = self.checked(**settings | {"model_card": ModelCard.of(model, packed)})
        job._packed_model = packed
        return job

    def with_packed_model(self, packed: bytes) -> Self:
        if not packed:
            raise InputError(
                "missing_model", t'A job whose task is "{self.task}" must come with its model.'
            )
        self.read_model(packed)
        job = self.but()
        job._packed_model = packed[: self.card.size]
        return job

    def read_model(self, broadcast: bytes) -> AnyModel:
        """Return the model with which a broadcast begins. Refuse any but the job's own."""
        packed = broadcast[: self.card.size]
        if digest(packed) == self.card.digest:
            model = self.TAKES.parse(packed, "the job's model")
            if ModelCard.of(model, packed) == self.card:
                return model
        raise Refusal(Reason.WRONG_ROUND, "the model is not the one that the job names")

    def after_model(self, broadcast: bytes) -> bytes:
        return broadcast[self.card.size :]
