"""Parsed values are a stored format, because a client's history holds their SHA-256 digests.

If one of these digests changes, clients no longer recognise the rows that they have released.
Fix the reader, and never the expected digest.
"""

import datetime
import gzip
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from efdpc_client.rows.site_files import SiteFiles
from efdpc_common.tasks.columns import Columns
from support.exports import save

COLUMNS = Columns(
    features=("x", "town", "y", "flag"),
    categories={"town": ("Oslo", "Zürich", "1")},
    missing="mean",
    missing_value=("y=-99", "?"),
)
CELLS = {
    "id": ["a", "b", "c", "d", "e", "f"],
    "y": [0.1, -99.0, 1234.5, None, 1e-7, 20500.0],
    "x": [1.625, -0.5, 0.3333333333333333, 7.0, None, 1e22],
    "town": ["Oslo", "Zürich", "1.0", "?", "NA", "Oslo"],
    "flag": [True, False, True, True, False, False],
}
CSV = """\
id,y,x,town,flag
a,0.1,1.625,Oslo,TRUE
b,-99.0,-0.5,Zürich,FALSE
c,1234.5,0.3333333333333333,1.0,true
d,,7,?,1
e,1e-7,NA,NA,0
f,20500,1E+22,Oslo,False
"""
GERMAN_CSV = CSV.replace(",", ";").replace(".", ",").replace("1,0;", "1;")
SPACED_CSV = CSV.replace(",,", ",NA,").replace(",", " ")
HEADER, *LINES = SPACED_CSV.splitlines()
R_TABLE = "".join([f"{HEADER}\n", *(f'"{n}" {line}\n' for n, line in enumerate(LINES, start=1))])
#: The digest of the rows in `CELLS` and in `CSV`.
TABLE_DIGEST = "8949cc5e0095945a56cd074534adb19b02b582a889fc122c53f47b154741a68f"

TEXT_FILES = {
    "commas.csv": CSV,
    "tabs.tsv": CSV.replace(",", "\t"),
    "pipes.txt": CSV.replace(",", "|"),
    "semicolons.csv": CSV.replace(",", ";"),
    "spaces.txt": SPACED_CSV,
    "aligned.txt": SPACED_CSV.replace(" ", "   "),
    "r-row-names.txt": R_TABLE,
    "spaces-after-commas.csv": CSV.replace(",", ", "),
    "decimal-commas.csv": GERMAN_CSV,
    "sep-line.csv": "sep=;\n" + GERMAN_CSV,
    "thousands-points.csv": GERMAN_CSV.replace("1234", "1.234").replace("20500", "20.500"),
    "thousands-commas.csv": CSV.replace("1234.5", '"1,234.5"').replace("20500", "20\xa0500"),
    "unicode-minus.csv": CSV.replace("-0.5", "−0.5"),
    "quoted.csv": '"' + CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
    "line-break-in-cell.csv": CSV.replace("\nb,", '\n"two\nlines",'),
    "stray-quote.csv": CSV.replace("\nb,", '\n"b"c,'),
    "title.csv": "Ward 3, spring\n\n" + CSV,
    "blank-rows.csv": CSV.replace("\nc,", "\n\n,,,,\nc,") + ",,,,\n\n",
    "trailing-separators.csv": CSV.replace("\n", ",\n"),
    "no-final-line-break.csv": CSV[:-1],
    "lower-case-nan.csv": CSV.replace(",,", ",nan,"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "bom-below-header.csv": CSV.replace("\na,", "\n\ufeffa,"),
    "utf-16.csv": CSV.encode("utf-16"),
    "utf-32.csv": CSV.encode("utf-32"),
    "windows-1252.csv": GERMAN_CSV.encode("cp1252"),
    "compressed.csv.gz": gzip.compress(CSV.encode()),
}


def compute_digest(path, columns):
    """Return the digest that a client stores after it has read all of the file."""
    site_files = SiteFiles(path, lambda fraction: None)
    (partition,) = site_files.partitions(columns, {}, again=False, growing=False)
    digests = {}
    list(partition.read(digests, lambda fraction: None, {}))
    return digests[path.name].digest


def write_bytes(path, contents):
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


@pytest.mark.parametrize("name", TEXT_FILES)
def test_text_dialect_digest(tmp_path, name):
    assert compute_digest(write_bytes(tmp_path / name, TEXT_FILES[name]), COLUMNS) == TABLE_DIGEST


def test_label_rows_digest(tmp_path):
    path = write_bytes(tmp_path / "a.csv", CSV.replace("flag\n", "flag\n,kg,cm,,\n"))
    assert compute_digest(path, COLUMNS.but(header_rows=2)) == TABLE_DIGEST


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".npy"])
@pytest.mark.parametrize("cell_type", ["typed", "text"])
def test_binary_format_digest(tmp_path, suffix, cell_type):
    cells = CELLS
    if cell_type == "text":
        cells = {
            name: ["" if cell is None else str(cell) for cell in column]
            for name, column in CELLS.items()
        }
    elif suffix == ".npy":
        cells = CELLS | {name: np.array(CELLS[name], float) for name in ("x", "y")}
    assert compute_digest(save(tmp_path / f"a{suffix}", **cells), COLUMNS) == TABLE_DIGEST


NUMBER_COLUMNS = {
    "rounding.csv": (
        ["0.5", "9007199254740993", "2.4703282292062328e-324", "0.1" + "0" * 30 + "1", "1e-999"],
        "9ff66aa12db8366704e5454afeaca6a3dca63479fc6604a747124830cc0420ec",
    ),
    "signed-zero.csv": (
        ["0.5", "-0", "-0.0", "+0"],
        "2614e78a211c97fe1d5ca7b944d7b0e25b0e0e251c0e106d6cd6ce7a45ffbbc6",
    ),
    "signed-nan.csv": (
        ["0.5", "-nan", "NAN", "+nan", "-nan(ind)"],
        "148e75259d01112642a39e39f81036cf75964d6c68501a06ca839ec553e62d4b",
    ),
    "three-decimals.csv": (
        ["1.234", "20.500"],
        "13166af20b609705e59227e8ffc8bbb9620c41ed6d29996cce28d70c2fee275f",
    ),
    "float32.parquet": (
        pa.array([0.1, None, -0.0], pa.float32()),
        "aaafb877e81cd2be6198c0d50454e99bf48861d38c190cff9f24f9f9d3348a24",
    ),
    "int64.parquet": (
        [2**60 + 1, None, -3],
        "b344ab918c0c77d12b5a5f5b7e3dae2d20b16d4f5ea9e057c7bf03f108d4f12b",
    ),
    "decimal.parquet": (
        [Decimal("1.10"), None, Decimal("0.07")],
        "ecb67ad52ca7e21b49872de4566b01a99f954be1ed711689d6b1eebd6ce77101",
    ),
    "float32.npy": (
        np.float32([0.1, np.nan, -0.0]),
        "aaafb877e81cd2be6198c0d50454e99bf48861d38c190cff9f24f9f9d3348a24",
    ),
    "big-endian.npy": (
        np.array([0.1, -np.nan], ">f8"),
        "b851121ca2d566d9fefab52f3241acd93e3a134165f2ae6b04a7a3516ef8e70e",
    ),
    "uint8.npy": (
        np.uint8([0, 255]),
        "67947ceb912fcbaad5ebf285a98e9e3e3b252f98871f6145685fd597f94a217f",
    ),
    "numbers.xlsx": (
        [0.1, 2**60 + 1, 1e22, " 2 ", "N/A", True],
        "64b479f2f0fffb773030bb50780bec359c210af8d6cd8af5c74399b1b044930c",
    ),
}


@pytest.mark.parametrize("name", NUMBER_COLUMNS)
def test_number_conversion_digest(tmp_path, name):
    cells, expected = NUMBER_COLUMNS[name]
    path = save(tmp_path / name, x=cells, row=list(range(len(cells))))
    assert compute_digest(path, Columns(features=("x",), missing="drop")) == expected


@pytest.mark.parametrize("order", "CF")
def test_npy_matrix_digest(tmp_path, order):
    np.save(tmp_path / "a.npy", np.arange(12, dtype="f4").reshape(4, 3).copy(order) / 7)
    assert (
        compute_digest(tmp_path / "a.npy", Columns(features=("x2", "x0")))
        == "94eaeaa373ed27f15435c30c8ddf6d37ffbb48ca3d4e366d3da14073ae5ab823"
    )


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_date_category_digest(tmp_path, suffix):
    days = [datetime.datetime(2024, 1, 3), datetime.datetime(2024, 1, 2)]
    columns = Columns(features=("day",), categories={"day": ("2024-01-02", "2024-01-03")})
    path = save(tmp_path / f"a{suffix}", x=[0.5, 1.5], day=days)
    assert (
        compute_digest(path, columns)
        == "c9a2fb79c96caefae3797082eb0820d925a5170c74bcba2446db9484124acb82"
    )
