"""Reading a stored model of either kind."""

from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from efdpc_common.errors import InputError
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.training.trained import Trained

AnyModel = Model | Trained


class _Tag(Document):
    """Only the task that made a model, which says how to read the rest."""

    model_config = ConfigDict(extra="ignore")

    task: Literal["clustering", "fedavg"] = "clustering"


def model_path(given: Path) -> Path:
    """Return the model's file, given either that file or the result's folder."""
    return given / "model.json" if given.is_dir() else given


def load_model(given: Path) -> AnyModel:
    """Read a model.json, given either that file or the result's folder."""
    path = model_path(given)
    try:
        task = _Tag.load(path).task
    except InputError as error:
        if path.suffix == ".json":
            raise
        # Most likely the model was forgotten, and this is the first table.
        raise InputError(
            "not_a_model",
            t"{error.diagnostic}\n"
            t"A model was expected here: a result's folder, or the model.json in it.",
        ) from None
    return Trained.load(path) if task == "fedavg" else Model.load(path)
