"""Nested objects, from JSON or Parquet, as flat records with dotted names."""

from collections.abc import Iterable, Iterator
from typing import Any

from knowlab.core.basics.errors import Invalid
from knowlab.core.datasets.layout import MAX_NAME_CHARACTERS, Layout, Record, folded
from knowlab.core.datasets.limits import Budget

Cells = dict[str, Any]


def is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


class Flattener:
    def __init__(self, layout: Layout, budget: Budget) -> None:
        self._layout, self._budget = layout, budget
        self._row_lists = {
            name[:at] for name in layout.first_names for at, mark in enumerate(name) if mark == "."
        }

    def records(self, objects: Iterable[tuple[str, Any]]) -> Iterator[Record]:
        """From each object with its place in the file."""
        for place, each in objects:
            if isinstance(each, list) and len(each) == 1:
                (each,) = each
            if not isinstance(each, dict):
                raise Invalid.at("", f"{place} must be an object with {self._layout.required}")
            yield from self._records(each, place, {}, ("",))

    def has_rows(self, record: Cells) -> bool:
        """Whether it is a row or holds rows itself, where it could be a mere wrapper of records."""
        try:
            first = next(self._records(record, "", {}, ("",)))
        except StopIteration:
            return True
        return len(first.scopes) > 1 or (
            self._layout.is_header(first.names) and not any(map(self._holds_rows, record.values()))
        )

    def _holds_rows(self, value: Any) -> bool:
        return is_list_of_objects(value) and self._layout.is_header(value[0])

    def _records(
        self, record: Cells, place: str, around: Cells, scopes: tuple[str, ...]
    ) -> Iterator[Record]:
        self._budget.cells.spend(len(around))
        cells = around | self._flat(record, scopes[0])
        for name, items in cells.items():
            if self._is_row_list(name, items):
                del cells[name]
                for number, item in enumerate(items, start=1):
                    inner = f"{place}, {name.rpartition('.')[2]} {number}"
                    yield from self._records(item, inner, cells, (f"{name}.", *scopes))
                return
        yield Record(place, tuple(cells), tuple(cells.values()), scopes)

    def _is_row_list(self, name: str, value: Any) -> bool:
        return (
            isinstance(value, list)
            and folded(name) in self._row_lists
            and (not value or is_list_of_objects(value))
        )

    def _flat(self, record: Cells, prefix: str) -> Cells:
        self._budget.cells.spend(len(record) + 1)
        cells: Cells = {}
        for key, value in record.items():
            name = (prefix + key)[:MAX_NAME_CHARACTERS]
            if isinstance(value, dict):
                cells |= self._flat(value, f"{name}.")
            elif is_list_of_objects(value) and not self._is_row_list(name, value):
                cells |= self._by_column(value, f"{name}.")
            else:
                cells[name] = value
        return cells

    def _by_column(self, items: list[Cells], prefix: str) -> Cells:
        columns: Cells = {}
        for item in items:
            for name, value in self._flat(item, prefix).items():
                columns.setdefault(name, []).append(value)
        return columns
