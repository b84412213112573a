"""Jobs without the service: files, metrics and a writer's replies in one folder."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from knowlab.core.jobs.reporter import stage_json

# The folder may hold its owner's files too, so what is ours alone is under a name that says so.
OWN_FOLDER = ".knowlab-run"
METRICS = "metrics.json"
_must_stop: ContextVar[Callable[[], bool]] = ContextVar("must_stop", default=lambda: False)


@contextmanager
def stopping_when(condition: Callable[[], bool]) -> Iterator[None]:
    """In this block, a job saves its work and raises `Stopped` once the condition holds."""
    token = _must_stop.set(condition)
    try:
        yield
    finally:
        _must_stop.reset(token)


def saved_series(folder: Path) -> dict[str, dict[int, float]]:
    """Each metric's values by step."""
    saved = json.loads((folder / METRICS).read_bytes()) if (folder / METRICS).exists() else {}
    return {name: dict(points) for name, points in saved.items()}


class Folder:
    """The files of a run that was made without the service, or downloaded from it."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)

    def paths(self, under: str) -> list[str]:
        found = [self.root / under, *(self.root / under).rglob("*")]
        return sorted(path.relative_to(self.root).as_posix() for path in found if path.is_file())

    @contextmanager
    def open(self, path: str, *, without: str = "") -> Iterator[Path]:
        yield self.root / path


class LocalReporter:
    """Keeps a job's files and metrics in a folder. Given the same folder, a job goes on."""

    def __init__(self, folder: Path | str) -> None:
        self.saved = Folder(folder)
        self.folder = self.saved.root / OWN_FOLDER / "staging"
        self._committed_file = self.folder.with_name("committed.txt")
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.series = saved_series(self.saved.root)

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if math.isfinite(value):  # As in the service: JSON has no NaN.
                self.series.setdefault(name, {})[step] = float(value)

    def progress(self, stage: str, done: int, total: int) -> None:
        pass

    def commit(self, *paths: str, drop: Sequence[str] = ()) -> None:
        series = {name: list(points.items()) for name, points in self.series.items()}
        with self._committed_file.open("a", encoding="utf-8") as committed:
            committed.writelines(f"{path}\n" for path in paths)
        for path in (stage_json(self, METRICS, series), *paths):
            target = self.saved.root / path
            target.parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).replace(target)
        for path in drop:
            self._drop(self.saved.root / path)

    def adopt(self, path: str) -> None:
        pass

    def should_stop(self) -> bool:
        return _must_stop.get()()

    def _drop(self, dropped: Path) -> None:
        """Of a folder, only the files that a job has committed go."""
        if not dropped.is_dir():
            dropped.unlink(missing_ok=True)
            return
        for path in self._committed_file.read_text("utf-8").splitlines():
            if (file := self.saved.root / path).is_relative_to(dropped):
                file.unlink(missing_ok=True)
                with suppress(OSError):  # It ends at the first folder that is not empty.
                    os.removedirs(file.parent)


class LocalReplies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "cache" / "replies"

    def find(self, keys: Sequence[str]) -> dict[str, str]:
        files = {key: self._folder / key for key in keys}
        return {key: json.loads(file.read_bytes()) for key, file in files.items() if file.exists()}

    def add(self, key: str, reply: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / key).write_text(json.dumps(reply))

    def paid_for(self) -> int:
        return len(list(self._folder.glob("*")))
