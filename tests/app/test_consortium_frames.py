"""`Consortium.local` takes every kind of column that pandas has, and speaks Python."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from efdpc import Consortium, FederatedDPC, InputError
from efdpc.consortium.site_files import site_files
from efdpc.consortium.wording import for_python
from efdpc_client.tables import discover_columns
from support.exports import values_of
from support.tables import blobs

ROWS = 120
CODES = np.arange(ROWS) % 3
GAPS = np.where(np.arange(ROWS) == 5, np.nan, CODES)
DAYS = pd.to_timedelta(CODES, unit="D")
MONTHS = pd.period_range("2024-01", periods=3, freq="M")[CODES]

CATEGORIES = {
    "cut": pd.cut(GAPS, [-1, 0, 1, 2]),
    "qcut": pd.qcut(np.arange(ROWS), 3),
    "intervals": pd.arrays.IntervalArray.from_arrays(GAPS, GAPS + 1),
    "numbers": pd.Categorical(GAPS),
    "periods": pd.Categorical(MONTHS),
    "mixed": np.array([1, "two", 3.5], object)[CODES],
    "strings": pd.array(np.array(["a", "b", "c"])[CODES], "string"),
}
NUMBERS = {
    "nullable": pd.array(GAPS, "Int64"),
    "nullable floats": pd.array(GAPS, "Float32"),
    "halves": GAPS.astype(np.float16),
    "sparse": pd.arrays.SparseArray(GAPS),
    "arrow": pd.array(GAPS, "double[pyarrow]"),
    "decimals": [Decimal(str(one)) if one == one else None for one in GAPS],
    "objects": GAPS.astype(object),
}
TIMES = {
    "durations": DAYS,
    "arrow durations": pd.array(DAYS, pd.ArrowDtype(pa.duration("s"))),
    "objects": pd.Series([np.timedelta64(int(one), "ns") for one in CODES], dtype=object),
    "categorical": pd.Categorical(DAYS),
    "periods": MONTHS,
    "dates": pd.Timestamp("2024-01-01") + DAYS,
}


def frame_with(cells, seed=0):
    return pd.DataFrame(blobs(ROWS, seed)[0], columns=["x", "y"]).assign(odd=cells)


def copy_of(frame, folder):
    return site_files({"north": frame}, folder).by_site["north"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", CATEGORIES)
def test_both_classes_find_the_same_categories(tmp_path, kind):
    frame = frame_with(CATEGORIES[kind])
    found = discover_columns([copy_of(frame, tmp_path)], categorical=["odd"]).categories["odd"]
    fitted = FederatedDPC(3, one_hot=True, missing="mean").fit(frame)
    assert len(found) == 3 and found == fitted._model.columns.categories["odd"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", NUMBERS)
def test_every_kind_of_number_keeps_its_values_and_gaps(tmp_path, kind):
    frame = frame_with(NUMBERS[kind])
    path = copy_of(frame, tmp_path)
    rows = values_of(path, discover_columns([path], missing="drop"))
    assert [row[2] for row in rows[:6]] == [0, 1, 2, 0, 1, None]
    assert FederatedDPC(3, missing="drop").fit(frame).labels_[5] == -1


@pytest.mark.parametrize("kind", TIMES)
def test_times_are_never_taken_for_numbers(tmp_path, kind):
    frame = frame_with(TIMES[kind])
    with pytest.raises(InputError, match=r'"odd".*dates or durations'):
        FederatedDPC(3).fit(frame)
    path = copy_of(frame, tmp_path)
    with pytest.raises(InputError, match='column "odd"'):
        values_of(path, discover_columns([path]))


@pytest.mark.parametrize("kind", ["durations", "periods"])
def test_nor_are_they_in_a_parquet_file(tmp_path, kind):
    frame_with(TIMES[kind]).to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match='"odd": holds durations or periods'):
        values_of(path, discover_columns([path]))
    assert len(values_of(path, discover_columns([path], ignore=["odd"]))) == ROWS


def test_nor_in_an_array():
    with pytest.raises(InputError, match="durations"):
        FederatedDPC(3).fit(DAYS.to_numpy()[:, None])


@pytest.mark.slow
def test_a_study_takes_categoricals_for_categories_and_speaks_python(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    frames = {
        site: frame_with(CATEGORIES["cut"], seed).assign(
            stage=pd.Categorical(CODES), id=range(ROWS)
        )
        for seed, site in enumerate(["north pole", "south"])
    }
    with Consortium.local(frames) as sites:
        described = sites.describe()
        with pytest.raises(InputError) as raised:
            sites.cluster()
        found = sites.cluster(missing="mean", clusters=3)
    assert {"(0, 1]", "2"} <= set(described.table["value"])
    assert max(map(len, repr(described).splitlines())) <= 60

    message = str(raised.value)
    assert "'s data frame, row 6" in message and 'missing="drop"' in message
    assert any('give id="id" or ignore=["id"].' in note for note in found.notes)
    again = sites.recluster(found, ignore=["stage"])
    assert again.has_clusters is None and "cannot tell" in again.notes[0]
    for text in (message, *found.notes, *again.notes):
        assert "--" not in text and "efdpc-frames" not in text and ".parquet" not in text


@pytest.mark.parametrize(
    ("text", "reworded"),
    [
        ("recluster with --ignore x --ignore 'a b'.", 'recluster with ignore=["x", "a b"].'),
        ("one unit, --scale none may do better.", 'one unit, scale="none" may do better.'),
        (
            "Say so (`missing_value` in a job): --missing-value a=-9",
            'Say so: missing_value=["a=-9"]',
        ),
        ("Skip it: --header-rows 3", "Skip it: header_rows=3"),
        ("given to --ignore or --id.", "given to ignore or id."),
        ('"--ignore x" is constant.', '"--ignore x" is constant.'),
    ],
)
def test_flags_become_keywords(text, reworded):
    assert for_python(text) == reworded
