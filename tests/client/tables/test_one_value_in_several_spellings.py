"""Sites export from different tools, which write the same code or boolean differently."""

import datetime
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_client.tables import discover_columns, discover_values
from efdpc_client.tables.spellings import loose_form, standard_form
from efdpc_common.diagnostics import LOG
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns
from support.exports import notes_on, pasted, rewrite_parts, save, save_text, values_of


def listing(*values):
    return Columns(features=("code",), categories={"code": values})


def sites(folder, *codes):
    return [save(folder / f"{n}.csv", x=[0.5] * len(c), code=c) for n, c in enumerate(codes)]


def categories(paths, **options):
    return discover_columns(paths, categorical=["code"], **options).categories["code"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("a.csv", ["1.0", "0.0", "20.0"]),
        ("a.csv", ["1.00", ".00", "20.00"]),
        ("a.csv", ["1.000", "-0.000", "20.000"]),
        ("a.csv", ["1,0", "0,0", "20,0"]),
        ("a.csv", ["1.000000e+00", "0.000000e+00", "2e+01"]),
        ("a.xlsx", [1, 0, 20]),
        ("a.xlsx", ["1.0", "0.0", "20.0"]),
        ("a.parquet", [1.0, 0.0, 20.0]),
        ("a.parquet", [Decimal("1.0000000000"), Decimal("0E-10"), Decimal("20.0000000000")]),
        ("a.npy", np.float32([1, 0, 20])),
    ],
)
def test_a_code_is_one_category_however_a_program_writes_it(tmp_path, name, cells):
    (clean,) = sites(tmp_path, ["0", "1"])
    other = save(tmp_path / name, x=[0.5] * 3, code=cells)
    for paths in [clean, other], [other, clean]:
        assert categories(paths) == ("0", "1", "20")
    assert values_of(other, listing("0", "1", "20")) == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    assert not notes_on(other, listing("0", "1", "20"))


BOOLEANS = [
    ("a.csv", ["TRUE", "FALSE"]),
    ("a.csv", ["True", "False"]),
    ("a.csv", [" tRue", "false "]),
    ("a.csv", ["1.0", "0.0"]),
    ("a.xlsx", [True, False]),
    ("a.xlsx", ["TRUE", "FALSE"]),
    ("a.parquet", [True, False]),
    ("a.parquet", ["true", "false"]),
    ("a.npy", [True, False]),
]


@pytest.mark.parametrize(("name", "cells"), BOOLEANS)
def test_booleans_mean_the_same_in_every_format(tmp_path, name, cells):
    path = save(tmp_path / name, x=[0.5, 1.5], code=cells)
    assert values_of(path, Columns(features=("code",))) == [[1], [0]]
    for listed in ("0", "1"), ("FALSE", "TRUE"), ("false", "true"):
        assert values_of(path, listing(*listed)) == [[0, 1], [1, 0]]
    assert len(categories([path, *sites(tmp_path, ["TRUE", "FALSE"], ["0", "1"])])) == 2


def test_true_among_measurements_is_a_mistake(tmp_path):
    path = save_text(tmp_path / "a.csv", "x\n5.4\nTRUE\n6.1\n")
    with pytest.raises(InputError, match='line 3, column "x": "TRUE" is not a number'):
        values_of(path, Columns(features=("x",)))


def test_a_workbook_that_stores_whole_numbers_with_a_point_reads_like_any_other(tmp_path):
    path = save(tmp_path / "a.xlsx", x=[0.5, 1.5], code=[3, 4])
    rewrite_parts(path, {"<v>3</v>": "<v>3.0</v>", "<v>4</v>": "<v>4E0</v>"})
    assert categories([path]) == ("3", "4")


def test_a_day_is_one_category_in_every_format(tmp_path):
    day = datetime.datetime(2024, 1, 2)
    typed = [save(tmp_path / name, x=[0.5], code=[day]) for name in ("a.xlsx", "a.parquet")]
    assert categories([*typed, *sites(tmp_path, ["2024-01-02"])]) == ("2024-01-02",)


@pytest.mark.parametrize(
    "codes",
    [
        [["007", "010"], ["7"]],
        [["1.1", "1.10"], ["1.2"]],
        [["1.0", "2.0"], ["2.0"]],
        [["250", "250.0", "250.01"], ["250"]],
        [["1E5"], ["100000"]],
        [["1", "1,000"], ["1"]],
    ],
    ids=["padded", "sections", "versions", "diagnoses", "wells", "thousands"],
)
def test_typed_codes_stay_as_typed(tmp_path, codes):
    assert categories(sites(tmp_path, *codes)) == tuple(sorted({*codes[0], *codes[1]}))


def test_a_point_between_semicolons_may_separate_thousands(tmp_path):
    german = save_text(tmp_path / "de.csv", "x;code\n0,5;1.000\n0,5;500\n")
    assert categories([german, *sites(tmp_path, ["1"])]) == ("1", "1.000", "500")


def test_two_spellings_in_one_file_are_merged_with_a_note_that_can_be_undone(tmp_path):
    paths = sites(tmp_path, ["1", "1.0", "2"])
    assert categories(paths) == ("1", "2")
    (note,) = notes_on(paths[0], listing("1", "2"))
    assert '"1" and "1.0" in "code"' in str(note) and "1.0" not in LOG.render_note(note)
    assert categories(paths, listed=pasted(note, "--category")[1::2]) == ("1", "1.0", "2")


def test_a_model_that_lists_floats_still_reads_every_spelling(tmp_path):
    (path,) = sites(tmp_path, ["1", "1.0", "12345678901"])
    stored = listing("1.0", "1.2345678901e+10")
    assert values_of(path, stored) == [[1, 0], [1, 0], [0, 1]]
    assert values_of(path, listing("1", "1.0", "12345678901")) == np.eye(3).tolist()


def test_a_code_that_may_have_lost_its_zeros_is_refused_with_that_doubt(tmp_path):
    with pytest.raises(InputError, match='It may mean "007"') as caught:
        values_of(*sites(tmp_path, ["7"]), listing("007", "010"))
    assert "may mean" not in caught.value.loggable


def test_values_that_differ_in_case_can_be_listed(tmp_path):
    paths = sites(tmp_path, ["MS", "ms", "other"])
    with pytest.raises(InputError, match="differ only in case") as caught:
        categories(paths)
    listed = pasted(caught.value, "--category")[1::2]
    assert categories(paths, listed=listed) == ("MS", "ms", "other")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("NA", "takes COLUMN=VALUE"),
        ("cdoe=a", 'no file has a column "cdoe"'),
        ("code=b", "no file has that value"),
        ("x=0.5", "Add --one-hot x"),
    ],
)
def test_a_mistake_in_a_listed_value_is_named(tmp_path, entry, message):
    with pytest.raises(InputError, match=message):
        categories(sites(tmp_path, ["a"]), listed=[entry])


@pytest.mark.parametrize(
    ("codes", "classes"),
    [
        ([["10", "2"], ["2.0", "1.0"]], [["1"], ["2"], ["10"]]),
        ([["TRUE", "FALSE"], ["True"]], [["FALSE"], ["TRUE"]]),
        ([["TRUE", "FALSE"], ["1", "0"]], [["0"], ["1"]]),
        ([["01", "02"], ["1", "2"]], [["01", "1"], ["02", "2"]]),
        ([["1.1", "1.10"], ["1.2"]], [["1.1"], ["1.10"], ["1.2"]]),
    ],
)
def test_numbered_classes_go_by_value_unless_a_file_tells_them_apart(tmp_path, codes, classes):
    paths = sites(tmp_path, *codes)
    assert discover_values(paths, "code", discover_columns(paths)).classes() == classes


@given(st.integers(-(10**15), 10**15), st.sampled_from(["{}.0", "{}.00", "{},0", "{:.18e}"]))
def test_every_spelling_of_a_whole_number_has_its_digits_as_its_form(value, style):
    assert standard_form(style.format(value)) == str(value)


@given(st.text("0129.,-+e", max_size=8))
def test_a_standard_form_is_final_and_keeps_the_value(text):
    form = standard_form(text)
    assert standard_form(form) == form
    assert loose_form(form) == loose_form(text)
    if form != text:
        assert Decimal(form) == Decimal(text.replace(",", "."))
