"""The three kinds of dataset, and the check of one row."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

from core.errors import Invalid
from core.reporting import Row
from core.specs.documents import UNSTORABLE

Kind = Literal["facts", "passages", "qa"]
Format = Literal["csv", "tsv", "json", "jsonl"]
MAX_CELL_CHARACTERS = 100_000


def column_name(header: str) -> str:
    return header.replace("\ufeff", "").strip().casefold()


@dataclass(frozen=True)
class Layout:
    required: tuple[str, ...]
    optional: tuple[str, ...]
    other_names: dict[str, str]
    """Further names that a column may have."""

    LISTS = ("aliases", "answers")

    def column(self, header: str) -> str | None:
        name = self.other_names.get(column_name(header), column_name(header))
        return name if name in self.required + self.optional else None

    def columns(self, headers: list[str], place: str) -> list[str | None]:
        columns = [self.column(header) for header in headers]
        for column in filter(None, columns):
            if columns.count(column) > 1:
                raise Invalid.at(
                    "", f"{place} has the column {column!r} twice; remove or rename one"
                )
        return columns

    def row(self, cells: dict[str, Any], place: str) -> Row:
        row: Row = {}
        for column in self.required + self.optional:
            cell = cells.get(column)
            if column in self.LISTS:
                items = cell if isinstance(cell, list) else _text(cell, column, place).split("|")
                value: Any = list(
                    dict.fromkeys(filter(None, (_text(item, column, place) for item in items)))
                )
            else:
                value = _text(cell, column, place)
            if value:
                row[column] = value
            elif column in self.required:
                raise Invalid.at("", f"{place} has no {column}; fill it in, or remove that row")
        return row


LAYOUTS: dict[Kind, Layout] = {
    "facts": Layout(("subject", "object"), ("aliases",), {"alias": "aliases"}),
    "passages": Layout(("title", "text"), (), {"passage": "text"}),
    "qa": Layout(
        ("question",),
        ("answers", "context", "title"),
        {"answer": "answers", "qtext": "question", "utterance": "question"},
    ),
}


def _text(cell: Any, column: str, place: str) -> str:
    if not isinstance(cell, str | None):
        raise Invalid.at("", f"{place} has {str(cell)[:40]} as its {column}, which must be text")
    text = cell or ""
    if len(text) > MAX_CELL_CHARACTERS:
        raise Invalid.at("", f"{place} has over {MAX_CELL_CHARACTERS:,} characters in its {column}")
    if UNSTORABLE.search(text):
        raise Invalid.at("", f"{place} has a NUL or a lone surrogate in its {column}")
    return unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text).strip())
