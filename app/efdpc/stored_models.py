"""Using a stored model: its weights in the users' own code, and on tables exported otherwise."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from efdpc_common.diagnostics import Setting
from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.columns import Columns, Missing, markers_by_column
from efdpc_common.tasks.model_files import load_model, model_path
from efdpc_common.tasks.training.trained import Trained


def load_weights(model: str | PathLike[str]) -> list[Floats]:
    """Read the arrays in a training job's `model.json`, in the trainer's order and shapes.

    `model` is that file, or its folder.
    """
    path = model_path(Path(model))
    loaded = load_model(path)
    if not isinstance(loaded, Trained):
        raise InputError(
            "not_a_trained_model",
            t"{path} is a clustering, which has no weights. Use `efdpc predict`.",
        )
    return loaded.arrays


def reading_otherwise[StoredModel: (Model, Trained)](
    model: StoredModel,
    *,
    missing: Missing | None = None,
    missing_value: Sequence[str] = (),
    header_rows: int | None = None,
) -> StoredModel:
    """Return the model for a table that was exported otherwise than those it was made from.

    The markers in `missing_value` come on top of the model's own. The other settings replace its.
    """
    from efdpc_client.tables.column_names import name_key, suggest

    if model.columns is None or model.scaling is None:
        return model
    columns: Columns = model.columns
    if missing == "mean" and model.scaling.fill is None:
        raise InputError(
            "model_has_no_means",
            t"{Setting('missing', ['mean'])}: this model holds no means. "
            t"Use {Setting('missing', ['drop'])}.",
        )
    features = set(map(name_key, columns.features))
    for name in markers_by_column(missing_value):
        if name is not None and name_key(name) not in features:
            problem = f'--missing-value: the model has no feature "{name}".'
            raise InputError("unknown_column", t"{problem}\n{suggest(name, columns.features)}")
    changes = {
        "missing": missing or columns.missing,
        "missing_value": tuple(dict.fromkeys([*columns.missing_value, *missing_value])),
        "header_rows": columns.header_rows if header_rows is None else header_rows,
    }
    return model.but(columns=Columns.checked(**dict(columns) | changes))
