"""From a table and a trained model to one prediction for each row."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from efdpc_client import tables
from efdpc_client.tables.notes import empty_rows_notes
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.training.trained import Trained


def predict_table(
    table: Path,
    model: Trained,
    out: BinaryIO,
    id_column: str | None,
    *,
    notes: list[Diagnostic] | None = None,
) -> None:
    """Write a CSV line for each of the table's rows to `out`."""
    if model.columns is None:
        raise InputError(
            "custom_model",
            t'A "{model.model}" model has only its weights, so efdpc cannot predict with it.\n'
            t"Load them into your own code with efdpc.load_weights.",
        )
    names = ["prediction", "probability", *_class_columns(model)]
    writer = tables.LabelsWriter(out, id_column, names if model.classes else ["prediction"])
    empty_rows = 0
    for batch in tables.read_table(table, model.columns, id_column=id_column, notes=notes):
        outputs = checked_outputs(model, batch.values)
        if model.classes:
            writer.write(batch.ids, **_class_predictions(model, outputs))
        else:
            writer.write(batch.ids, prediction=outputs[:, 0])
        if model.columns.missing == "mean":
            empty_rows += int(np.isnan(outputs[:, 0]).sum())
    if notes is not None:
        notes += empty_rows_notes(empty_rows, "prediction")


def checked_outputs(model: Trained, rows: Floats) -> Floats:
    """Return the model's outputs, which are NaN only for the rows that get no label."""
    assert model.columns
    with np.errstate(all="ignore"):  # An overflow is reported below.
        outputs = model.outputs(rows)
    is_usable = (abs(outputs) <= MAX_MAGNITUDE).all(axis=1)
    if not is_usable.all() and not model.columns.gets_no_label(rows[~is_usable]).all():
        raise InputError(
            "prediction_out_of_range",
            t"The model's output for a row is not a number under {MAX_MAGNITUDE:g} in size.\n"
            t"Check that the table has the units that the model was trained on.",
            shareable="the model's output for a row is too large to use",
        )
    return outputs


def _class_columns(model: Trained) -> list[str]:
    return [f"probability_{name}" for name in model.classes]


def _class_predictions(model: Trained, probabilities: Floats) -> dict[str, NDArray[Any]]:
    """Return the columns of a classifier's output, by name."""
    best = probabilities.max(axis=1)
    names = np.array(model.classes)[probabilities.argmax(axis=1)]
    # These keep every digit. Rounding would make ties of a confident model's rows, and so lower
    # an AUC that is worked out from the file.
    by_class = zip(_class_columns(model), np.ascontiguousarray(probabilities.T), strict=True)
    return {
        "prediction": np.ma.masked_array(names, np.isnan(best)),
        "probability": best.round(4),
        **dict(by_class),
    }
