"""Parquet, which a process of its own unpacks to JSON Lines.

Arrow aborts on some damaged files, and a file's own account of its sizes can't bound its memory:
a value that repeats is stored once. Neither may harm the service.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from knowlab.core.basics.errors import Invalid, TooLarge
from knowlab.core.basics.isolation import THRIFTY
from knowlab.core.datasets import limits
from knowlab.core.datasets.cells import BadCell, as_text
from knowlab.core.datasets.layout import Layout, Record
from knowlab.core.datasets.limits import Budget
from knowlab.core.datasets.nesting import Flattener
from knowlab.core.datasets.records import require_few_values

BATCH_ROWS = 64
MEMORY_BYTES = 2**30
EXIT_TOO_LARGE = 3


def read_parquet(file: IO[bytes], layout: Layout, budget: Budget) -> Iterator[Record]:
    with tempfile.TemporaryFile() as lines:
        _unpack_apart(file, lines)
        lines.seek(0)
        yield from Flattener(layout, budget).records(
            (f"Row {number}", _parsed(line.decode(errors="surrogatepass")))
            for number, line in enumerate(lines, start=1)
        )


def _unpack_apart(file: IO[bytes], lines: IO[bytes]) -> None:
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(limits.MAX_ROWS), str(limits.MAX_BYTES)],
        stdin=file,
        stdout=lines,
        stderr=subprocess.PIPE,
        env=os.environ | THRIFTY,
    )
    if done.returncode == EXIT_TOO_LARGE:
        raise TooLarge(
            f"A dataset may have at most {limits.MAX_ROWS:,} rows, and {limits.MAX_BYTES:,} bytes "
            "when unpacked; remove the columns that it does not use"
        )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
        raise Invalid.at("", f"The file is not Parquet, or is damaged ({cause[:200]})")


def _parsed(line: str) -> Any:
    require_few_values(line)
    return json.loads(line)


def _unpack(max_rows: int, max_bytes: int) -> None:
    """From standard input to standard output."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    file = pq.ParquetFile(sys.stdin.buffer, buffer_size=2**20, pre_buffer=False)
    if file.metadata.num_rows > max_rows:
        sys.exit(EXIT_TOO_LARGE)
    encoder, written = json.JSONEncoder(ensure_ascii=False, default=_written_out), 0
    for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
        # Widened as it is, a single-precision 1.1 would be 1.100000023841858.
        columns = [
            column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
            for column in batch.columns
        ]
        for row in pa.record_batch(columns, batch.schema.names).to_pylist():
            line = f"{encoder.encode(row)}\n".encode(errors="surrogatepass")
            if (written := written + len(line)) > max_bytes:
                sys.exit(EXIT_TOO_LARGE)
            sys.stdout.buffer.write(line)


def _written_out(value: Any) -> str:
    if isinstance(value, bytes):  # Some writers don't mark their text as text.
        return value.decode(errors="surrogateescape")
    with suppress(BadCell):
        return as_text(value)
    return str(value)


if __name__ == "__main__":
    try:
        _unpack(*map(int, sys.argv[1:]))
    except MemoryError:
        sys.exit(EXIT_TOO_LARGE)
