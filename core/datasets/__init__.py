"""Readers of users' files.

Each format's reader gives flat records, and a `Layout` turns those into a kind's rows. So every
format has the same column names, lists, checks and limits.
"""

import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Literal, NamedTuple

from knowlab.core.basics.errors import Invalid
from knowlab.core.datasets import limits
from knowlab.core.datasets.layout import Layout, Record
from knowlab.core.datasets.limits import Budget, require_unpacked_size
from knowlab.core.datasets.records import read_json
from knowlab.core.datasets.tables import read_table
from knowlab.core.datasets.text import decoded
from knowlab.core.jobs.reporter import Row
from knowlab.core.specs.base import DatasetKind

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
EXTENSIONS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
GZIP, PARQUET, ZIP = b"\x1f\x8b", b"PAR1", b"PK\x03\x04"
UNREAD_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password; save it as a plain .xlsx",
    b"BZh91AY": "packed with bzip2; unpack it, or use gzip",
    b"\xfd7zXZ": "packed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard; unpack it, or use gzip",
}


class Reading(NamedTuple):
    rows: list[Row]
    unused_columns: list[str]


def format_of(name: str) -> Format | None:
    """The format that a file's name shows, as `facts.csv` and `facts.csv.gz` do."""
    return EXTENSIONS.get(Path(name.lower().removesuffix(".gz")).suffix)


def read_file(path: Path | str, kind: DatasetKind) -> list[Row]:
    """A file's rows. Its name gives its format."""
    require_unpacked_size(Path(path).stat().st_size)
    return read_dataset(Path(path).read_bytes(), kind, format_of(str(path)))


def read_dataset(content: bytes, kind: DatasetKind, format: Format | None) -> list[Row]:
    return read_upload(content, kind, format).rows


def read_upload(
    content: bytes,
    kind: DatasetKind,
    format: Format | None,
    encoding: str = "utf-8",
    columns: Mapping[str, str | Sequence[str]] = {},
) -> Reading:
    """`columns` maps our names of columns to the file's. A list may take several of those."""
    layout = Layout(kind, columns)
    if content.startswith(GZIP):
        content = _unpacked(content)
    if not content:
        raise Invalid.at("", "The file is empty")
    budget, rows = Budget(len(content)), []
    try:
        for record in _records(content, format, encoding, layout, budget):
            budget.rows.spend(1)
            rows.append(layout.row(record, budget))
    except RecursionError:
        raise Invalid.at("", "The file's values are nested too deeply") from None
    if not rows:
        raise Invalid.at("", "The file has no rows")
    layout.require_mapped_columns()
    return Reading(rows, layout.unused_columns())


def _unpacked(content: bytes) -> bytes:
    try:
        with gzip.open(BytesIO(content)) as file:
            unpacked = file.read(limits.MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Invalid.at("", f"The gzip file is damaged or cut short ({error})") from None
    require_unpacked_size(len(unpacked))
    return unpacked


def _records(
    content: bytes, format: Format | None, encoding: str, layout: Layout, budget: Budget
) -> Iterator[Record]:
    for signature, cause in UNREAD_SIGNATURES.items():
        if content.startswith(signature):
            raise Invalid.at("", f"The file is {cause}")
    # Few processes need these two, and openpyxl is slow to import.
    if format == "parquet" or (content.startswith(PARQUET) and content.endswith(PARQUET)):
        from knowlab.core.datasets.parquet import read_parquet

        return read_parquet(content, layout, budget)
    if format == "xlsx" or content.startswith(ZIP):
        from knowlab.core.datasets.workbooks import read_workbook

        return read_workbook(content, layout, budget)
    if format is None:
        raise Invalid.at(
            "/format", f"Give the format, or a name that ends in one of {', '.join(EXTENSIONS)}"
        )
    text = decoded(content, encoding)
    if format in ("csv", "tsv"):
        return read_table(text, layout, budget, "," if format == "csv" else "\t")
    return read_json(text, layout, budget, is_named_lines=format == "jsonl")
