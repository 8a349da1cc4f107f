import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from efdpc_client.tables import discover_columns, read_table
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns


def read(path, id_column=None, **options):
    columns = discover_columns([path], id_column=id_column, **options)
    batches = list(read_table(path, columns, id_column=id_column))
    assert all(b.values.flags.c_contiguous and b.values.dtype == np.float64 for b in batches)
    ids = [i for b in batches for i in b.ids.to_pylist()] if id_column else None
    return columns.names, np.concatenate([b.values for b in batches]).tolist(), ids


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
        sheet["A5"].number_format = "000"
    book.save(path)
    return path


def test_a_sheet_is_found_beside_notes_and_below_a_title(tmp_path):
    rows = [["Ward 3"], [], ["id", "x", "y"], ["010", 1.5, " 2 "], [7, 1e-9, True], [], ["c", 3, 4]]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read me"], ["x is a dose"]], Data=rows)
    assert read(path, "id") == (("x", "y"), [[1.5, 2], [1e-9, 1], [3, 4]], ["010", "007", "c"])


def test_two_plausible_sheets_are_refused_unless_one_is_hidden(tmp_path):
    sheets = {"Old": [["x"], [1]], "New": [["x"], [2]]}
    with pytest.raises(InputError, match=r'several sheets.*"Old", "New"'):
        read(workbook(tmp_path / "a.xlsx", **sheets))
    assert read(workbook(tmp_path / "a.xlsx", hidden=["Old"], **sheets))[1] == [[2]]


@pytest.mark.parametrize("cell", ["1,234", datetime.date(2024, 1, 2), "#REF!"])
def test_a_bad_cell_in_a_sheet_is_named_by_its_row(tmp_path, cell):
    path = workbook(tmp_path / "a.xlsx", Data=[["Title"], ["x", "y"], [1, 2], [], [3, cell]])
    with pytest.raises(InputError, match=r'row 5, column "y": .* is not a number'):
        read(path)


def test_parquet_columns_of_every_numeric_kind_are_read(tmp_path):
    columns = {
        "id": ["007", None],
        "int": [1, 2**60 + 1],
        "single": pa.array([0.5, 1.5], pa.float32()),
        "decimal": [Decimal("1.10"), Decimal("2.25")],
        "flag": [True, False],
        "text": ["3", " 4.5"],
        "ward": pa.array(["b", "a"]).dictionary_encode(),
        "__index_level_0__": [8, 9],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", "id", categorical=["ward"]) == (
        ("int", "single", "decimal", "flag", "text", "ward=a", "ward=b"),
        [[1, 0.5, 1.1, 1, 3, 0, 1], [2.0**60, 1.5, 2.25, 0, 4.5, 1, 0]],
        ["007", ""],
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0] * 300_000 + [None], 'row 300001, column "x": the cell is missing'),
        ([datetime.date(2024, 1, 2)], 'row 1, column "x": "2024-01-02" is not a number'),
        ([[1, 2]], "not single values"),
        (pa.array([], pa.float64()), "no rows"),
    ],
    ids=["null", "date", "list", "empty"],
)
def test_bad_parquet_is_refused(tmp_path, column, message):
    pq.write_table(pa.table({"x": column}), tmp_path / "a.parquet", row_group_size=70_000)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize("dtype", ["u1", ">f4", "<f8", "U3"])
@pytest.mark.parametrize("order", "CF")
def test_npy_columns_are_numbered(tmp_path, dtype, order):
    np.save(tmp_path / "a.npy", np.array([[7, 2, 3], [8, 5, 6]]).astype(dtype, order=order))
    assert read(tmp_path / "a.npy", "x0") == (("x1", "x2"), [[2, 3], [5, 6]], ["7", "8"])


def test_npy_can_be_one_column_or_have_fields(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(2.0))
    assert read(tmp_path / "a.npy")[:2] == (("x0",), [[0], [1]])
    np.save(tmp_path / "a.npy", np.array([(b"01", 2.5)], [("id", "S2"), ("dose", "f4")]))
    assert read(tmp_path / "a.npy", "id") == (("dose",), [[2.5]], ["01"])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[{}]]), "Python objects"),
        (np.zeros((2, 3, 3)), "reshape"),
        (np.zeros((0, 3)), "no rows"),
        (np.array([[1j]]), "is not a number"),
        (np.array([[1, 2], [3, np.inf]]), 'row 2, column "x1": "inf"'),
    ],
)
def test_bad_npy_is_refused_and_never_unpickled(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.npy")


def test_a_long_npy_comes_in_parts(tmp_path):
    array = np.random.default_rng(0).integers(0, 256, (3000, 784), np.uint8)
    np.save(tmp_path / "a.npy", array)
    batches = list(read_table(tmp_path / "a.npy", Columns(features=("x783", "x0"))))
    assert len(batches) > 1
    np.testing.assert_array_equal(np.concatenate([b.values for b in batches]), array[:, [783, 0]])


def test_reading_and_labelling_never_import_pandas(tmp_path):
    (tmp_path / "a.csv").write_text("id,x,ward\n=a,1,n\n")
    pq.write_table(pa.table({"id": ["a"], "x": [1], "ward": ["n"]}), tmp_path / "b.parquet")
    script = """
import io, pathlib, sys
from efdpc_client.tables import *
paths = sorted(pathlib.Path(sys.argv[1]).iterdir())
columns = discover_columns(paths, id_column="id", categorical=["ward"])
for batch in (batch for path in paths for batch in read_table(path, columns, id_column="id")):
    LabelsWriter(io.BytesIO(), "id", ["x"]).write(batch.ids, x=batch.values[:, 0])
print({"pandas", "openpyxl"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b"set()"
