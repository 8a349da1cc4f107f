"""Reads a study file. A file without `[[steps]]` is a job file, and so a study of one step."""

import json
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_STEPS
from efdpc_common.storage.documents import Versioned
from efdpc_common.study.definition import (
    ReclusterChoice,
    Study,
    StudyBundle,
    StudyStep,
    make_placeholder_card,
)
from efdpc_common.tasks.clustering.publishing import PublishJob
from efdpc_common.tasks.job_files import JOBS, build_job, derive_name, parse_job, read_job_file
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.model_files import load_model
from efdpc_common.tasks.model_jobs import JobWithModel, ModelCard
from efdpc_common.tasks.noisy.job import ALL_OTHERS

type Settings = dict[str, Any]

#: The top-level settings that belong to the study itself, and not to its steps.
_STUDY_SETTINGS = ("version", "name", "approval_timeout")
#: The settings that have one entry for each of some columns.
_COLUMN_TABLES = ("categories", "constants", "transform", "bounds")


def load_study(path: Path) -> StudyBundle:
    """Read a study file or a job file. A relative `model` path starts from the file's directory."""
    settings = read_job_file(path)
    try:
        if "step" in settings:
            raise InputError("steps_not_tables", "Start each step with [[steps]], not [[step]].")
        if "steps" in settings:
            return _build_study(settings, path)
        timeout = {key: settings.pop(key) for key in ("approval_timeout",) if key in settings}
        return StudyBundle.from_job(build_job(settings, path), **timeout)
    except InputError as error:
        if str(error).startswith(f"{path}:"):
            raise
        raise error.add_prefix(t"{path}: ") from None


def _build_study(settings: Settings, path: Path) -> StudyBundle:
    step_tables = settings.pop("steps")
    if not (isinstance(step_tables, list) and all(isinstance(one, dict) for one in step_tables)):
        raise InputError(
            "steps_not_tables", "steps must be a list of tables: start each with [[steps]]."
        )
    if not 1 <= len(step_tables) <= MAX_STEPS:
        raise InputError(
            "invalid_step_count", t"A study has 1 to {MAX_STEPS} steps, got {len(step_tables):,}."
        )
    study_settings = {key: settings.pop(key) for key in _STUDY_SETTINGS if key in settings}
    Versioned.checked(version=study_settings.get("version", 1))

    step_names = [table.get("name") for table in step_tables]
    builder = _StepBuilder(settings, step_names, path.parent)
    for number, table in enumerate(step_tables, start=1):
        if not isinstance(table.get("name"), str):
            raise InputError(
                "unnamed_step", t'Step {number} has no name. Add one, such as name = "subtypes".'
            )
        builder.add_step(table)
    builder.check_shared_settings_used()
    study = Study.checked(**{"name": derive_name(path)} | study_settings, steps=builder.steps)
    return StudyBundle(study, builder.packed_models, builder.choices)


class _StepBuilder:
    """Builds the steps in order. Each inherits the top-level settings that apply to it."""

    def __init__(self, shared: Settings, step_names: list[Any], directory: Path) -> None:
        self.steps: list[StudyStep] = []
        self.packed_models: dict[str, bytes] = {}
        self.choices: dict[str, ReclusterChoice] = {}
        self._shared = shared
        self._step_names = step_names
        self._directory = directory
        #: By top-level setting, those of its entries that some step has inherited.
        self._used_entries: dict[str, list[Any]] = {}

    def add_step(self, table: Settings) -> None:
        task = table.get("task", self._shared.get("task", "clustering"))
        label = _make_label(table)
        try:
            if "approval_timeout" in table:
                message = (
                    "approval_timeout applies to the study: move it above the first [[steps]]."
                )
                raise InputError("study_setting_in_step", message)
            if "model" in table and "task" not in table.keys() | self._shared.keys():
                message = 'A step with a model needs a task, such as task = "profile".'
                raise InputError("missing_task", message)
            if task == "recluster":
                self.steps.append(self._build_recluster_step(table))
            else:
                self.steps.append(self._build_job_step(table, task))
        except InputError as error:
            if str(error).startswith(f"{label}:"):
                raise
            raise error.add_prefix(t"{label}: ") from None

    def check_shared_settings_used(self) -> None:
        """Raise an `InputError` for a top-level setting that has no effect, such as a typo."""
        for key, value in self._shared.items():
            if key not in self._used_entries:
                known = {name for job_type in JOBS.values() for name in job_type.model_fields}
                similar = get_close_matches(key, {*known, *_STUDY_SETTINGS} - {key}, 1)
                hint = f" (did you mean {similar[0]}?)" if similar and key not in known else ""
                raise InputError(
                    "unused_setting", t"The top-level setting {key} applies to no step{hint}."
                )
            for entry in value if _is_by_column(key, value) else ():
                if entry not in self._used_entries[key]:
                    raise InputError(
                        "unused_setting_entry",
                        t'The top-level {key} lists "{entry}", which no step uses.',
                    )

    def _build_job_step(self, table: Settings, task: object) -> StudyStep:
        tasks = [*(name for name in JOBS if name != "publish"), "recluster"]
        if not isinstance(task, str) or task not in tasks:
            raise InputError(
                "unknown_task", "task must be " + " or ".join(f'"{name}"' for name in tasks) + "."
            )
        job_type = JOBS[task]
        settings = table | {"task": task}
        source = card = None
        if issubclass(job_type, JobWithModel):
            source, card = self._resolve_model(settings.pop("model", None), table, job_type, task)
            settings["model_card"] = card.model_dump(mode="json")
        inherited = self._inherit_settings(settings, job_type, card)
        for key in _COLUMN_TABLES:
            if isinstance(inherited.get(key), dict) and isinstance(settings.get(key), dict):
                settings[key] = inherited[key] | settings[key]
        job = parse_job(json.dumps(inherited | settings).encode(), _make_label(table))
        return StudyStep(job_text=job.as_json(), source=source)

    def _build_recluster_step(self, table: Settings) -> StudyStep:
        source_job = self._find_source_job(table.get("model"))
        if source_job is None:
            raise InputError(
                "missing_source_step", "model: name the earlier step whose pool to recluster."
            )
        card = make_placeholder_card(source_job, "recluster")
        settings = {key: table[key] for key in table.keys() - {"name", "task", "model"}}
        choice = ReclusterChoice.parse(json.dumps(settings).encode(), _make_label(table))
        if unknown := set(choice.ignore).difference(card.columns.features):
            raise InputError(
                "unknown_column", t'ignore: "{source_job.name}" has no feature "{min(unknown)}".'
            )
        if settings:
            self.choices[table["name"]] = choice
        inherited = source_job.model_dump(include={"clients", "id", "deadline"})
        job = PublishJob.checked(task="publish", name=table["name"], model_card=card, **inherited)
        return StudyStep(job_text=job.as_json(), source=source_job.name)

    def _resolve_model(
        self, reference: object, table: Settings, job_type: type[JobWithModel], task: str
    ) -> tuple[str | None, ModelCard]:
        """Return the source step's name, or None for a model file, and the model's card."""
        if reference is None and "model" in self._shared:
            reference = self._shared["model"]
            self._used_entries["model"] = []
        if not (reference and isinstance(reference, str)):
            raise InputError(
                "missing_model", "model: name an earlier step, or give the path of a model.json."
            )
        if source_job := self._find_source_job(reference):
            return source_job.name, make_placeholder_card(source_job, task)
        if not (self._directory / reference).exists():
            raise InputError(
                "unknown_model", t'model: "{reference}" is neither an earlier step nor a file.'
            )
        model = load_model(self._directory / reference)
        job_type.check_takes(model)
        packed_model = self.packed_models[table["name"]] = model.pack()
        return None, ModelCard.of(model, packed_model)

    def _find_source_job(self, reference: object) -> Job | None:
        for step in self.steps:
            if step.name == reference:
                return step.job
        if reference in self._step_names:
            raise InputError(
                "source_step_order", t'model: the step "{reference}" must come before this one.'
            )
        return None

    def _inherit_settings(
        self, settings: Settings, job_type: type[Job], card: ModelCard | None
    ) -> Settings:
        """Return the top-level settings of `job_type`, without entries for unused columns."""
        inherited = {key: self._shared[key] for key in self._shared if key in job_type.model_fields}
        if card:
            inherited.pop("model", None)
        merged = inherited | settings
        if "epsilon" not in merged:
            inherited.pop("delta", None)
            inherited.pop("bounds", None)
        if card and card.target and card.target.classes:
            inherited.pop("bounds", None)  # Scoring a classifier clips nothing.
        for key, value in inherited.items():
            if _is_by_column(key, value):
                inherited[key] = _filter_entries(key, value, _list_columns(key, merged, card))
            entries = inherited[key] if _is_by_column(key, value) else ()
            self._used_entries.setdefault(key, []).extend(entries)
        return inherited


def _is_by_column(key: str, value: object) -> bool:
    if key == "missing_value":
        return isinstance(value, list) and all(isinstance(entry, str) for entry in value)
    return key in _COLUMN_TABLES and isinstance(value, dict)


def _list_columns(key: str, settings: Mapping[str, Any], card: ModelCard | None) -> list[Any]:
    """Return the columns that the setting `key` may name, in a step with these `settings`."""
    features, ignored = (
        value if isinstance(value := settings.get(name), list) else []
        for name in ("features", "ignore")
    )
    model_features = list(card.columns.features) if card else []
    target = card.target.name if card and card.target else settings.get("target")
    if key == "missing_value":
        return [*features, *model_features, target]
    if card and card.target:
        return [target]
    columns = [name for name in features or model_features if name not in ignored]
    has_numeric_target = key != "categories" and not settings.get("classes")
    return [*columns, target] if has_numeric_target else columns


def _filter_entries(key: str, value: Any, columns: Collection[Any]) -> Any:
    if key == "missing_value":
        return [entry for entry in value if "=" not in entry or entry.rpartition("=")[0] in columns]
    # `constants` names each level of a category as COLUMN=VALUE.
    return {
        name: entry
        for name, entry in value.items()
        if name == ALL_OTHERS or name in columns or name.partition("=")[0] in columns
    }


def _make_label(table: Settings) -> str:
    return f'step "{table["name"]}"'
