import gzip
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_client.tables import SUFFIXES, discover_columns, read_table
from efdpc_client.tables.delimited import CHUNK
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns

XY = Columns(features=("x", "y"))
WARDS = Columns(features=("ward", "x"), categories={"ward": ("north", "NA", "Süd")})


@pytest.fixture
def read(tmp_path):
    def read(text, columns=XY, **options):
        (tmp_path / "site.csv").write_text(text, encoding="utf-8")
        return [batch.values for batch in read_table(tmp_path / "site.csv", columns, **options)]

    return read


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("<5", "is not a number"),
        ("1_000", "is not a number"),
        ("0x1F", "is not a number"),
        ("#DIV/0!", "is not a number"),
        ("-inf", "is not finite"),
        ("2e+101", "is past the limit"),
    ],
)
@pytest.mark.parametrize("missing", ["stop", "drop"])
def test_a_bad_cell_is_named_but_never_logged(read, cell, problem, missing):
    with pytest.raises(InputError) as caught:
        read(f'Title\n\nx,y,note\n1,2.5,"two\nlines"\n\n3,{cell},\n', XY.but(missing=missing))
    assert f'site.csv, line 7, column "y": "{cell}" {problem}' in str(caught.value)
    assert "--ignore y" in str(caught.value)
    assert 'line 7, column "y"' in caught.value.loggable
    assert cell not in caught.value.loggable.partition("site.csv")[2]


def test_the_line_of_a_bad_cell_is_true_after_many_clean_chunks(read):
    with pytest.raises(InputError, match='line 600002, column "x": "inf"'):
        read("x,y\n" + "1.25,2.125\n\n\n" * 200_000 + "inf,1\n")


def test_missing_cells_are_counted_to_the_end_of_the_file(read):
    with pytest.raises(InputError) as caught:
        read("x,y\n1,\nNaN,2.5\n" + "1.25,2.125\n" * 200_000 + "n/a,NA\n")
    for part in ('line 2, column "y"', 'line 3, column "x"', "4 cells", "--missing drop", "mean"):
        assert part in str(caught.value)


def test_missing_cells_are_nan_when_the_job_allows_them(read):
    (values,) = read("id,x,y\na,1,\nb,,\n,,\nc,nan,2\n", XY.but(missing="mean"))
    np.testing.assert_array_equal(values, [[1, np.nan], [np.nan, np.nan], [np.nan, 2]])


def test_a_missing_cell_alone_in_its_row_is_not_a_blank_row(read):
    (values,) = read('x\n1\n""\n\n2\n', Columns(features=("x",), missing="drop"))
    np.testing.assert_array_equal(values, [[1], [np.nan], [2]])


def test_categories_become_columns_in_the_order_of_the_job(read):
    (values,) = read("x,ward\n5, Süd \n6,NA\n7,\n", WARDS.but(missing="drop"))
    np.testing.assert_array_equal(values, [[0, 0, 1, 5], [0, 1, 0, 6], [np.nan] * 3 + [7]])
    with pytest.raises(InputError, match='line 3, column "ward": the cell is missing'):
        read("x,ward\n5,north\n7,\n", WARDS)


def test_an_unlisted_category_is_refused(read):
    with pytest.raises(InputError, match='line 4, column "ward": "west" is not among') as caught:
        read("x,ward\n5,north\n5,north\n6,west\n", WARDS.but(missing="drop"))
    assert "west" not in caught.value.loggable


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3\n4,5\n", "line 3: 1 cell"),
        ("x,y\n1,2\n3,4,5\n4,5\n", "line 3: 3 cell"),
        ('x,y,note\n1,2,"5 inch\n3,4,fine\n', "line 2: a quoted cell does not end"),
        ('x,y,note\n1,2,"5 inch\n3,4,"fine"\n', "line 2: a quoted cell does not end"),
        ("x,y\nkg,cm\n1,2\n3,4\n", "line 2.*\n.*units or notes"),
        ("x,y\n1,2\n3,male\n", "--one-hot y"),
        ("x,y\n1,2\nx,y\n3,4\n", 'line 3, column "x"'),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "line 4: this is the total"),
        ("x,yy\n1,2\n", 'no column "y".\nDid you mean "yy"'),
        ("x,y,y\n1,2,3\n", 'more than one column "y": columns 2 and 3'),
        ("1.5,2\n3,4\n", "has no header"),
        ("\n\n", "is empty"),
    ],
)
def test_a_misshapen_table_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_word_total_alone_does_not_make_a_totals_row(read):
    assert len(read("surgery,x,y\npartial,1,2\npartial,3,4\ntotal,2,3\n")[0]) == 3


def test_a_header_alone_gives_no_batches(read):
    assert read("Title\nx;y\n") == []


def test_progress_rises_to_one(read):
    seen = []
    line = "1.25,2.125\n"
    read("x,y\n" + line * (3 * CHUNK // len(line)), progress=seen.append)
    assert seen == sorted(seen)
    assert 0 < seen[0] < 0.5
    assert seen[-1] == 1


def test_a_cut_off_gzip_is_refused(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"1,2\n" * 500_000)[:-20])
    with pytest.raises(InputError, match=r"a\.csv\.gz cannot be read"):
        list(read_table(tmp_path / "a.csv.gz", XY))


SCRAPS = [b"x", b"y", b"1", b".5", b",", b";", b'"', b"\n", b"\r", b" ", b"\xff\xfe", b"\0", b"NA"]


@given(st.lists(st.sampled_from(SCRAPS)).map(b"".join) | st.binary(), st.sampled_from(SUFFIXES))
def test_arbitrary_bytes_give_finite_rows_or_an_input_error(data, suffix):
    with tempfile.TemporaryDirectory() as folder:
        for path in (Path(folder, "a" + suffix), Path(folder, "a.csv")):
            path.write_bytes(data)
            with suppress(InputError):
                batches = read_table(path, discover_columns([path]))
                assert all(np.isfinite(batch.values).all() for batch in batches)
