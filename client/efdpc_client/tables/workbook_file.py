"""Opens an .xlsx file with openpyxl, and names the cause where that cannot be done."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import fromstring

from openpyxl.reader.excel import ExcelReader

from efdpc_client.tables.formulas import Formula, unsaved_formulas
from efdpc_common.errors import InputError

#: The Strict variant of the format has its own names for XML's namespaces, which begin like this.
_STRICT_NAMESPACES = b"http://purl.oclc.org/ooxml/"
#: The part of the file that says where its workbook is, in either variant's names.
_ROOT_LINKS = "_rels/.rels"


class WorkbookFile(ExcelReader):
    """What `openpyxl.load_workbook` uses, with access to the parts of the file."""

    def read_chartsheet(self, sheet: Any, rel: Any) -> None:
        """Pass over a chart sheet. It has no cells, and openpyxl fails at one without a chart."""

    @property
    def is_strict(self) -> bool:
        has_links = _ROOT_LINKS in self.valid_files
        return has_links and _STRICT_NAMESPACES in self.archive.read(_ROOT_LINKS)

    def unsaved_formulas(self, title: str) -> Iterator[Formula]:
        """Yield, from the top down, one sheet's formulas whose values were never worked out."""
        return unsaved_formulas(self.sheet_opener(title), asks_to_calculate=self.asks_to_calculate)

    @property
    def asks_to_calculate(self) -> bool:
        """Whether the workbook asks that all its formulas be calculated when it is opened."""
        # openpyxl's own `calculation` reports this request whether or not the file makes it.
        settings = fromstring(self.archive.read(self.parser.workbook_part_name)).find("{*}calcPr")
        return settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")

    def sheet_opener(self, title: str) -> Callable[[], IO[bytes]]:
        """Return a function that opens the XML of one sheet."""
        (part,) = (link.target for sheet, link in self.parser.find_sheets() if sheet.name == title)
        return partial(self.archive.open, part)


@contextmanager
def open_workbook(path: Path) -> Iterator[WorkbookFile]:
    """Give the file, whose `wb` streams the cells' values."""
    file = WorkbookFile(path, read_only=True, data_only=True)
    with file.archive:
        if file.is_strict:
            raise InputError(
                "strict_open_xml",
                t"{path} is a Strict Open XML workbook, which efdpc cannot read.\n"
                t'Save it as an ordinary "Excel Workbook (.xlsx)", or as CSV.',
            )
        # openpyxl warns of styles and extensions that would be lost on saving, which we never do.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            try:
                file.read()
            except AttributeError as error:  # It met a part that lacks what it expects.
                raise ValueError("a part of the workbook is incomplete") from error
        yield file
