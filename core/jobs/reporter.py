"""How the science speaks to whatever runs it: a worker, or a notebook."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

import pyarrow.parquet

Row = dict[str, Any]
Datasets = Mapping[str, Sequence[Row]]
"""Rows, by the name that a spec gives them."""
Item = TypeVar("Item")


class Stopped(Exception):
    """The job was asked to stop, and has saved what it needs to go on later."""


class Files(Protocol):
    """What one run has saved. A path names a file, or a folder with all that is in it."""

    def paths(self, under: str) -> list[str]:
        """The saved files at or under a path, sorted."""

    def open(self, path: str, *, without: str = "") -> AbstractContextManager[Path]:
        """A local copy, which lasts for the `with` block. It may lack files named `without`."""


class Reporter(Protocol):
    folder: Path
    """Where the job writes files before it commits them."""

    @property
    def saved(self) -> Files:
        """What this run has committed, in this attempt or an earlier one."""

    def metrics(self, step: int, values: Mapping[str, float]) -> None: ...

    def progress(self, stage: str, done: int, total: int) -> None: ...

    def commit(self, *paths: str, drop: Sequence[str] = ()) -> None:
        """Save these files, and the metrics so far, all or none. The files leave `folder`.

        After an interruption, the job starts again with what its last commit left.
        """

    def adopt(self, path: str) -> None:
        """Add to `saved` what any other run has under `path`, which must name its own inputs."""

    def should_stop(self) -> bool: ...


class Replies(Protocol):
    """Where a writer's replies are kept, under a hash of its model and the conversation."""

    def find(self, keys: Sequence[str]) -> dict[str, str]: ...

    def add(self, key: str, reply: str) -> None: ...

    def paid_for(self) -> int:
        """How many this run has added, in all its attempts."""


def stop_if_asked(reporter: Reporter) -> None:
    if reporter.should_stop():
        raise Stopped


def staged(reporter: Reporter, path: str) -> Path:
    """Where to write a file that will be committed as `path`."""
    file = reporter.folder / path
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def stage_json(reporter: Reporter, path: str, value: object) -> str:
    staged(reporter, path).write_text(json.dumps(value, allow_nan=False), "utf-8")
    return path


def stage_examples(reporter: Reporter, rows: Sequence[Mapping[str, Any]], step: int = 0) -> str:
    """The prompts behind a step's numbers. All rows have the same keys."""
    path = f"examples/step-{step}.parquet"
    table = pyarrow.Table.from_pylist(rows)
    # A reader holds a whole page of the file, and a page has at least one batch.
    pyarrow.parquet.write_table(table, staged(reporter, path), write_batch_size=64)
    return path


def tracked(
    reporter: Reporter, stage: str, items: Iterable[Item], total: int, done_before: int = 0
) -> Iterator[Item]:
    """The items, with the progress reported, and a chance to stop, before each."""
    reporter.progress(stage, done_before, total)
    stop_if_asked(reporter)
    for done, item in enumerate(items, start=done_before + 1):
        yield item
        reporter.progress(stage, done, total)
        if done < total:
            stop_if_asked(reporter)


def read_json(files: Files, path: str) -> Any:
    with files.open(path) as file:
        return json.loads(file.read_bytes())


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a Retry-After header asks for, be it a number or a date."""
    asked = headers.get("Retry-After", "")
    try:
        if asked.isdecimal():
            return float(asked)
        return max(parsedate_to_datetime(asked).timestamp() - time.time(), 0)
    except ValueError:
        return None


def pause(reporter: Reporter, stage: str, seconds: float) -> None:
    ticks = math.ceil(seconds)
    for _ in tracked(reporter, stage, range(ticks), ticks):
        time.sleep(seconds / ticks)
