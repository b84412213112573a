"""JSON and JSON Lines: lists of records, and the published layouts of relations and SQuAD."""

import json
import re
from collections.abc import Iterator
from typing import Any

from core.datasets.kinds import Layout
from core.errors import Invalid
from core.reporting import Row
from core.specs.documents import without_repeats


def read_json_lines(text: str, layout: Layout) -> Iterator[Row]:
    # Not `splitlines`, which also splits at characters that JSON allows in a string.
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        if line.strip():
            yield _row(_parsed(line, number), layout, f"Line {number}")


def read_json(text: str, layout: Layout) -> Iterator[Row]:
    for number, record in enumerate(_records(_parsed(text, 1)), start=1):
        yield _row(record, layout, f"Record {number}")


def _parsed(text: str, first_line: int) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        hint = "; for one record a line, use the format jsonl" if error.msg == "Extra data" else ""
        line = first_line + error.lineno - 1
        raise Invalid.at(
            "", f"Line {line}, column {error.colno}, is not JSON: {error.msg}{hint}"
        ) from None
    except RecursionError:
        raise Invalid.at("", "The JSON is nested too deeply") from None


def _records(document: Any) -> list[Any]:
    match document:
        case list():
            return document
        case {"samples": list(samples)}:
            return [_unescaped(sample) for sample in samples]
        case {"data": [{"paragraphs": _}, *_] as articles}:
            try:
                return [
                    question | {"title": article.get("title"), "context": paragraph["context"]}
                    for article in articles
                    for paragraph in article["paragraphs"]
                    for question in paragraph["qas"]
                ]
            except (KeyError, TypeError, AttributeError) as error:
                raise Invalid.at(
                    "", f"It looks like SQuAD, but is not in its layout: {error!r}"
                ) from None
        case dict() if (
            len(lists := [value for value in document.values() if isinstance(value, list)]) == 1
        ):
            return lists[0]
    raise Invalid.at(
        "", "The JSON must be a list of records, or an object that holds one such list"
    )


def _unescaped(sample: Any) -> Any:
    """The published relations escape some accents twice."""
    if not isinstance(sample, dict):
        return sample
    escape = re.compile(r"\\u([0-9a-fA-F]{4})")
    return {
        key: escape.sub(lambda match: chr(int(match[1], 16)), value)
        if isinstance(value, str)
        else value
        for key, value in sample.items()
    }


def _row(record: Any, layout: Layout, place: str) -> Row:
    if not isinstance(record, dict):
        raise Invalid.at("", f"{place} must be an object with {' and '.join(layout.required)}")
    cells = {
        c: value
        for c, value in zip(layout.columns(list(record), place), record.values(), strict=True)
        if c
    }
    match cells.get("answers"), record.get("targetValue"):
        case {"text": texts}, _:  # SQuAD, as the datasets library exports it
            cells["answers"] = texts
        case list(answers), _:
            cells["answers"] = [a.get("text") if isinstance(a, dict) else a for a in answers]
        case None, str(target):  # WebQuestions' first release
            found = re.findall(r'\(description (?:"((?:[^"\\]|\\.)*)"|([^\s()]+))\)', target)
            cells["answers"] = [quoted.replace('\\"', '"') or bare for quoted, bare in found]
    return layout.row(cells, place)
