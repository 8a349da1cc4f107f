"""An error names its real cause, and offers only what would help the command that is running."""

import numpy as np
import pandas as pd
import pytest

from efdpc_client.tables import discover_columns, empty_features
from support.commands import efdpc_here
from support.exports import notes_on
from support.tables import blobs


def sites_with(folder, *changes):
    files = [folder / f"{number}.csv" for number in range(len(changes))]
    for seed, (file, change) in enumerate(zip(files, changes, strict=True)):
        rows, kinds = blobs(60, seed)
        pd.DataFrame(rows, columns=["x", "y"]).assign(kind=kinds, **change).to_csv(
            file, index=False
        )
    return files


@pytest.mark.parametrize("command", [["run"], ["fedavg", "--target", "kind"]])
@pytest.mark.parametrize(
    ("first", "missing", "says"),
    [
        *((np.nan, way, 'No site has any value in "e"') for way in ("stop", "drop", "mean")),
        *((1.5, way, '1.csv has no values in "e"') for way in ("stop", "drop")),
    ],
)
def test_an_empty_column_is_named(tmp_path, command, first, missing, says):
    files = sites_with(tmp_path, {"e": first}, {"e": np.nan})
    said = efdpc_here(*command, *files, "--missing", missing, "--out", tmp_path / "out", expect=2)
    assert says in said and "--ignore e" in said and "--missing drop" not in said


def test_an_empty_target_is_named(tmp_path):
    files = sites_with(tmp_path, {"e": np.nan}, {"e": np.nan})
    said = efdpc_here("fedavg", *files, "--target", "e", "--out", tmp_path / "out", expect=2)
    assert 'no values in the target "e"' in said and "--ignore" not in said


def test_a_column_is_empty_only_if_it_is_so_to_the_last_row(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x,late,never\n" + "1,,NA\n2,,\n" * 500 + "3,4,\n")
    columns = discover_columns([path], missing="mean")
    assert empty_features(path, columns) == ["never"]
    assert '"never" (the whole column), 1,000 in "late".' in str(notes_on(path, columns)[0])


def test_profile_never_offers_to_ignore_a_column_of_the_model(tmp_path):
    good, bad, lacking = sites_with(tmp_path, {}, {"x": [*range(59), "<5"]}, {})
    pd.read_csv(lacking).drop(columns="x").to_csv(lacking, index=False)
    efdpc_here("run", good, "--ignore", "kind", "--out", model := tmp_path / "model")
    for other, says in ((bad, '"<5" is not a number'), (lacking, "which the model needs")):
        said = efdpc_here("profile", model, good, other, "--out", tmp_path / "out", expect=2)
        assert says in said and "--ignore" not in said
