"""Which code produced a result."""

import hashlib
from functools import cache
from pathlib import Path

VERSION = "0.1.0"


@cache
def source_hash() -> str:
    """A hash of the science's source and data, which also tells uncommitted changes apart."""
    root, digest = Path(__file__).parent, hashlib.sha256()
    for file in sorted(root.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            digest.update(file.relative_to(root).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()[:16]
