"""The folder of an embedded service, and of a client's login."""

import os
from pathlib import Path

ADMIN_TOKEN_FILE = "admin-token"


def home() -> Path:
    return Path(os.environ.get("KNOWLAB_HOME") or "~/.knowlab").expanduser()


def write_private(file: Path, text: str) -> None:
    """Readable by its owner alone, from the moment that it exists."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(mode=0o600)
    file.write_text(text, "utf-8")
