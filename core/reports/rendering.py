"""A report's items as files. In each format, users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import vl_convert

from knowlab.core.basics.errors import NotFound
from knowlab.core.jobs.outputs import Item
from knowlab.core.jobs.reporter import Row

Format = Literal["png", "svg", "pdf", "csv", "md", "tex", "json"]
FIGURE_FORMATS: tuple[Format, ...] = ("png", "svg", "pdf")
TABLE_FORMATS: tuple[Format, ...] = ("csv", "md", "tex", "json")
LATEX_SPECIALS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {character: "\\" + character for character in "&%$#_{}"}


def render(item: Item, format: Format) -> bytes:
    if format in TABLE_FORMATS:
        write = {"csv": to_csv, "md": _markdown, "tex": _latex, "json": json.dumps}[format]
        return write(item.rows).encode()  # type: ignore[operator, no-any-return]
    if item.chart is None:
        raise NotFound(f"{item.name} is a table; ask for one of {', '.join(TABLE_FORMATS)}")
    chart = item.chart | {"padding": 12}
    if format == "png":
        return vl_convert.vegalite_to_png(chart, scale=2, allowed_base_urls=[])
    if format == "pdf":
        return vl_convert.vegalite_to_pdf(chart, allowed_base_urls=[])
    return vl_convert.vegalite_to_svg(chart, allowed_base_urls=[]).encode()


def columns_of(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r]|\s*[=+\-@]", cell) else cell


def to_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns_of(rows))
    writer.writeheader()
    writer.writerows({column: inert(cell) for column, cell in row.items()} for row in rows)
    return text.getvalue()


def _cells(rows: Sequence[Row]) -> list[list[str]]:
    """The header and the rows, as people read them."""

    def shown(cell: Any) -> str:
        if isinstance(cell, float):
            return f"{cell:.3f}" if abs(cell) >= 0.001 or not cell else f"{cell:.1e}"
        return "" if cell is None else " ".join(str(cell).split())

    columns = [
        column for column in columns_of(rows) if any(row.get(column) is not None for row in rows)
    ]
    return [columns, *([shown(row.get(column)) for column in columns] for row in rows)]


def _markdown(rows: Sequence[Row]) -> str:
    special = re.compile(r"[\\`*\[\]<>|&~$]|\b_|_\b")
    header, *body = ([special.sub(r"\\\g<0>", cell) for cell in line] for line in _cells(rows))
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *body))


def _latex(rows: Sequence[Row]) -> str:
    table = str.maketrans(LATEX_SPECIALS)
    cells = _cells(rows)
    header, *body = (" & ".join(cell.translate(table) for cell in line) + r" \\" for line in cells)
    opening = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}"
    return "\n".join(
        [opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    )
