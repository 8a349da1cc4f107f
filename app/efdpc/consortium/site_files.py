"""The file of each site of a local consortium. A data frame is written to a temporary one."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from efdpc.frames import cell_text, is_frame
from efdpc_common.errors import InputError

#: The name of the folder with the copies of data frames starts with this.
SCRATCH_PREFIX = "efdpc-frames-"
#: A site's name becomes that of its labels file, so it must be one on every system.
_SITE_NAME = re.compile(r'[^\x00-\x1f<>:"/\\|?*.][^\x00-\x1f<>:"/\\|?*]{0,99}')


class SiteFiles(NamedTuple):
    by_site: dict[str, Path]
    #: The columns that some site's data frame holds as categoricals. A file cannot say so.
    categoricals: tuple[str, ...]


def site_files(sites: Mapping[str, Any], scratch: Path) -> SiteFiles:
    """Return each site's file. Those for data frames are written into `scratch`."""
    if not isinstance(sites, Mapping) or not sites:
        raise InputError(
            "invalid_sites",
            'Give each site\'s file or data frame by name, as in {"north": "north.csv"}.',
        )
    _check_names(list(sites))
    files = {}
    categoricals = []
    for site, table in sites.items():
        if isinstance(table, str | PathLike):
            files[site] = Path(table).absolute()
            files[site].stat()  # A file that is not there is named now, and not at the first step.
        else:
            files[site] = scratch / f"{site}.parquet"
            categoricals += _write(site, table, files[site])
    return SiteFiles(files, tuple(dict.fromkeys(categoricals)))


def _check_names(names: list[Any]) -> None:
    for name in names:
        if not (isinstance(name, str) and _SITE_NAME.fullmatch(name)):
            raise InputError(
                "invalid_site_name",
                t"{name!r} cannot name a site. Use text that could name a file.",
            )
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(
            "duplicate_site_name",
            "Two sites' names differ only in case, and would share a labels file.",
        )


def _write(site: str, frame: Any, path: Path) -> list[str]:
    """Write a data frame as Parquet, and return the names of its categoricals."""
    if not (is_frame(frame) or hasattr(frame, "__arrow_c_stream__")):
        raise InputError(
            "invalid_site_table",
            t"{site} is a {type(frame).__name__}. Give a file's path or a data frame.",
        )
    try:
        table = _from_pandas(frame) if is_frame(frame) else pa.table(frame)
        pyarrow.parquet.write_table(table, path)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            "unsupported_data_frame", t"{site}'s data frame is not a plain table: {error.args[-1]}"
        ) from None
    return [field.name for field in table.schema if pa.types.is_dictionary(field.type)]


def _from_pandas(frame: Any) -> pa.Table:
    # An index with a name is a column, such as an id. One without only numbers the rows.
    is_named = all(name is not None for name in frame.index.names)
    flat = frame.reset_index(drop=not is_named)
    names = [str(name) for name in flat.columns]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f'several columns are called "{repeated[0]}". Rename them.')
    return pa.Table.from_arrays([_as_column(cells) for _, cells in flat.items()], names=names)


def _as_column(cells: Any) -> Any:
    """Convert one column. What Parquet has no plain type for becomes the text that pandas shows."""
    import pandas as pd

    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        texts = pa.array([cell_text(value) for value in cells.cat.categories], pa.string())
        codes = cells.cat.codes.to_numpy()
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), texts)
    # A column that mixes numbers and words is then read as it would be in a text file.
    if not isinstance(cells.dtype, pd.PeriodDtype | pd.IntervalDtype):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(cells, from_pandas=True)
    pairs = zip(cells, cells.isna(), strict=True)
    return pa.array([None if is_gap else cell_text(cell) for cell, is_gap in pairs], pa.string())
