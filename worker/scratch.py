"""A worker's scratch folder, and the removal of those that killed workers left.

The root may be a disk that other people and hosts use. So a worker puts a label beside its folder,
and locks it for as long as it lives. Nothing without a label of this host's is ever removed.
"""

import fcntl
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from knowlab.worker.hardware import try_lock

LABEL_SUFFIX = ".knowlab"


@contextmanager
def scratch_folder(root: Path, name: str) -> Iterator[Path]:
    root.mkdir(parents=True, exist_ok=True)
    for label in root.glob(f"?*{LABEL_SUFFIX}"):
        with suppress(OSError):  # Another person's, or one that another worker has just removed.
            _remove_if_abandoned(label)
    folder, label = root / name, root / f"{name}{LABEL_SUFFIX}"
    folder.mkdir()
    with label.open("xb", buffering=0) as held:
        # Locked before it is written, or a worker starting beside this one could remove it.
        fcntl.flock(held, fcntl.LOCK_EX)
        held.write(_text_of(label))
        try:
            yield folder
        finally:
            _remove(label)


def _text_of(label: Path) -> bytes:
    # A shared disk may keep each host's locks apart, so only this host can tell that one is free.
    return f"{label.stem} is the scratch of a knowlab worker on {socket.gethostname()}\n".encode()


def _remove_if_abandoned(label: Path) -> None:
    text = _text_of(label)
    if label.is_file() and label.stat().st_size == len(text):
        with label.open("r+b") as opened:  # NFS locks only what is open for writing.
            if opened.read() == text and try_lock(opened.fileno()):
                _remove(label)


def _remove(label: Path) -> None:
    folder = label.with_suffix("")
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        label.unlink(missing_ok=True)
