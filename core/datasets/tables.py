"""CSV and TSV, as spreadsheets save them.

Every cell is text, so NA, No and 007 stay as they are.
"""

import csv
import io
from collections.abc import Iterator
from itertools import islice

from core.datasets.kinds import Layout
from core.errors import Invalid
from core.reporting import Row

SEPARATORS = ",;\t|"
LINES_BEFORE_HEADER = 100


def read_table(text: str, layout: Layout, usual_separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    header_line, separator, headers = _find_header(lines, layout, usual_separator)
    columns = layout.columns(headers, f"Line {header_line}")
    unnamed = [index for index, header in enumerate(headers) if not header.strip() and index > 0]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    place = f"Line {header_line + 1}"
    try:
        for cells in reader:
            is_header_again = [layout.column(cell) for cell in cells] == columns
            if any(cell.strip() for cell in cells) and not is_header_again:
                if any(
                    cell.strip()
                    for index, cell in enumerate(cells)
                    if index >= len(headers) or index in unnamed
                ):
                    raise Invalid.at(
                        "",
                        f"{place} has more cells than the header; "
                        f"quote a value that has {separator!r} in it",
                    )
                yield layout.row(
                    {c: cell for c, cell in zip(columns, cells, strict=False) if c}, place
                )
            place = f"Line {header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise Invalid.at(
            "", f"{place} has a stray or unclosed quotation mark, or a huge cell ({error})"
        ) from None


def _find_header(
    lines: Iterator[str], layout: Layout, usual_separator: str
) -> tuple[int, str, list[str]]:
    """The first line that names the required columns. The separator is the one that shows them."""
    first = ""
    for number, line in enumerate(islice(lines, LINES_BEFORE_HEADER), start=1):
        first = first or line.strip()
        for separator in usual_separator + SEPARATORS:
            headers = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            if set(layout.required) <= set(map(layout.column, headers)):
                return number, separator, headers
    raise Invalid.at(
        "",
        f"No line names the columns {' and '.join(layout.required)}; "
        f"the file starts with {first[:80]!r}. "
        f"Add a header, or map yours, as in column={layout.required[0]}:YOUR_NAME",
    )
