"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from knowlab.core.basics.errors import Invalid
from knowlab.core.datasets import limits
from knowlab.core.datasets.layout import Layout, Record, listed
from knowlab.core.datasets.limits import Budget, require_at_most
from knowlab.core.datasets.nesting import Flattener, is_list_of_objects
from knowlab.core.datasets.text import lines_of
from knowlab.core.specs.documents import without_repeats

# A first line that is a whole object, with another after it. In one document, a comma would follow.
JSON_LINES = re.compile(r"\s*+\{[^\r\n]*\}[ \t]*+[\r\n]\s*+\{")
LIST_OF_OBJECTS = re.compile(r"\s*+\[\s*+\{")
ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=without_repeats)


def read_json(
    text: str, layout: Layout, budget: Budget, *, is_named_lines: bool
) -> Iterator[Record]:
    """Published files of either form often have the other's extension."""
    if JSON_LINES.match(text) or (is_named_lines and not LIST_OF_OBJECTS.match(text)):
        return _read_lines(text, layout, budget)
    return _read_document(text, layout, budget)


def _read_document(text: str, layout: Layout, budget: Budget) -> Iterator[Record]:
    flattener = Flattener(layout, budget)
    document = _parsed(text, 1)
    if isinstance(document, dict):
        document = [document] if flattener.has_rows(document) else _unwrapped(document, layout)
    if not isinstance(document, list):
        raise Invalid.at("", "The JSON must be a list of records, or an object that holds one")
    return flattener.records(
        (f"Record {number}", record)
        for number, record in enumerate(document, start=1)
        if not _is_header(record)
    )


def _read_lines(text: str, layout: Layout, budget: Budget) -> Iterator[Record]:
    objects = (
        (f"Line {number}", _parsed(line, number))
        for number, line in enumerate(lines_of(text, budget), start=1)
        if not line.isspace()
    )
    return Flattener(layout, budget).records(
        (place, each) for place, each in objects if not _is_header(each)
    )


def _is_header(record: Any) -> bool:
    """MRQA's files start with a record about the file."""
    return isinstance(record, dict) and list(record) == ["header"]


def require_few_values(text: str) -> None:
    """One of these marks comes before each value, so they bound the memory that parsing takes."""
    require_at_most(
        sum(map(text.count, ",[{")),
        limits.MAX_VALUES,
        "commas and opening brackets in one piece of JSON; write one record a line",
    )


def _parsed(text: str, first_line: int) -> Any:
    require_few_values(text)
    try:
        return DECODER.decode(text.rstrip("\r\n"))
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        near = text[max(error.pos - 15, 0) : error.pos + 15]
        raise Invalid.at(
            "", f"Line {line}, column {error.colno}, is not JSON: {error.msg}, near {near!r}"
        ) from None


def _unwrapped(document: dict[str, Any], layout: Layout) -> list[Any]:
    """The records of an object such as `{"version": 1, "data": [...]}`."""
    lists = {key: value for key, value in document.items() if is_list_of_objects(value)}
    if "samples" in lists:
        return list(map(_unescaped, lists["samples"]))
    if len(lists) > 1:
        raise Invalid.at(
            "",
            f"The JSON has several lists of records: {listed(lists)}. "
            f"Keep one, or {layout.advice.replace('YOUR', 'LIST.YOUR')}",
        )
    if lists:
        return list(*lists.values())
    return [] if [] in document.values() else [document]


def _unescaped(sample: dict[str, Any]) -> dict[str, Any]:
    """The published relations escape some accents twice."""
    return {
        key: ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
        if isinstance(value, str)
        else value
        for key, value in sample.items()
    }
