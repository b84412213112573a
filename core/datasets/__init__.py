"""Readers of users' files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from core.datasets.kinds import LAYOUTS, Format, Kind, column_name
from core.datasets.records import read_json, read_json_lines
from core.datasets.tables import read_table
from core.errors import Invalid, TooLarge
from core.reporting import Row

MAX_BYTES = 128 * 2**20
MAX_ROWS = 500_000
MAX_CHARACTERS = 200_000_000  # SQuAD's layout repeats a paragraph for each of its questions.


def read_dataset(
    content: bytes,
    kind: Kind,
    format: Format,
    encoding: str = "utf-8-sig",
    columns: Mapping[str, str] = {},
) -> list[Row]:
    """`columns` maps our names of columns to the file's."""
    layout = LAYOUTS[kind]
    if unknown := set(columns) - {*layout.required, *layout.optional}:
        raise Invalid.at(
            "/column",
            f"{kind} have no column {min(unknown)!r}, "
            f"only {', '.join(layout.required + layout.optional)}",
        )
    layout = replace(
        layout,
        other_names=layout.other_names
        | {column_name(theirs): ours for ours, theirs in columns.items()},
    )
    text = _decoded(content, encoding)
    if format in ("csv", "tsv"):
        reader = read_table(text, layout, "," if format == "csv" else "\t")
    else:
        reader = read_json(text, layout) if format == "json" else read_json_lines(text, layout)
    rows, characters = [], 0
    for row in reader:
        rows.append(row)
        characters += sum(map(len, row.values()))
        if len(rows) > MAX_ROWS or characters > MAX_CHARACTERS:
            raise TooLarge(
                f"A dataset may have {MAX_ROWS:,} rows and {MAX_CHARACTERS:,} characters at most"
            )
    if not rows:
        raise Invalid.at("", "The file has no rows")
    return rows


def read_file(path: Path | str, kind: Kind) -> list[Row]:
    """A file's rows. Its name gives its format."""
    return read_dataset(Path(path).read_bytes(), kind, Path(path).suffix.lower().lstrip("."))  # type: ignore[arg-type]


def _decoded(content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Invalid.at(
            "/encoding",
            f"Line {line} is not {error.encoding} text. Save the file as UTF-8, "
            "or give its encoding, such as cp1252 or utf-16",
        ) from None
    except (LookupError, ValueError):
        raise Invalid.at("/encoding", f"{encoding!r} is not a text encoding") from None
