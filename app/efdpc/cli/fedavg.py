"""`efdpc fedavg`, which trains one model with a whole federation on this machine.

The model is either a built-in regression that predicts the `--target` column, or the user's own
`--trainer`. The command turns its flags into a job, and `efdpc.local.training` runs that.
"""

from contextlib import closing
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from efdpc.cli.options import (
    Bounds,
    Category,
    Deadline,
    Delta,
    Epsilon,
    Files,
    HeaderRows,
    IdColumn,
    Ignore,
    Missing,
    MissingChoice,
    MissingValue,
    OneHot,
    Out,
    OwnTrainer,
    Scale,
    ScaleChoice,
    Shufflers,
    given,
    noise_settings,
)
from efdpc.cli.text import count, say
from efdpc.local.fork_server import ForkServer
from efdpc_common.errors import InputError

if TYPE_CHECKING:
    from efdpc_common.tasks.training.job import FedAvgJob

ModelChoice = StrEnum("ModelChoice", ["auto", "softmax", "linear"])
Algorithm = StrEnum("Algorithm", ["fedavg", "fedprox", "scaffold"])
Weighting = StrEnum("Weighting", ["samples", "equal"])
Mode = StrEnum("Mode", ["private", "plain"])


def _whole(help: str) -> Any:
    """Make a flag that takes a whole number."""
    return Option(metavar="N", help=help)


def _real(help: str) -> Any:
    """Make a flag that takes any number."""
    return Option(metavar="X", help=help)


def fedavg(
    context: Context,
    files: Files,
    out: Out,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None,
    model: Annotated[
        ModelChoice, Option(help="auto: softmax for words or a few whole numbers, or else linear.")
    ] = ModelChoice.auto,
    trainer: OwnTrainer = None,
    holdout: Annotated[
        float | None, _real("The share of rows to keep out of training and score, such as 0.2.")
    ] = None,
    id_column: IdColumn = None,
    ignore: Ignore = None,
    one_hot: OneHot = None,
    missing: Missing = MissingChoice.stop,
    missing_value: MissingValue = None,
    header_rows: HeaderRows = None,
    category: Category = None,
    scale: Scale = ScaleChoice.standard,
    algorithm: Annotated[Algorithm, Option(help="How sites train.")] = Algorithm.fedavg,
    rounds: Annotated[int, _whole("Rounds of training.")] = 50,
    local_steps: Annotated[int | None, _whole("Steps in a round.  [default: 20]")] = None,
    local_epochs: Annotated[int | None, _whole("Passes over a site's rows, not steps.")] = None,
    batch_size: Annotated[int, _whole("Rows in a step.")] = 64,
    learning_rate: Annotated[float | None, _real("[default: chosen for the model]")] = None,
    l2: Annotated[float, _real("Penalty on the coefficients' squares.")] = 0.0,
    mu: Annotated[float | None, _real("FedProx's pull.  [default: 0.1]")] = None,
    weighting: Annotated[Weighting, Option(help="Of sites' updates.")] = Weighting.samples,
    fraction: Annotated[float, _real("Of the sites that train in a round.")] = 1.0,
    min_clients: Annotated[int | None, _whole("The fewest sites in a total.")] = None,
    mode: Annotated[
        Mode, Option(help="plain shows the server each site's update, for comparison.")
    ] = Mode.private,
    max_rows: Annotated[int, _whole("Bound on one site's rows.")] = 10**7,
    max_update: Annotated[float, _real("Bound on each number of an update.")] = 1e3,
    shufflers: Shufflers = 3,
    seed: Annotated[int, _whole("Seeds the training and the holdout, never the shares.")] = 0,
    deadline: Deadline = 3600,
    epsilon: Epsilon = None,
    delta: Delta = None,
    bounds: Bounds = None,
) -> None:
    """Train one model on your files, with one client process for each."""
    # This comes first, so that the members' code loads while ours does.
    fork_server = context.with_resource(
        closing(ForkServer(len(files), epsilon=epsilon, delta=delta))
    )
    from efdpc.cli.signals import run_until_signal
    from efdpc.cli.summary import say_training
    from efdpc.local.tables import name_tables
    from efdpc.local.target import target_settings
    from efdpc.local.training import run_training, trainer_shapes
    from efdpc.outcomes import write_outcome
    from efdpc.progress import Progress
    from efdpc_common.tasks.training.job import FedAvgJob

    if bool(target) == bool(trainer):
        raise InputError(
            "missing_target",
            "Give --target COLUMN, the column to predict, or else your own --trainer.",
        )
    if trainer and model is not ModelChoice.auto:
        raise InputError(
            "model_with_trainer",
            "--model is for --target. Your --trainer is the model, so leave it out.",
        )
    if trainer and epsilon is not None:
        raise InputError(
            "epsilon_with_trainer",
            "--epsilon is for --target. efdpc cannot bound what your --trainer sends.",
        )
    if trainer and holdout:
        raise InputError(
            "holdout_with_trainer",
            "--holdout is for --target. Your --trainer reads its rows by itself.",
        )

    if target:
        model_settings, notes = target_settings(
            files,
            target,
            model,
            ignore=ignore or (),
            id_column=id_column,
            one_hot=one_hot or (),
            missing=missing.value,  # type: ignore[arg-type]
            **given(missing_value=missing_value, header_rows=header_rows, listed=category),
        )
        tables = name_tables(files, out)
    else:
        assert trainer
        tables = name_tables(files, out)
        model_settings = {"model": "custom", "shapes": trainer_shapes(trainer, files[0], seed)}
        # A trainer reads its files itself. The flags about columns go to the job all the same,
        # whose own checks then tell the user that they do not apply.
        categories = dict.fromkeys(one_hot or category or (), ()) or None
        model_settings |= given(
            ignore=ignore,
            missing=missing,
            categories=categories,
            missing_value=missing_value,
            header_rows=header_rows,
        )
        notes = []
    settings = given(
        id=id_column,
        scale=scale,
        algorithm=algorithm,
        rounds=rounds,
        l2=l2,
        local_steps=local_steps,
        local_epochs=local_epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        mu=mu,
        weighting=weighting,
        fraction=fraction,
        min_clients=min_clients,
        mode=mode,
        max_rows=max_rows,
        seed=seed,
        holdout=holdout,
        max_update=max_update,
        shufflers=shufflers,
        deadline=deadline,
        **noise_settings(epsilon, delta, bounds),
    )
    job = FedAvgJob.checked(task="fedavg", **model_settings, **settings)

    say(
        f"Training {_describe_model(job)} ({count(job.size, 'weight')}) with a "
        f"server, {shufflers} shufflers and {count(len(tables), 'client')}."
    )
    if target and model is ModelChoice.auto:
        say("The target's values chose the model; --model chooses another.")
    with Progress() as progress:
        training, error = run_until_signal(
            run_training(tables, job, trainer, out, progress, fork_server, notes)
        )
    # A job that ended early may give both a model to keep and an error to report.
    if training:
        say_training(training, write_outcome(training, out))
    if error:
        raise error


def _describe_model(job: FedAvgJob) -> str:
    if job.model == "softmax":
        return f"softmax regression on {len(job.classes)} classes"
    if job.model == "custom":
        return "your model"
    return "linear regression"
