"""`efdpc predict` and `recluster`, which work on a stored result and send nothing to anyone."""

import shutil
import sys
from pathlib import Path
from shlex import quote
from tempfile import TemporaryFile
from typing import Annotated

from typer import Argument, Context, Option

from efdpc.cli.options import (
    HeaderRows,
    IdColumn,
    Labels,
    MissingChoice,
    MissingValue,
    cluster_count,
    flags_of,
    given,
)
from efdpc.cli.text import printable, say
from efdpc_common.diagnostics import Diagnostic, Frontend
from efdpc_common.errors import InputError


def predict(
    context: Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="A model.json, or its folder.")],
    file: Annotated[Path, Argument(metavar="FILE", help="A table with the model's columns.")],
    id_column: IdColumn = None,
    missing: Annotated[
        MissingChoice | None,
        Option(help="At a missing cell: stop, drop or mean.  [default: as in the model's job]"),
    ] = None,
    missing_value: MissingValue = None,
    header_rows: HeaderRows = None,
) -> None:
    """Label new rows, or predict their target, as CSV on standard output."""
    from efdpc.stored_models import reading_otherwise
    from efdpc_client.clustering.labelling import label_table
    from efdpc_client.training.prediction import predict_table
    from efdpc_common.tasks.model_files import load_model
    from efdpc_common.tasks.training.trained import Trained

    loaded = load_model(model)
    reading = given(missing=missing, missing_value=missing_value, header_rows=header_rows)
    notes: list[Diagnostic] = []
    # Nothing is printed until every row is done, so that a bad cell leaves no half of a result.
    with TemporaryFile() as labels:
        if isinstance(loaded, Trained):
            trained = reading_otherwise(loaded, **reading)
            predict_table(file, trained, labels, id_column, notes=notes)
        else:
            clusters = reading_otherwise(loaded, **reading)
            label_table(file, clusters, labels, id_column, notes=notes)
        labels.seek(0)
        shutil.copyfileobj(labels, sys.stdout.buffer)
        sys.stdout.flush()
    frontend = Frontend(flags_of(context.command))
    for note in notes:
        print(printable(f"note: {frontend.render_note(note)}"), file=sys.stderr)


def recluster(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out folder of a finished job.")],
    clusters: Annotated[
        str | None,
        Option(metavar="N|auto", help="How many clusters to find.  [default: as before]"),
    ] = None,
    labels: Labels = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write the result here, and leave DIR as it is.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Cut without this column; the pool keeps it. Repeatable."),
    ] = None,
) -> None:
    """Cut the stored pool again, into other clusters. Nothing new is disclosed."""
    from efdpc.cli.summary import say_clusters, say_notes_and_files
    from efdpc.reclustering import recluster_result

    if clusters is None and not ignore:
        raise InputError(
            "nothing_to_recluster", "Say what to change: give --clusters, --ignore, or both."
        )
    out = out or folder
    wanted = None if clusters is None else cluster_count(clusters)
    result = recluster_result(folder, out, wanted, ignore=ignore or (), **given(labels=labels))
    say_clusters(result.clustering, out)
    for name, why in result.unlabelled.items():
        outdated = out / "labels-outdated" / name
        kept = f", and an old one is in {outdated.parent}" if outdated.exists() else ""
        first_line = why.splitlines()[0]
        say(f"note: {name} was not made again{kept}: {first_line}")
    if not result.clustering.figures.sites:
        say(
            f"The sites keep their labels until you send them this: efdpc publish {quote(str(out))}"
        )
    elif result.unlabelled:
        model = quote(str(out / "model.json"))
        say(f"To label a site's rows with the new model: efdpc predict {model} FILE")
    say_notes_and_files(result.clustering, out)
