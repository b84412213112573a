"""Many runs' metrics as one tidy table."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from knowlab.core.jobs.reporter import Row
from knowlab.core.reports.rendering import columns_of, inert


def tidy_metrics(
    labels: Sequence[Row], series: Sequence[Mapping[str, Any]], format: Literal["csv", "parquet"]
) -> bytes:
    """`labels` and `series` have an entry for each run."""
    curves = [
        (index, name, points) for index, own in enumerate(series) for name, points in own.items()
    ]
    lengths = np.array([len(points["steps"]) for _, _, points in curves], np.int64)
    heads = [labels[index] | {"metric": name} for index, name, _ in curves]
    names = [*columns_of(labels), "metric"]
    head_table = pa.table(
        [_column([head.get(name) for head in heads], format) for name in names],
        names=[inert(name) if format == "csv" else name for name in names],
    )
    table = head_table.take(np.repeat(np.arange(len(curves)), lengths))
    for column, field, kind in (("step", "steps", pa.int64()), ("value", "values", pa.float64())):
        table = table.append_column(
            column, pa.chunked_array([points[field] for _, _, points in curves], kind)
        )
    sink = pa.BufferOutputStream()
    (pyarrow.csv.write_csv if format == "csv" else pyarrow.parquet.write_table)(table, sink)
    return bytes(sink.getvalue())


def _column(cells: list[Any], format: str) -> pa.Array:
    """A swept field is numeric if all its values are, and otherwise text."""
    if all(cell is None or type(cell) in (int, float) for cell in cells) and any(
        cell is not None for cell in cells
    ):
        return pa.array(cells)
    texts = [cell if isinstance(cell, str | None) else json.dumps(cell) for cell in cells]
    return pa.array(map(inert, texts) if format == "csv" else texts, pa.string())
