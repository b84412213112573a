"""Folders that results are saved to. One never mixes two sources' results, and loses none.

A folder's record says what was saved there, and from which run or experiment. What a newcomer
would replace or be mistaken for moves to a folder under `earlier`. Other files are left alone.
"""

import json
import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock

from knowlab.core.basics.errors import Invalid

log = logging.getLogger(__name__)
RECORD, LOCK, EARLIER = ".knowlab.json", ".knowlab.lock", "earlier"
Part = Literal["report", "artifacts"]


class Delivery(NamedTuple):
    """The files or subfolders that come from one run or experiment, the `source`."""

    source: str
    run_ids: Collection[str]
    paths: Collection[str]


def locked(folder: Path) -> FileLock:
    """Other processes wait, and this one may take it again."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.resolve() / LOCK, is_singleton=True)


@contextmanager
def locked_json(folder: Path, name: str) -> Iterator[dict[str, Any]]:
    """A file's content, to be changed by one process at a time. An empty one is removed."""
    file, new = folder / name, folder / f"{name}.new"
    with locked(folder):
        content = json.loads(file.read_bytes()) if file.exists() else {}
        yield content
        if content:
            new.write_text(json.dumps(content), "utf-8")
            new.replace(file)
        else:
            file.unlink(missing_ok=True)


def saved_paths(folder: Path, part: Part, source: str | None = None) -> list[str]:
    """What the folder has of a part: from this source, or by default from any."""
    with locked_json(folder, RECORD) as record:
        saved = Delivery(**record[part]) if part in record else None
    return list(saved.paths) if saved and source in (None, saved.source) else []


@contextmanager
def receiving(
    folder: Path, part: Part, new: Delivery, may_stay: Callable[[str], bool] = lambda _: False
) -> Iterator[None]:
    """Make room, and keep other processes out while the caller writes.

    A file of the same name moves unless it `may_stay`, or is this source's own earlier report.
    """
    for path in new.paths:
        _require_inside(folder, path)
    with locked(folder):
        # Recorded first, so that what an interrupted command leaves is known as its source's.
        with locked_json(folder, RECORD) as record:
            for other_part, old in [(name, Delivery(**each)) for name, each in record.items()]:
                is_related = other_part != part and set(old.run_ids) & set(new.run_ids)
                if old.source != new.source and not is_related:
                    set_aside(folder, old.paths, old.source)
                    del record[other_part]
            own = set(record[part]["paths"] if part in record else [])
            refreshed = own if part == "report" else set()
            taken = (path for path in new.paths if (folder / path).exists())
            set_aside(folder, [p for p in taken if p not in refreshed and not may_stay(p)])
            record[part] = new._replace(paths=sorted({*own, *new.paths}))._asdict()
        yield


def set_aside(folder: Path, paths: Iterable[str], name: str = "files") -> None:
    if not (present := [path for path in paths if (folder / path).exists()]):
        return
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    target = next(f"{EARLIER}/{each}" for each in names if not (folder / EARLIER / each).exists())
    for path in present:
        _require_inside(folder, path)
        _require_inside(folder, f"{target}/{path}")
        moved = folder / target / path
        moved.parent.mkdir(parents=True, exist_ok=True)
        (folder / path).rename(moved)
        for parent in Path(path).parents[:-1]:
            if not (folder / parent).is_symlink() and not any((folder / parent).iterdir()):
                (folder / parent).rmdir()
    log.warning("Earlier results in %s have moved to %s", folder, folder / target)


def _require_inside(folder: Path, path: str) -> None:
    if Path(path).anchor or ".." in Path(path).parts:
        raise Invalid(f"{path!r} would land outside {folder}")
