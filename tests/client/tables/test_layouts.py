"""Spaces between cells, rows with names, rows of labels below the header, and stray quotes."""

from unittest.mock import patch

import pytest

from efdpc_client.tables import delimited, discover_columns
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns
from support.exports import ids_of, notes_on, pasted, save, save_text, values_of

JOB = Columns(features=("x", "y", "town"), categories={"town": ("New York", "Oslo")})
ROWS = [[60.5, 5, 1, 0], [9, 12, 0, 1], [71, 6, 0, 1]]
R_DEFAULT = """\
"id" "x" "y" "town"
"1" 700 60.5 5 "New York"
"2" 701 9 12 "Oslo"
"3" 702 71 6 "Oslo"
"""
PLAIN = 'id x y town\n700 60.5 5 "New York"\n701 9 12 Oslo\n702 71 6 Oslo\n'


def with_separator(text, separator):
    return text.replace(" ", separator).replace(f"New{separator}York", "New York")


LAYOUTS = {
    "R's default": R_DEFAULT,
    "R with tabs": with_separator(R_DEFAULT, "\t"),
    "R with tabs and no quotes": with_separator(R_DEFAULT, "\t").replace('"', ""),
    "R with commas": with_separator(R_DEFAULT, ","),
    "R with decimal commas": R_DEFAULT.replace(".", ","),
    "R below a title": "Ward 3, spring\n\n" + R_DEFAULT,
    "spaces": PLAIN,
    "trailing spaces": PLAIN.replace("\n", " \n"),
    "lined up": ' id     x   y  town\n700  60.5   5  "New York"\n701     9  12  Oslo\n'
    "702    71   6  Oslo\n",
    "pandas' index": ' id x y town\n0 700 60.5 5 "New York"\n1 701 9 12 Oslo\n2 702 71 6 Oslo\n',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_clean_result(tmp_path, layout):
    path = save_text(tmp_path / "a.txt", LAYOUTS[layout])
    assert discover_columns([path], id_column="id", categorical=["town"]) == JOB
    assert discover_columns([path]).features == ("id", "x", "y", "town")
    assert (values_of(path, JOB), ids_of(path, JOB)) == (ROWS, ["700", "701", "702"])


def test_two_spaces_are_an_empty_cell_if_the_row_needs_one(tmp_path):
    path = save_text(tmp_path / "a.txt", "x y z\n1  3\n4 5 \n 8 9\n1 2 3\n")
    expected = [[1, None, 3], [4, 5, None], [None, 8, 9], [1, 2, 3]]
    assert values_of(path, discover_columns([path], missing="drop")) == expected


def test_a_name_with_a_space_and_no_quotes_is_refused(tmp_path):
    path = save_text(tmp_path / "a.txt", PLAIN.replace('"', ""))
    with pytest.raises(InputError, match=r"line 2: 5 cell\(s\)"):
        values_of(path, JOB)


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("heart rate\n70\n80\n", {}, [[70], [80]]),
        ("net income\n1 234\n22 500\n", {}, [[1234], [22500]]),
        ("Report\n\nnet income\n1 234\n", {}, [[1234]]),
        ("home town\nLa Paz\nNew York\n", {"categorical": ["home town"]}, [[1, 0], [0, 1]]),
        ('"town"\nLa Paz\nNew York\n', {"categorical": ["town"]}, [[1, 0], [0, 1]]),
        ("at,x\n2024-01-02 10:00,5\n2024-01-02 11:00,6\n", {"ignore": ["at"]}, [[5], [6]]),
    ],
)
def test_spaces_inside_cells_separate_nothing(tmp_path, text, options, rows):
    path = save_text(tmp_path / "a.csv", text)
    assert values_of(path, discover_columns([path], **options)) == rows


def test_names_settle_whether_a_space_separates_thousands_and_else_a_note_is_given(tmp_path):
    path = save_text(tmp_path / "a.txt", "age height\n34 175\n51 168\n")
    assert values_of(path, Columns(features=("age", "height"))) == [[34, 175], [51, 168]]
    (note,) = notes_on(path, discover_columns([path]))
    assert "read as one column" in str(note)


def test_row_names_can_be_the_id_and_get_a_note_unless_r_made_them_up(tmp_path):
    path = save_text(tmp_path / "a.tsv", "x\ty\nTP53\t1\t2\nMYC\t3\t4\n")
    assert discover_columns([path], id_column="Unnamed: 0").features == ("x", "y")
    (note,) = notes_on(path, discover_columns([path]))
    assert "one cell short" in str(note)
    assert not notes_on(save_text(path, R_DEFAULT), JOB)


@pytest.mark.parametrize(
    "text",
    ["x,y\n1,2,5\n2,3,5\n", "x\ty\n1\t2\t3\n1\t4\t5\n", "x\ty\n1\t2\t\n3\t4\tlate\n5\t6\t\n"],
    ids=["decimal commas", "repeated names", "a remark"],
)
def test_an_extra_cell_that_may_be_no_row_name_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"3 cell\(s\), where the header on line 1 has 2"):
        values_of(save_text(tmp_path / "a.csv", text), Columns(features=("x", "y")))


SURVEY = {
    "id": ["Respondent", '{"ImportId":"_recordId"}', "700", "701", "702"],
    "x": ["What do you\nweigh?", '{"ImportId":"QID1"}', 60.5, 9, 71],
    "y": ["(1-12)", '{"ImportId":"QID2"}', 5, 12, 6],
    "town": ["Where, roughly?", '{"ImportId":"QID3"}', "New York", "Oslo", "Oslo"],
}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_label_rows_are_refused_with_the_flag_that_skips_them(tmp_path, suffix):
    path = save(tmp_path / f"a{suffix}", **SURVEY)
    options = {"id_column": "id", "categorical": ["town"]}
    with pytest.raises(InputError, match=' 2, column "x"') as caught:
        values_of(path, discover_columns([path], **options))
    assert pasted(caught.value, "--header-rows") == ["--header-rows", "3"]
    with pytest.raises(InputError, match="--header-rows 3"):
        values_of(path, JOB.but(header_rows=2))

    columns = discover_columns([path], header_rows=3, **options)
    assert columns == JOB.but(header_rows=3)
    assert (values_of(path, columns), ids_of(path, columns)) == (ROWS, ["700", "701", "702"])
    assert "The 2 " in str(notes_on(path, columns)[0])


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_longer_header_costs_a_clean_table_no_row(tmp_path, suffix):
    path = save(tmp_path / f"a{suffix}", x=["n.d.", "", "1", "2", "3"], y=["n.d.", "", *"456"])
    columns = Columns(features=("x", "y"), missing="mean", missing_value=("n.d.",))
    assert values_of(path, columns.but(header_rows=3)) == values_of(path, columns)


def test_label_rows_cannot_be_told_from_rows_of_words(tmp_path):
    path = save_text(tmp_path / "a.csv", "a,b\nWhy?,How?\nyes,no\nno,no\n")
    with pytest.raises(InputError, match="cannot be told from its header"):
        discover_columns([path], categorical=["a", "b"], header_rows=2)


@pytest.mark.parametrize("column", ["x", "town"])
def test_a_stray_quote_is_refused_only_in_a_column_that_is_read(tmp_path, column):
    cells = {"x": "61.7", "y": "5", "town": "Oslo"}
    cells[column] = f'"{cells[column][0]}"{cells[column][1:]}'
    path = save_text(tmp_path / "a.csv", "x,y,town\n1.5,2,Oslo\n" + ",".join(cells.values()) + "\n")
    with pytest.raises(InputError, match=f'line 3, column "{column}": a quoted cell goes on'):
        values_of(path, JOB)
    assert values_of(path, Columns(features=("y",))) == [[2], [5]]


def test_tidy_quotes_and_inch_marks_are_read_by_pyarrow(tmp_path):
    path = save_text(tmp_path / "a.csv", 'x,note\n1.5,"a ""b"", c"\n2,5\'10"\n3,""\n')
    with patch.object(delimited.Delimited, "_parse_slowly", side_effect=AssertionError):
        assert values_of(path, Columns(features=("x",))) == [[1.5], [2], [3]]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n60.5,5.1,0\n71.2,4.9,1\n",
        "x;y\n60;5;0\n71;4;1\n",
        "x,y\nP1,60.5,5\nP2,71.2,4\n",
        "x\ty\n60.5\t5\t0\n71.2\t4\t1\n",
        "x y\n71 5.5 0\n60 4.5 1\n",
        "id\tx\n1\t60.5\t5\n2\t71.2\t4\n",
        '"id","x"\n"P1",60.5,5\n"P2",71.2,4\n',
    ],
)
def test_a_header_that_may_lack_its_last_name_shifts_no_column(tmp_path, text):
    with pytest.raises(InputError, match="header seems to lack a name"):
        discover_columns([save_text(tmp_path / "a.csv", text)])


def test_rows_with_names_are_read_in_rs_quotes_or_below_an_empty_name(tmp_path):
    for text in ('"x","y"\n"Fiat",1,2\n"Saab",3,4\n', '"",x,y\nFiat,1,2\nSaab,3,4\n'):
        path = save_text(tmp_path / "a.csv", text)
        assert values_of(path, discover_columns([path])) == [[1, 2], [3, 4]]
