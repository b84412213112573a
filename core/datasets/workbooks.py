"""Excel's .xlsx, which is a zip archive of XML files."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from knowlab.core.basics.errors import Invalid, KnowlabError, first_line
from knowlab.core.datasets import limits
from knowlab.core.datasets.cells import as_text
from knowlab.core.datasets.layout import Layout, Record, listed
from knowlab.core.datasets.limits import Allowance, Budget, require_unpacked_size
from knowlab.core.datasets.tables import LINES_BEFORE_HEADER, Line, no_header, records_under


def read_workbook(file: IO[bytes], layout: Layout, budget: Budget) -> Iterator[Record]:
    """The one sheet that has the header. A formula gives the value that it was saved with."""
    with _refusing_damage():
        _require_small(file)
        workbook = load_workbook(file, read_only=True, data_only=True, keep_links=False)
    found, tried = {}, []
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            lines = _lines(sheet, budget)
            for _, cells in islice(lines, LINES_BEFORE_HEADER):
                if layout.is_header(cells):
                    found[sheet.title] = records_under(cells, lines, budget, "name that column")
                    break
                tried.append(cells)
    if len(found) > 1:
        raise Invalid.at(
            "", f"The sheets {listed(found)} all have {layout.required}; keep one, or hide the rest"
        )
    if not found:
        raise no_header(layout, tried)
    return found.popitem()[1]


def _require_small(file: IO[bytes]) -> None:
    with ZipFile(file) as archive:
        # `zipfile` gives no more than a member's stated size.
        require_unpacked_size(sum(member.file_size for member in archive.infolist()))
        elements = Allowance(limits.MAX_VALUES, "XML elements in a workbook; save it as CSV")
        for member in archive.infolist():
            with archive.open(member) as part:
                while piece := part.read(2**20):
                    elements.spend(piece.count(b"<") - piece.count(b"</"))


def _lines(sheet: Any, budget: Budget) -> Iterator[Line]:
    sheet.reset_dimensions()  # Writers misstate them, and rows past them would be dropped.
    with _refusing_damage():
        for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
            budget.lines.spend(1)
            budget.cells.spend(len(values))
            yield f"Row {number}", list(map(_text, values))


def _text(value: Any) -> str:
    if isinstance(value, bool | timedelta):
        return str(value).upper()
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # Excel shows 15 digits, so its 0.1 + 0.2 is 0.3.
    return unescape(as_text(value))


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except KnowlabError:
        raise
    except Exception as error:  # openpyxl has no error of its own for a bad part.
        raise Invalid.at(
            "", f"The file is not an .xlsx workbook, or is damaged ({first_line(error)[:200]})"
        ) from None
