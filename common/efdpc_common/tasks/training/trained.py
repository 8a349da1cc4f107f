"""The result of training: what a training job's `model.json` holds, and how it predicts.

A model is a list of arrays, which travel and are stored end to end as one vector of weights. efdpc
can predict only with the two models that it trains on tables, "linear" and "softmax". Of any other
model it knows just the shapes.

A large model is saved as two files: `model.json` without its weights, and `model.npy` beside it.
"""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_CLASSES
from efdpc_common.storage.arrays import Floats, Vector
from efdpc_common.storage.documents import Versioned, digest
from efdpc_common.storage.files import replacing
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import Scaling
from efdpc_common.tasks.training.job import FedAvgJob, ModelName, Shape

#: A model with more weights than this keeps them in a .npy file. As JSON they can be read by eye,
#: but take many times their size in memory to write and to parse.
_MOST_WEIGHTS_AS_TEXT = 250_000


def unflatten(flat: Floats, shapes: Sequence[Sequence[int]]) -> list[Floats]:
    """Cut a vector into arrays of these shapes. They are views, so they share its memory."""
    ends = np.cumsum([prod(shape) for shape in shapes])
    parts = np.split(flat, ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def softmax(logits: Floats) -> Floats:
    """Turn each row of scores into probabilities that sum to 1."""
    # Subtracting a row's largest score leaves the result as it is, and keeps `exp` finite.
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


class Trained(Versioned):
    """A trained model.

    A model of a table has two arrays: coefficients (features × outputs), and intercepts. They act
    on scaled features. A linear model has one output, and a softmax model has one for each class.
    """

    task: Literal["fedavg"] = "fedavg"
    model: ModelName
    #: For how many rounds it was trained.
    rounds: int
    #: The features that it takes. Only a model of a table has these.
    columns: Columns | None = None
    #: The name of the column that it predicts.
    target: str | None = None
    #: The values of the target, in the order of a softmax model's outputs.
    classes: tuple[str, ...] = ()
    #: How the features are scaled. For a linear model it has one more column, for the target.
    scaling: Scaling | None = None
    #: The shape of each of the model's arrays.
    shapes: tuple[Shape, ...]
    #: The arrays end to end, each in row order.
    weights: Vector
    #: The SHA-256 of the weights in the .npy file. It is set only in the saved form of a large
    #: model, whose `weights` is empty.
    weights_digest: str | None = None

    @classmethod
    def of(cls, job: FedAvgJob, scaling: Scaling | None, weights: Floats, rounds: int) -> Self:
        """Return the model that a job has reached after so many rounds."""
        return cls(
            model=job.model,
            rounds=rounds,
            columns=job.model_columns if job.on_tables else None,
            target=job.target,
            classes=job.classes,
            scaling=scaling,
            shapes=job.array_shapes,
            weights=weights,
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expected_size = 0 if self.weights_digest else sum(prod(shape) for shape in self.shapes)
        if not self.shapes or len(self.weights) != expected_size:
            raise ValueError("weights do not fill the shapes")
        if self.model in ("softmax", "linear"):
            self._check_table_model()
        return self

    def _check_table_model(self) -> None:
        if self.columns is None or self.scaling is None:
            raise ValueError("columns and scaling are missing")
        if not self.target:
            raise ValueError("the target is missing")
        if not self._classes_fit():
            raise ValueError(f"softmax needs 2 to {MAX_CLASSES:,} different classes, linear none")
        features = len(self.columns.names)
        if self.model == "linear":
            outputs, scaled_columns = 1, features + 1
        else:
            outputs, scaled_columns = len(self.classes), features
        expected_shapes = ((features, outputs), (outputs,))
        if self.shapes != expected_shapes or len(self.scaling.centre) != scaled_columns:
            raise ValueError("shapes, scaling, columns and classes do not agree")
        if self.columns.missing == "mean" and self.scaling.fill is None:
            raise ValueError('missing = "mean" needs the means, in scaling.fill')

    def _classes_fit(self) -> bool:
        if self.model == "linear":
            return not self.classes
        return 2 <= len(set(self.classes)) == len(self.classes) <= MAX_CLASSES

    def save(self, path: Path, *, mode: int = 0o666, indent: int | None = None) -> None:
        """Write the model as JSON. A large model's weights go into a .npy file beside it."""
        as_json = self
        if self.is_large:
            with replacing(path.with_suffix(".npy"), mode) as file:
                np.save(file, self.weights)
            as_json = self.but(weights=np.zeros(0), weights_digest=digest(self.weights.data))
        Versioned.save(as_json, path, mode=mode, indent=indent)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote. The result always holds its weights."""
        model = super().load(path)
        if model.weights_digest is None:
            return model
        weights_path = path.with_suffix(".npy")
        try:
            weights = np.load(weights_path)
        except OSError, ValueError, EOFError:
            raise InputError(
                "weights_unreadable",
                t"{path} keeps its weights in {weights_path}, which is missing or damaged.",
            ) from None
        if digest(weights.data) != model.weights_digest:
            raise InputError(
                "weights_mismatch",
                t"{weights_path} does not hold the weights of {path}. Copy both together.",
            )
        fields = dict(model) | {"weights": weights, "weights_digest": None}
        return cls.checked(**fields)

    @property
    def is_large(self) -> bool:
        """Whether `save` puts the weights in a file of their own."""
        return len(self.weights) > _MOST_WEIGHTS_AS_TEXT

    @property
    def arrays(self) -> list[Floats]:
        """The weights, cut into the model's arrays."""
        return unflatten(self.weights, self.shapes)

    def outputs(self, rows: Floats) -> Floats:
        """Predict from rows in the table's own units.

        A softmax model gives each class's probability. A linear model gives one column, in the
        target's units. A row that gets no label (see `Columns.gets_no_label`) gets NaN.
        """
        assert self.columns and self.scaling
        coefficients, intercepts = self.arrays
        if self.model == "linear":
            # The scaling's last column is the target's, so the rows get a stand-in for it.
            with_target = np.pad(rows, ((0, 0), (0, 1)))
            scaled = self.scaling.apply(with_target)[:, :-1]
            scaled_target = scaled @ coefficients + intercepts
            result: Floats = scaled_target * self.scaling.spread[-1] + self.scaling.centre[-1]
        else:
            result = softmax(self.scaling.apply(rows) @ coefficients + intercepts)
        result[self.columns.gets_no_label(rows)] = np.nan
        return result
