"""The documented names, as lines. A released line may never be removed or change its default."""

import inspect
from enum import Enum
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import BaseModel
from typer.main import get_command

import efdpc
from efdpc.cli import app
from efdpc.consortium.results import StepResult
from efdpc.consortium.table import Table
from efdpc_client.privacy.policy import Policy
from efdpc_common.tasks.job_files import JOBS
from efdpc_lab.netlab.scenario import Scenario

NOT_MADE_BY_USERS = (
    "Lesson",
    "Trainer",
    "Consortium",
    "InputError",
    "Failure",
    "JobFailed",
    "Declined",
)
#: Users get these from a step, and do not import them.
RETURNED = [Table, StepResult, *StepResult.__subclasses__()]


def surface():
    written = {task: job for task, job in JOBS.items() if task != "publish"}  # a command makes that
    files = written | {"policy": Policy, "netlab": Scenario}
    settings = (line for name, kind in files.items() for line in _settings(f"setting {name}", kind))
    tasks = (f"setting policy.tasks {task}" for task in JOBS)
    return {*_python(), *_commands(), *settings, *tasks}


def _python():
    rows = np.random.default_rng(0).normal(size=(20, 2))
    fitted = efdpc.FederatedDPC(2).fit(rows), efdpc.MicroClusters().partial_fit(rows)
    for instance in fitted:
        results = (name for name in vars(instance) if name.endswith("_") and name[0] != "_")
        yield from (f"python {type(instance).__name__}.{name}" for name in results)
    for kind in RETURNED:
        yield from (f"python {kind.__name__}.{name}" for name in vars(kind) if name[0] != "_")
    for name in efdpc.__all__:
        yield f"python {name}"
        value = getattr(efdpc, name)
        if name not in NOT_MADE_BY_USERS:
            yield from _parameters(name, value)
        if name == "InputError":  # its members serve the command line
            continue
        for member, inner in vars(value).items() if inspect.isclass(value) else ():
            if member[0] != "_" and not member.endswith("_request"):  # those are scikit-learn's
                yield f"python {name}.{member}"
                function = inner.__func__ if isinstance(inner, classmethod) else inner
                if inspect.isfunction(function):
                    yield from _parameters(f"{name}.{member}", function)


def _parameters(name, function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        default = "" if one.default is one.empty else f" = {one.default!r}"
        where = "keyword" if one.kind is one.KEYWORD_ONLY else place
        yield f"python {name}({where}: {one.name}{default})"


def _commands():
    for name, command in get_command(app).commands.items():
        yield f"command {name}"
        hints = get_type_hints(inspect.unwrap(command.callback))
        for option in command.params:
            # The Python name of a positional argument is not documented.
            flags = option.opts if option.param_type_name == "option" else ()
            default = option.default.value if isinstance(option.default, Enum) else option.default
            for flag in (*flags, *filter(None, [option.envvar])):
                yield f"command {name} {flag}" + ("" if default is None else f" = {default}")
            yield from _values(f"command {name} {option.opts[0]}", hints[option.name])


def _settings(prefix, document):
    for name, field in document.model_fields.items():
        if name == "model_card":  # efdpc fills it in
            continue
        default = field.get_default(call_default_factory=True)
        plain = not (field.is_required() or isinstance(default, BaseModel))
        yield f"{prefix}.{name}" + (f" = {default!r}" if plain else "")
        yield from _values(f"{prefix}.{name}", field.annotation)


def _values(name, annotation):
    if get_origin(annotation) is Literal:
        yield from (f"{name} {choice}" for choice in get_args(annotation))
    elif inspect.isclass(annotation) and issubclass(annotation, Enum):
        yield from (f"{name} {choice.value}" for choice in annotation)
    elif inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield from _settings(name, annotation)
    else:
        for inner in get_args(annotation):
            yield from _values(name, inner)
