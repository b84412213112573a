"""CSV and TSV, as spreadsheets and scripts save them.

Every cell is text, so NA, No and 007 stay as they are.
"""

import csv
import re
from _csv import Reader
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from knowlab.core.basics.errors import Invalid
from knowlab.core.datasets import limits
from knowlab.core.datasets.layout import Layout, Record, folded, listed
from knowlab.core.datasets.limits import Budget
from knowlab.core.datasets.text import LINE, Text

SEPARATORS = ",;\t|"
LINES_BEFORE_HEADER = 100
MAX_HEADER_CHARACTERS = 10_000
DOUBLED_QUOTE = re.compile(r'[\t\r\n]"[^"]*+""')

Line = tuple[str, Sequence[str]]
"""A row's place in the file, and its cells."""


def read_table(
    text: Text, layout: Layout, budget: Budget, usual_separator: str
) -> Iterator[Record]:
    line_count = text.count_lines(budget)
    header_line, separator, headers = _find_header(text.from_start(), layout, usual_separator)
    budget.cells.spend(text.outline.count(separator))
    is_quoted = not (
        usual_separator == separator == "\t"
        and _is_unquoted(text.outline, header_line, len(headers))
    )
    if line_count > limits.MAX_ROWS:
        lines = islice(text.from_start(), header_line, None)
        _require_few_rows(_reader(lines, separator, is_quoted=is_quoted), headers)
    lines = islice(text.from_start(), header_line, None)
    body = _split(lines, header_line, separator, is_quoted=is_quoted)
    return records_under(headers, body, budget, f"quote a value that has {separator!r} in it")


def records_under(
    headers: Sequence[str], lines: Iterable[Line], budget: Budget, advice: str
) -> Iterator[Record]:
    """`advice` says how to mend a line that has a cell under no header."""
    names = tuple(header.replace("\ufeff", "").strip() for header in headers)
    header_again = [folded(name) for name in names if name]
    # A first column with no name is the row numbers that pandas and R write.
    unnamed = {index for index, name in enumerate(names) if not name and index > 0}
    for place, cells in lines:
        filled = {index: cell for index, cell in enumerate(cells) if cell and not cell.isspace()}
        if not filled or list(map(folded, filled.values())) == header_again:
            continue
        if max(filled) >= len(names) or not unnamed.isdisjoint(filled):
            raise Invalid.at("", f"{place} has more cells than the header; {advice}")
        left_off = max(len(names) - len(cells), 0)
        budget.cells.spend(left_off)
        yield Record(place, names, [*cells, *[""] * left_off])


def no_header(layout: Layout, first_rows: Iterable[Sequence[str]]) -> Invalid:
    # A title has one cell, so the header is likely the first row that has more.
    filled = [names for cells in first_rows if (names := list(filter(str.strip, cells)))]
    likeliest = max(filled, key=lambda names: len(names) > 1, default=[])
    return Invalid.at(
        "",
        f"No line names the columns {layout.required}; the file has {listed(likeliest)}. "
        f"Add a header, or {layout.advice}",
    )


def _find_header(
    lines: Iterator[str], layout: Layout, usual_separator: str
) -> tuple[int, str, list[str]]:
    """The first line that names the required columns. The separator is the one that shows them."""
    tried: list[list[str]] = []
    for number, line in enumerate(islice(lines, LINES_BEFORE_HEADER), start=1):
        for separator in dict.fromkeys(usual_separator + SEPARATORS):
            start = [line[:MAX_HEADER_CHARACTERS]]
            headers = next(csv.reader(start, delimiter=separator, skipinitialspace=True), [])
            if layout.is_header(headers):
                return number, separator, headers
            tried.append(headers)
    raise no_header(layout, tried)


def _require_few_rows(rows: Iterable[list[str]], headers: Sequence[str]) -> None:
    """Counting them is much faster than reading them."""
    skipped = {"", folded("".join(headers))}
    with suppress(csv.Error):  # The reading names the line.
        filled = (True for row in map("".join, rows) if folded(row) not in skipped)
        limits.require_rows(sum(islice(filled, limits.MAX_ROWS + 1)))


def _reader(lines: Iterable[str], separator: str, *, is_quoted: bool) -> Reader:
    return csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )


def _split(
    lines: Iterator[str], header_line: int, separator: str, *, is_quoted: bool
) -> Iterator[Line]:
    reader = _reader(lines, separator, is_quoted=is_quoted)
    place = f"Line {header_line + 1}"
    try:
        for cells in reader:
            yield place, cells
            place = f"Line {header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise Invalid.at(
            "", f"{place} has a stray or unclosed quotation mark, or a huge cell ({error})"
        ) from None


def _is_unquoted(text: str, header_line: int, width: int) -> bool:
    """Whether a TSV's quotation marks are plain text.

    Spreadsheets and pandas quote cells as in CSV, where scripts join them with tabs as they are.
    The marks are text if no writer that quotes would have left them so.
    """
    lines = (line[0] for line in LINE.finditer(text))
    header = next(islice(lines, header_line - 1, None))
    if '"' not in text or '"' in header or DOUBLED_QUOTE.search(text):
        return False
    has_bare_mark = False
    try:
        for _, cells in _split(lines, header_line, "\t", is_quoted=True):
            row = "\t".join(cells)
            tabs = [line.count("\t") for line in LINE.findall(row) if line.strip("\r\n")]
            if len(tabs) > 1:
                # Either a cell has a line break, or two marks have swallowed whole rows.
                return width == 1 or (min(tabs) > 0 and sum(tabs) >= width)
            has_bare_mark |= '"' in row
    except Invalid:
        return True
    return has_bare_mark
