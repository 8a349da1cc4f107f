"""Completing a local job's settings from its files, as the local commands do from their flags.

Across machines a job must list its features, the values of its categories and its classes. Someone
who holds the files may leave those out. Whichever of the three they do state is used as it stands.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from efdpc.local.described_columns import DescribedColumns, choose_columns
from efdpc.local.target import model_for_target, target_settings
from efdpc_client.privacy.readings import position_among
from efdpc_client.tables import discover_columns, discover_values
from efdpc_common.errors import InputError
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.columns import Columns, HeaderRows, Missing, MissingValue
from efdpc_common.tasks.model_files import AnyModel

Settings = Mapping[str, Any]


class _ColumnSettings(Document):
    """The settings that say how the files are read."""

    model_config = ConfigDict(extra="ignore")

    features: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    one_hot: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    id: str | None = None
    missing: Missing = "stop"
    missing_value: MissingValue = ()
    header_rows: HeaderRows = 1

    @property
    def for_discovery(self) -> dict[str, Any]:
        return {
            "ignore": self.ignore,
            "id_column": self.id,
            "missing_value": self.missing_value,
            "header_rows": self.header_rows,
        }

    def columns(self, *more: str) -> Columns:
        return Columns.checked(
            features=(*self.features, *more),
            missing=self.missing,
            missing_value=self.missing_value,
            header_rows=self.header_rows,
        )


def with_categoricals(
    settings: Settings, categoricals: Sequence[str], model: AnyModel | None
) -> dict[str, Any]:
    """Take data frames' categoricals for categories, unless the job gives them another part."""
    reading = _ColumnSettings.checked(**settings)
    target = settings.get("target")
    targets = [target] if isinstance(target, str) else []
    settled = [*reading.one_hot, *reading.categories, *reading.ignore, reading.id or "", *targets]
    settled += model.columns.features if model and model.columns else ()
    places = position_among(categoricals, settled)
    names = [name for name, place in zip(categoricals, places, strict=True) if place is None]
    if reading.features:
        places = position_among(names, reading.features)
        names = [reading.features[place] for place in places if place is not None]

    completed = {**settings, "one_hot": (*reading.one_hot, *names)}
    if targets and position_among(targets, categoricals) != [None]:
        completed.setdefault("model", "softmax")
    return completed


def for_clustering(files: Sequence[Path], settings: Settings) -> dict[str, Any]:
    reading = _ColumnSettings.checked(**settings)
    if reading.features:
        return _with_listed_features(files, settings, reading)
    columns = discover_columns(
        files, categorical=reading.one_hot, missing=reading.missing, **reading.for_discovery
    )
    return _with_found(settings, dict(columns))


def for_description(
    files: Sequence[Path], settings: Settings, modelled: Columns | None = None
) -> DescribedColumns:
    """The result's `settings` are all those of the job."""
    reading = _ColumnSettings.checked(**settings)
    if reading.features:
        completed = _with_listed_features(files, settings, reading)
        return DescribedColumns(completed, notes=[], free_text=[], listed_categories=())
    one_hot = (*reading.one_hot, *reading.categories)
    chosen = choose_columns(files, modelled, one_hot=one_hot, **reading.for_discovery)
    return chosen._replace(settings=_with_found(settings, chosen.settings))


def for_training(files: Sequence[Path], settings: Settings) -> tuple[dict[str, Any], list[str]]:
    """Return the job's settings, and any notes on the target's classes."""
    reading = _ColumnSettings.checked(**settings)
    target = settings.get("target")
    if not isinstance(target, str):
        raise InputError(
            "missing_target", "target: name the column to predict, or else give your own trainer."
        )
    model = settings.get("model", "softmax" if "classes" in settings else "auto")
    if model not in ("auto", "softmax", "linear"):
        raise InputError(
            "invalid_model_kind", 'model: with a target, it must be "softmax" or "linear".'
        )

    if reading.features:
        completed = _with_listed_features(files, settings, reading, target)
        with_target = reading.columns(*{target}.difference(reading.features))
        chosen, notes = model_for_target(files, target, model, with_target)
        completed |= chosen
    else:
        found, notes = target_settings(
            files,
            target,
            model,
            one_hot=reading.one_hot,
            missing=reading.missing,
            **reading.for_discovery,
        )
        completed = _with_found(settings, found)
    if "classes" in settings:
        completed["classes"] = settings["classes"]
    return completed, notes


def _with_listed_features(
    files: Sequence[Path], settings: Settings, reading: _ColumnSettings, *other_columns: str
) -> dict[str, Any]:
    if unlisted := set(reading.one_hot).difference(reading.features):
        raise InputError(
            "one_hot_not_a_feature",
            t'one_hot lists "{min(unlisted)}", which is not among the features.',
        )
    others = [name for name in other_columns if name not in reading.features]
    categories = {
        name: discover_values(files, name, reading.columns(*others)).categories()
        for name in reading.one_hot
    }
    return _with_found(settings, {"categories": categories})


def _with_found(settings: Settings, found: Settings) -> dict[str, Any]:
    """Add what was found in the files, which includes the user's names as the files spell them."""
    completed = {**settings, **found}
    completed["categories"] = {**found["categories"], **settings.get("categories", {})}
    completed.pop("one_hot", None)
    return completed
