"""Parquet. A value that repeats is stored once, so sizes are checked before it is written out."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from core.datasets import limits
from core.datasets.layout import Layout, Record
from core.datasets.limits import Allowance, Budget, require_at_most, require_unpacked_size
from core.datasets.nesting import Flattener
from core.errors import Invalid, first_line

BATCH_ROWS = 4096


def read_parquet(content: bytes, layout: Layout, budget: Budget) -> Iterator[Record]:
    return Flattener(layout, budget).records(
        (f"Row {number}", row) for number, row in enumerate(_rows(content), start=1)
    )


def _rows(content: bytes) -> Iterator[dict[str, Any]]:
    text_bytes = Allowance(limits.MAX_TEXT_BYTES, "bytes when unpacked")
    try:
        for batch in _batches(content):
            text_bytes.spend(sum(map(_written_out_size, batch.columns)))
            yield from batch.to_pylist()
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise Invalid.at(
            "", f"The file is not Parquet, or is damaged ({first_line(error)[:200]})"
        ) from None


def _batches(content: bytes) -> Any:
    metadata = pq.read_metadata(pa.BufferReader(content))
    require_at_most(metadata.num_rows, limits.MAX_ROWS, "rows")
    chunks = [
        (metadata.schema.column(column), metadata.row_group(group).column(column))
        for group in range(metadata.num_row_groups)
        for column in range(metadata.num_columns)
    ]
    require_at_most(
        sum(chunk.num_values for _, chunk in chunks),
        limits.MAX_VALUES,
        "values in a Parquet file; remove the columns that it does not use",
    )
    require_unpacked_size(
        sum(
            max(chunk.total_uncompressed_size, chunk.num_values * column.length)
            for column, chunk in chunks
        )
    )
    # Each value of this encoding may repeat most of the one before, so few are read at a time.
    longest = max(
        (
            chunk.total_uncompressed_size * chunk.num_values // max(metadata.num_rows, 1)
            for _, chunk in chunks
            if "DELTA_BYTE_ARRAY" in chunk.encodings
        ),
        default=1,
    )
    require_unpacked_size(longest)
    file = pq.ParquetFile(
        pa.BufferReader(content),
        metadata=metadata,
        read_dictionary={column.path for column, chunk in chunks if chunk.has_dictionary_page},
    )
    batch_rows = min(BATCH_ROWS, limits.MAX_BYTES // max(longest, 1))
    return file.iter_batches(batch_rows, use_threads=False)


def _written_out_size(array: Any) -> int:
    if isinstance(array, pa.ExtensionArray):
        return _written_out_size(array.storage)
    if pa.types.is_struct(array.type):
        return sum(map(_written_out_size, array.flatten()))
    if pa.types.is_nested(array.type):
        return _written_out_size(array.values)
    if pa.types.is_dictionary(array.type):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return int(pc.sum(lengths, min_count=0).as_py())
    return int(array.nbytes)
