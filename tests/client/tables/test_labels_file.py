import csv
import io

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_client.tables import LabelsWriter


def written(ids, id_column="id"):
    file = io.BytesIO()
    writer = LabelsWriter(file, id_column, ["prediction"])
    writer.write(pa.array(ids, pa.string()), prediction=np.array(ids, object))
    return list(csv.reader(io.StringIO(file.getvalue().decode(), newline="")))


def test_rows_are_counted_across_batches_and_gaps_are_empty():
    file = io.BytesIO()
    writer = LabelsWriter(file, None)
    assert file.getvalue() == b"row,cluster,membership,far\n"
    for _ in range(2):
        writer.write(
            None,
            cluster=np.ma.array([3, 0], mask=[False, True]),
            membership=np.array([[0.25, 9], [np.nan, 9]])[:, 0],
            far=np.array([True, False]),
        )
    assert file.getvalue().split()[1:] == [b"0,3,0.25,1", b"1,,,0", b"2,3,0.25,1", b"3,,,0"]


def test_ordinary_ids_come_back_as_typed():
    ids = ["007", "-12", "+4.5", "-1e5", "Zoë", "Émile", "a-b=c", 'say "hi", twice', "x\ny", ""]
    assert written(ids)[1:] == [[text, text] for text in ids]


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "＝1", "-1\n+A1"]
)
def test_a_formula_is_written_as_text_in_every_cell(text):
    assert written([text], text) == [["'" + text, "prediction"], ["'" + text] * 2]


def test_an_id_column_named_like_a_result_does_not_collide():
    assert written([], "Prediction") == [["Prediction_id", "prediction"]]


@given(st.lists(st.text() | st.text('=-+@1 \t\r\n",;')))
def test_any_id_comes_back_with_at_most_a_leading_apostrophe(ids):
    for text, (cell, _) in zip(ids, written(ids)[1:], strict=True):
        assert cell in (text, "'" + text)
        assert not cell.lstrip().startswith(("=", "@"))


@pytest.mark.parametrize("other", [0.5, np.nan, -0.0, 1.5, 0.00005, np.inf])
def test_rounded_memberships_are_written_as_any_other_number_would_be(other):
    values = np.append(np.linspace(0, 1, 10_001).round(4), other)
    written, expected = io.BytesIO(), io.BytesIO()
    LabelsWriter(written, None, ["membership"]).write(None, membership=values)
    table = pa.table([np.arange(len(values)), pa.array(values, from_pandas=True)], ["a", "b"])
    pyarrow.csv.write_csv(table, expected)
    assert written.getvalue().splitlines()[1:] == expected.getvalue().splitlines()[1:]


def test_an_id_that_needs_quotes_gives_none_to_a_membership():
    written = io.BytesIO()
    writer = LabelsWriter(written, "id", ["membership"])
    writer.write(pa.array(["a,b", "c"]), membership=np.array([0.9312, np.nan]))
    assert written.getvalue().splitlines()[1:] == [b'"a,b",0.9312', b'"c",']
