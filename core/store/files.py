"""A run's artifacts, as the files that the science and the reports read."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from knowlab.core.basics.errors import JobFailed, NotFound
from knowlab.core.basics.hashing import file_hash
from knowlab.core.store import artifacts
from knowlab.core.store.database import Database
from knowlab.core.store.objects import Objects
from knowlab.core.store.tables import Artifact

Retry = Callable[[Callable[[], Any]], Any]


class StoredFiles:
    def __init__(
        self,
        database: Database,
        objects: Objects,
        run_id: str,
        scratch: Path | None = None,
        retry: Retry = lambda action: action(),
    ) -> None:
        self._database, self._objects, self._run_id = database, objects, run_id
        self._scratch, self._retry = scratch, retry

    def paths(self, under: str) -> list[str]:
        return [artifact.path for artifact in self._retry(partial(self._listed, under))]

    @contextmanager
    def open(self, path: str, *, without: str = "") -> Iterator[Path]:
        if not (found := self._retry(partial(self._listed, path))):
            raise NotFound(f"Run {self._run_id} has no artifact {path!r}")
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            for artifact in found:
                file = Path(folder, artifact.path)
                if not fnmatch(file.name, without):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    self._retry(partial(self._objects.get, artifact.key, file))
                    if file_hash(file) != artifact.sha256:
                        raise JobFailed(
                            "corrupt_artifact",
                            f"{artifact.path} of run {self._run_id} has changed in the store",
                        )
            yield Path(folder, path)

    def _listed(self, under: str) -> list[Artifact]:
        with self._database.reading() as session:
            return list(artifacts.listed(session, self._run_id, under))
