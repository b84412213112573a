"""Which of a file's columns fill which of ours, and the rows that follow from that."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from knowlab.core.basics.errors import Invalid
from knowlab.core.datasets.cells import BadCell, texts_in
from knowlab.core.datasets.kinds import COLUMNS, Column, Source
from knowlab.core.datasets.limits import Budget
from knowlab.core.jobs.reporter import Row
from knowlab.core.specs.base import DatasetKind

MAX_NAMES_KEPT = 1000
MAX_NAME_CHARACTERS = 200


class Record(NamedTuple):
    """One row as the file has it, in any format."""

    place: str
    names: tuple[str, ...]
    cells: Sequence[Any]
    scopes: tuple[str, ...] = ()
    """What nested names start with, from the inside out, as in `("qas.", "")`. None in a table."""


def folded(name: str) -> str:
    return name[:MAX_NAME_CHARACTERS].replace("\ufeff", "").strip().casefold()


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in islice(filter(None, names), 41)]
    return ", ".join(shown[:40]) + (" and more" if len(shown) > 40 else "") or "none"


class Layout:
    """A kind's columns, as one file is to be read for them. It notes the names that it meets."""

    def __init__(self, kind: DatasetKind, mapped: Mapping[str, str | Sequence[str]]) -> None:
        self._columns = COLUMNS[kind]
        self._mapped = {
            ours: (theirs,) if isinstance(theirs, str) else tuple(theirs)
            for ours, theirs in mapped.items()
        }
        self._check_mapping(kind)
        self._sources = {column: self._sources_of(column) for column in self._columns}
        self._seen: dict[str, None] = {}
        self._used: set[str] = set()
        self._found: set[str] = set()
        self._positions = lru_cache(maxsize=64)(self._find_positions)
        self.first_names = {name for each in self._sources[self._columns[0]] for name in each}
        """The folded names that the first column may have."""
        self.required = " and ".join(
            self._mapped.get(column.name, [column.name])[0]
            for column in self._columns
            if column.is_required
        )
        """For messages: `subject and object`, or the names that they are mapped to."""
        self.advice = f"map yours, as in --column {self._columns[0].name}:YOUR_NAME"

    def is_header(self, cells: Iterable[str]) -> bool:
        names = set(map(folded, cells))
        return all(
            any(names.intersection(source) for source in self._sources[column])
            for column in self._columns
            if column.is_required
        )

    def row(self, record: Record, budget: Budget) -> Row:
        row: Row = {}
        found = self._positions(record.names, record.scopes)
        for column, positions in zip(self._columns, found, strict=True):
            if column.is_required and not positions:
                raise Invalid.at(
                    "",
                    f"{record.place} has no {self._mapped.get(column.name, [column.name])[0]}; "
                    f"its columns are {listed(record.names)}. If one of them is the {column.name}, "
                    f"map it, as in --column {column.name}:YOUR_NAME",
                )
            try:
                texts = dict.fromkeys(
                    text
                    for position in positions
                    for text in texts_in(record.cells[position], budget, is_list=column.is_list)
                )
                if len(texts) > 1 and not column.is_list:
                    raise BadCell(f"{len(texts)} values, {listed(islice(texts, 3))}; keep one")
            except BadCell as error:
                raise Invalid.at("", f"{record.place} has, as its {column.name}, {error}") from None
            if texts:
                row[column.name] = list(texts) if column.is_list else next(iter(texts))
            elif column.is_required:
                raise Invalid.at(
                    "", f"{record.place} has no {column.name}; fill it in, or remove that row"
                )
        return row

    def require_mapped_columns(self) -> None:
        """Only after the last row is it known that no record has one."""
        for ours, source in self._mapped.items():
            for theirs in source:
                if folded(theirs) not in self._found:
                    raise Invalid.at(
                        "/column",
                        f"The file has no column {theirs!r} to read as {ours}; "
                        f"its columns are {listed(self._seen)}",
                    )

    def unused_columns(self) -> list[str]:
        return [name for name in self._seen if name and folded(name) not in self._used]

    def _check_mapping(self, kind: DatasetKind) -> None:
        columns = {column.name: column for column in self._columns}
        for ours, source in self._mapped.items():
            if ours not in columns:
                raise Invalid.at(
                    "/column", f"{kind} have no column {ours!r}, only {', '.join(columns)}"
                )
            if len(source) > 1 and not columns[ours].is_list:
                raise Invalid.at("/column", f"{ours} is mapped to {listed(source)}; keep one")

    def _sources_of(self, column: Column) -> list[Source]:
        if column.name in self._mapped:
            return [tuple(map(folded, self._mapped[column.name]))]
        taken = {folded(name) for source in self._mapped.values() for name in source}
        sources = (tuple(map(folded, each)) for each in ((column.name,), *column.other_sources))
        return [source for source in sources if taken.isdisjoint(source)]

    def _find_positions(self, names: tuple[str, ...], scopes: tuple[str, ...]) -> list[list[int]]:
        """For each of our columns, where its cells are in a record with these names."""
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            positions.setdefault(folded(name), []).append(position)
            if len(self._seen) < MAX_NAMES_KEPT:
                self._seen[name[:MAX_NAME_CHARACTERS].encode(errors="replace").decode()] = None
        found = [self._find(column, positions, scopes) for column in self._columns]
        for name in (name for source in found for name in source):
            if len(positions[name]) > 1:
                raise Invalid.at("", f"The file has the column {name!r} twice; remove one")
            self._used.add(name)
        return [[positions[name][0] for name in source] for source in found]

    def _find(self, column: Column, names: Collection[str], scopes: Sequence[str]) -> list[str]:
        # A list may hold objects that have a `text`, as SQuAD's answers do.
        endings = ("", ".text") if column.is_list else ("",)
        for scope in map(folded, scopes or [""]):
            for source in self._sources[column]:
                found = {
                    scope + name + ending: name
                    for name in source
                    for ending in endings
                    if scope + name + ending in names
                }
                if found:
                    self._found.update(found.values())
                    return list(found)
        # A nested `answers` of another shape must not pass for a file that has no answers.
        starts = tuple(
            f"{folded(scope)}{name}."
            for scope in scopes
            for source in self._sources[column]
            for name in source
        )
        if inner := [name for name in names if name.startswith(starts)]:
            raise Invalid.at(
                "/column",
                f"The file's {column.name} has parts: {listed(inner)}. "
                f"Choose one, as in --column {column.name}:{inner[0]}",
            )
        return []
