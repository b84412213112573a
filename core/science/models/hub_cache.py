"""What we read and tidy in the hub library's cache, by its documented layout."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import huggingface_hub as hub
import psutil
from filelock import FileLock

from knowlab.core.specs.base import is_commit

ORPHAN_SECONDS = 3600
LISTED_REVISIONS = "knowlab-revisions.txt"


@dataclass(frozen=True)
class CachedRepository:
    name: str

    @property
    def root(self) -> Path:
        return Path(hub.constants.HF_HUB_CACHE, f"models--{self.name.replace('/', '--')}").resolve()

    @property
    def blobs(self) -> Path:
        return self.root / "blobs"

    def snapshot(self, revision: str) -> Path | None:
        ref = self.root / "refs" / revision
        folder = self.root / "snapshots" / (ref.read_text() if ref.is_file() else revision)
        return folder if folder.is_dir() else None

    def folder_with(self, commit: str, names: Sequence[str]) -> Path | None:
        folder = self.snapshot(commit)
        return folder if folder and all((folder / name).is_file() for name in names) else None

    def revisions(self) -> list[str]:
        """Those that the hub last listed count too, or a sweep would silently be of a part."""
        listed = self.root / LISTED_REVISIONS
        known = listed.read_text("utf-8").splitlines() if listed.is_file() else []
        refs = self.root / "refs"
        names = (ref.relative_to(refs).as_posix() for ref in refs.rglob("*"))
        return sorted({*known, *filter(self.snapshot, names)})

    def list_revisions(self, names: Sequence[str]) -> None:
        self._write(self.root / LISTED_REVISIONS, "\n".join(names))

    def name_commit(self, commit: str, revision: str) -> None:
        """A download by commit leaves no ref, and without one its name is not found offline."""
        if not is_commit(revision):
            self._write(self.root / "refs" / revision, commit)

    def remove_own_partial_files(self) -> None:
        """Their names are random, but the library holds each open while it downloads."""
        for file in (Path(opened.path) for opened in psutil.Process().open_files()):
            if file.parent == self.blobs and file.suffix == ".incomplete":
                file.unlink(missing_ok=True)

    def remove_orphans(self) -> None:
        """The partial files of killed processes, which the library never takes up again.

        A live download holds its blob's lock. Some shared file systems grant any lock, hence
        the age too.
        """
        for file in self.blobs.glob("*.*.incomplete"):
            lock = self.root.parent / ".locks" / self.root.name / f"{file.name.split('.')[0]}.lock"
            with suppress(OSError), FileLock(lock, blocking=False):
                if time.time() - file.stat().st_mtime > ORPHAN_SECONDS:
                    file.unlink()

    def _write(self, file: Path, text: str) -> None:
        draft = self.root / f"draft-{uuid4().hex}"  # Many hosts may share the cache.
        with suppress(OSError):  # It may be read-only.
            file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text, "utf-8")
            draft.replace(file)
