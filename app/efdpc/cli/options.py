"""The flags that several commands share, and the functions that turn flags into settings.

Each flag is a type. A command takes the flag by giving a parameter that type, and the parameter's
name and default become the flag's. Where the default is None, the job's own default applies, and
the help text states it.
"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from efdpc_common.errors import InputError

if TYPE_CHECKING:
    from efdpc_common.tasks.columns import Columns


class LabelsChoice(StrEnum):
    AUTO = "auto"
    PEAKS = "peaks"
    GRAPH = "graph"


ScaleChoice = StrEnum("ScaleChoice", ["standard", "none"])
RouteChoice = StrEnum("RouteChoice", ["ring", "direct"])
PresetChoice = StrEnum("PresetChoice", ["published"])
DistanceChoice = StrEnum("DistanceChoice", ["euclidean", "cosine"])
MissingChoice = StrEnum("MissingChoice", ["stop", "drop", "mean"])

# The sites' tables, and which of their columns are used.

Files = Annotated[list[Path], Argument(metavar="FILE...", help="One table for each site.")]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")
]
OneHot = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Use a text column, one feature for each value. Repeatable."),
]
Missing = Annotated[
    MissingChoice, Option(help="At a missing cell: stop, drop the row, or fill in the mean.")
]
MissingValue = Annotated[
    list[str] | None,
    Option(
        metavar="[COLUMN=]TEXT",
        help="A further spelling of a missing cell, such as . or glucose=-99. Repeatable.",
    ),
]
HeaderRows = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Allow a header N rows, with units or questions below the names.  [default: 1]",
    ),
]
Category = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=VALUE",
        help="Keep a category or class just as it is spelled, such as region=NA. Repeatable.",
    ),
]
Scale = Annotated[
    ScaleChoice, Option(help="standard gives all columns one spread, at the cost of a sum round.")
]
IdColumn = Annotated[
    str | None,
    Option("--id", metavar="COLUMN", help="Copy this column to the labels; it is not a feature."),
]
#: `--id` for a command that writes no labels.
IdApart = Annotated[
    str | None, Option("--id", metavar="COLUMN", help="The id column; it is not a feature.")
]
Truth = Annotated[
    str | None, Option(metavar="COLUMN", help="Known classes, to score quality by; not a feature.")
]

# How a job runs, and where its result goes.

Shufflers = Annotated[int, Option(metavar="N", help="How many shufflers to start.")]
Deadline = Annotated[float, Option(metavar="SECONDS", help="The longest wait for any one phase.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder for the results.")]
OwnTrainer = Annotated[
    str | None,
    Option(
        metavar="FILE.py:NAME", help="Your own model: a class that is called with the data's path."
    ),
]

# Differential privacy.

Epsilon = Annotated[
    float | None,
    Option(metavar="E", help="Add noise, for differential privacy. Lower hides more; try 1 to 4."),
]
Delta = Annotated[float | None, Option(metavar="D", help="With --epsilon.  [default: 1e-6]")]
Bounds = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=LOW:HIGH",
        help="With --epsilon, a column's public range; * stands for all others. Repeatable.",
    ),
]

# Clustering.

Clusters = Annotated[str, Option(metavar="N|auto", help="How many clusters to find.")]
Labels = Annotated[
    LabelsChoice | None,
    Option(help="How rows get their cluster; peaks and graph are the published ways."),
]
Transform = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=FUNCTION",
        help="Cluster a column's log, log1p, sqrt or asinh. Repeatable.",
    ),
]
Distance = Annotated[
    DistanceChoice | None,
    Option(help="cosine compares rows by direction, and scales no column.  [default: euclidean]"),
]
Peaks = Annotated[
    int | None, Option(metavar="N", help="The most peaks that leave a site.  [default: 128]")
]
MinRows = Annotated[
    int | None, Option(metavar="N", help="The fewest rows behind a peak.  [default: 5]")
]
Preset = Annotated[
    PresetChoice | None, Option(help="The published method's setting. It needs --clusters N.")
]

# A member of a federation across machines.

Home = Annotated[
    Path, Option(envvar="EFDPC_HOME", metavar="DIR", help="This member's keys and journal.")
]
FederationFile = Annotated[
    Path,
    Option("--federation", envvar="EFDPC_FEDERATION", metavar="FILE", help="The federation file."),
]
DEFAULT_FEDERATION = Path("federation.json")


def given(**settings: Any) -> dict[str, Any]:
    """Return flags as a job file would have them: choices as text, and unused flags left out."""
    return {
        name: value.value if isinstance(value, StrEnum) else value
        for name, value in settings.items()
        if value is not None
    }


def cluster_count(text: str) -> int | Literal["auto"]:
    """Read the value of `--clusters`."""
    if text == "auto":
        return "auto"
    try:
        return int(text)
    except ValueError:
        raise InputError(
            "invalid_cluster_count", t'--clusters must be a whole number or "auto", not "{text}".'
        ) from None


def transforms(flags: list[str] | None) -> dict[str, str] | None:
    """Read the values of `--transform`. A column's name may itself hold an equals sign."""
    functions: dict[str, str] = {}
    for flag in flags or ():
        column, _, function = flag.rpartition("=")
        if not column:
            raise InputError(
                "invalid_transform_flag",
                t'--transform takes COLUMN=FUNCTION, such as income=log, not "{flag}".',
            )
        if functions.setdefault(column, function) != function:
            raise InputError(
                "duplicate_transform", t'--transform gives "{column}" two functions. Choose one.'
            )
    return functions or None


def noise_settings(
    epsilon: float | None, delta: float | None, bounds: list[str] | None
) -> dict[str, Any]:
    """Read `--epsilon`, `--delta` and `--bounds`. A column's name may hold an equals sign."""
    ranges: dict[str, tuple[float, float]] = {}
    for flag in bounds or ():
        column, _, ends = flag.rpartition("=")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            column = ""
        if not column:
            raise InputError(
                "invalid_bounds_flag",
                t'--bounds takes COLUMN=LOW:HIGH, such as age=0:110, not "{flag}".',
            )
        if column in ranges and ranges[column] != (low, high):
            raise InputError(
                "duplicate_bounds", t'--bounds gives "{column}" two ranges. Choose one.'
            )
        ranges[column] = low, high
    if epsilon is None and delta is not None:
        raise InputError(
            "delta_without_epsilon", "--delta applies only to a noisy job: give --epsilon too."
        )
    return given(epsilon=epsilon, delta=delta, bounds=ranges or None)


def columns_from_flags(
    files: list[Path],
    *,
    id_column: str | None,
    ignore: list[str] | None,
    one_hot: list[str] | None,
    missing: MissingChoice,
    missing_value: list[str] | None = None,
    header_rows: int | None = None,
    category: list[str] | None = None,
    truth: str | None = None,
) -> Columns:
    """Find the features of the sites' tables: every column that no flag sets aside."""
    from efdpc_client.tables import discover_columns

    return discover_columns(
        files,
        ignore=ignore or (),
        apart={"truth": truth},
        id_column=id_column,
        categorical=one_hot or (),
        missing=missing.value,  # type: ignore[arg-type]
        **given(missing_value=missing_value, header_rows=header_rows, listed=category),
    )


def flags_of(command: Any) -> set[str]:
    """Return every flag that a command takes."""
    return {flag for parameter in command.params for flag in parameter.opts}
