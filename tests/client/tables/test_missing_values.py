"""Markers of a missing cell, and what is said about gaps and about numbers that may be markers."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_client.tables import delimited, discover_columns
from efdpc_client.tables.far_values import FarValues
from efdpc_client.tables.fast_csv import FastParser
from efdpc_common.diagnostics import LOG
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns
from support.exports import notes_on, pasted, save, save_text, values_of

XY = Columns(features=("x", "y"), missing="mean")
REGIONS = Columns(features=("region",), categories={"region": ("AF", "EU")}, missing="mean")
LEVELS = np.random.default_rng(0).uniform(4, 9, 40).round(1).tolist()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".npy"])
@pytest.mark.parametrize("marker", [".", ".a", "\\N", "#NULL!", "?", "-", "not known"])
def test_a_refused_marker_comes_with_the_flag_that_reads_it(tmp_path, suffix, marker):
    path = save(tmp_path / f"a{suffix}", x=[1, 2, 3, 4], y=["5.5", marker, "7", "8"])
    with pytest.raises(InputError, match="is not a number") as caught:
        values_of(path, XY)
    flag, entry = pasted(caught.value, "--missing-value")
    assert f"{flag} " not in caught.value.loggable and "`missing_value`" in caught.value.loggable
    marked = XY.but(missing_value=(entry,))
    assert values_of(path, marked) == [[1, 5.5], [2, None], [3, 7], [4, 8]]


def test_all_well_known_markers_are_offered_at_once_even_if_most_cells_hold_one(tmp_path):
    path = save_text(tmp_path / "a.csv", "x,y\n1,.\n2,.\n3,.b\n4,.\n.a,5\n")
    with pytest.raises(InputError) as caught:
        values_of(path, XY)
    assert pasted(caught.value, "--missing-value")[1::2] == [".", ".a", ".b"]


def test_a_bound_is_not_offered_as_a_marker(tmp_path):
    with pytest.raises(InputError) as caught:
        values_of(save_text(tmp_path / "a.csv", "x,y\n1,2\n3,<5\n4,6\n"), XY)
    assert "--missing-value" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "cell", "marker"),
    [
        ("a.csv", "-99.00", "-99"),
        ("a.csv", "-99", "-99.0"),
        ("a.csv", "Inf", "inf"),
        ("a.csv", "-9.9", "-9,9"),
        ("a.xlsx", -99, "-99"),
        ("a.parquet", np.float32(-99.9), "-99.9"),
        ("a.npy", -99.0, "-99"),
    ],
)
def test_a_number_is_marked_by_its_value_and_only_in_its_column(tmp_path, name, cell, marker):
    other = type(cell)(2)
    path = save(tmp_path / name, x=[-99, 1], Y=[cell, other])
    assert values_of(path, XY.but(missing_value=(f"y={marker}",))) == [[-99, None], [1, 2]]


def test_a_word_that_marks_one_column_is_still_refused_in_another(tmp_path):
    path = save_text(tmp_path / "a.csv", "x,y\n1.5,.\n.,2\n3,4\n")
    with pytest.raises(InputError, match='line 3, column "x"'):
        values_of(path, XY.but(missing_value=("y=.",)))


def test_markers_and_booleans_are_read_by_pyarrow(tmp_path):
    path = save_text(tmp_path / "a.csv", "x,y,z\n1.5,.,TRUE\n?,2,FALSE\n3,4,NA\n")
    columns = XY.but(features=("x", "y", "z"), missing_value=("y=.", "x=?"))
    with patch.object(delimited.Delimited, "_parse_slowly", side_effect=AssertionError):
        assert values_of(path, columns) == [[1.5, None, 1], [None, 2, 0], [3, 4, None]]


def test_a_marker_is_no_category_unless_it_is_listed(tmp_path):
    path = save(tmp_path / "a.csv", x=[1] * 4, region=["EU", "-99.0", "\\N", "NA"])
    options = {"categorical": ["region"], "missing": "drop", "missing_value": ["-99", "\\N"]}
    assert discover_columns([path], **options).categories == {"region": ("EU",)}
    listed = REGIONS.but(categories={"region": ("EU", "-99", "NA")}, missing_value=("-99", "\\N"))
    assert values_of(path, listed) == [[1, 0, 0], [0, 1, 0], [None] * 3, [0, 0, 1]]


@pytest.mark.parametrize("missing", ["mean", "stop"])
def test_a_region_called_na_is_reported_with_the_flag_that_keeps_it(tmp_path, missing):
    path = save(tmp_path / "a.csv", x=[1] * 4, region=["EU", "NA", "AF", "NA"])
    try:
        (said,) = [note for note in notes_on(path, REGIONS.but(missing=missing)) if note.remedies]
    except InputError as error:
        said = error.diagnostic
    assert '"NA" in' in str(said) and "taken for missing" in str(said)
    assert "NA" not in LOG.render_note(said).replace(str(path), "")
    kept = discover_columns([path], categorical=["region"], listed=pasted(said, "--category")[1:])
    assert [row[1:] for row in values_of(path, kept)][:2] == [[0, 1, 0], [0, 0, 1]]


def test_missing_cells_are_counted_by_column(tmp_path):
    path = save_text(tmp_path / "a.csv", "x,y,region\n1,,EU\n2,-9,\nNA,,AF\n4,5,EU\n")
    columns = REGIONS.but(features=("x", "region", "y"), missing_value=("-9",))
    counts = '3 in "y", 1 in "x", 1 in "region"'
    assert [LOG.render_note(note) for note in notes_on(path, columns)] == [
        f"Missing cells by column: {counts}."
    ]
    with pytest.raises(InputError, match=f"5 cells are missing in all: {counts}"):
        values_of(path, columns.but(missing="stop"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["z=-99"], '--missing-value z: no file has a column "z"'),
        (["y="], "must be TEXT or COLUMN=TEXT"),
        ([f"y={n}" for n in range(33)], '33 for "y" are over the limit of 32'),
    ],
)
def test_a_mistake_in_a_marker_is_named(tmp_path, entries, message):
    with pytest.raises(InputError, match=message):
        discover_columns([save(tmp_path / "a.csv", x=[1], y=[2])], missing_value=entries)


def test_a_marker_takes_its_features_own_name(tmp_path):
    path = save_text(tmp_path / "a.csv", "Heart Rate,a=b,z\n1,2,3\n")
    entries = ["heart_rate=0", "a=b=9", "z=1", "."]
    found = discover_columns([path], ignore=["z"], missing_value=entries)
    assert found.missing_value == ("Heart Rate=0", "a=b=9", ".")


@pytest.mark.parametrize(
    ("ordinary", "odd", "far"),
    [
        (LEVELS, [-99, -99], ["-99"]),
        (LEVELS, [-1234.5] * 2 + [998, 998, 999, 999, 10**6], ["-1234.5", "998", "999"]),
        ([1, 2, 3, 4, 5] * 8, [9, 9], ["9"]),
        ([0] * 30 + [1] * 5, [99, 99], ["99"]),
        (list(range(0, 200_000, 5000)), [-9, -9], ["-9"]),
        (LEVELS, [-99], []),
        (LEVELS, [12, 12], []),
        (list(range(60, 98)), [99, 99], []),
        ([0] * 30, [1, 1], []),
        ([0] * 30 + [1, 2, 3, 4, 5], [255, 255], []),
    ],
)
def test_a_repeated_far_number_gets_a_note_whose_flag_marks_it(tmp_path, ordinary, odd, far):
    cells = [*odd, *ordinary]
    path = save(tmp_path / "a.csv", x=[n % 3 for n in range(len(cells))], y=cells)
    notes = notes_on(path, XY)
    assert len(notes) == bool(far)
    for note in notes:
        assert pasted(note, "--missing-value")[1::2] == [f"y={value}" for value in far]
        assert '"y"' in LOG.render_note(note) and not any(
            char.isdigit() for char in LOG.render_note(note)
        )


@given(st.lists(st.integers(0, 59_999), min_size=2, max_size=5, unique=True), st.integers(1, 9))
def test_a_far_number_is_found_wherever_it_lies_in_a_long_sorted_table(places, blocks):
    numbers = np.column_stack([np.linspace(4, 9, 60_000)] * 2)
    numbers[places, 1] = -77
    watcher = FarValues(2)
    for block in np.array_split(numbers, blocks):
        watcher.add(block)
    assert watcher.found() == {1: [-77]}


CELLS = ["1", "0", "2.5", "-9", "-9.0", ".", "?", "NA", "", " 1", "TRUE", "false", "a", '"1"']
CELLS += ['"6"1.7', '"a"b', '"1" ', '5"', '"a""b"', '""', '"a,b"', '"', '"a"b"c']


@given(
    rows=st.lists(st.lists(st.sampled_from(CELLS), min_size=4, max_size=4), min_size=1, max_size=2),
    features=st.sampled_from([("x",), ("y",), ("x", "y"), ("z",)]),
    separator=st.sampled_from(",\t"),
)
def test_pyarrow_and_the_csv_module_give_one_answer(rows, features, separator):
    lines = [["x", "y", "z", "note"], *[["0.5", "TRUE", "a", "n"]] * 9, *rows]
    categories = {"z": ("a", "ab", "1", 'a"b', '5"', "a,b")} if "z" in features else {}
    columns = XY.but(features=features, categories=categories, missing_value=("x=.", "?", "-9"))

    def answer(path):
        try:
            return values_of(path, columns)
        except InputError as error:
            return str(error)

    with tempfile.TemporaryDirectory() as folder:
        text = "".join(separator.join(line) + "\n" for line in lines)
        path = save_text(Path(folder, "a.csv"), text)
        fast = answer(path)
        with patch.object(FastParser, "parse", return_value=None):
            assert answer(path) == fast
