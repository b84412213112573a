"""A worker's scratch folder, and the removal of those that killed workers left."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from worker.hardware import try_lock


@contextmanager
def scratch_folder(root: Path, name: str) -> Iterator[Path]:
    """A folder is locked for as long as its worker lives."""
    root.mkdir(parents=True, exist_ok=True)
    with _opened(root) as guard:
        # Held, so that a worker starting beside this one can't take the new folder for a leftover.
        fcntl.flock(guard, fcntl.LOCK_EX)
        for folder in root.iterdir():
            with suppress(FileNotFoundError), _opened(folder) as other:
                if try_lock(other):
                    shutil.rmtree(folder, ignore_errors=True)
        (root / name).mkdir()
        own = os.open(root / name, os.O_RDONLY)
        try_lock(own)
    try:
        yield root / name
    finally:
        shutil.rmtree(root / name, ignore_errors=True)
        os.close(own)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
