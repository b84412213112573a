"""Which code produced a result."""

import hashlib
from functools import cache
from pathlib import Path

VERSION = "0.1.0"
# A change to these changes no result. Specs and datasets count by their resolved values.
NOT_SCIENCE = {
    "__pycache__",
    "README.md",
    "datasets",
    "reports",
    "store",
    "errors.py",
    "home.py",
    "logs.py",
    "settings.py",
}


@cache
def source_hash() -> str:
    """A hash of the science's source and data, which also tells uncommitted changes apart."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for file in sorted(root.rglob("*")):
        name = file.relative_to(root)
        if file.is_file() and NOT_SCIENCE.isdisjoint(name.parts):
            digest.update(name.as_posix().encode() + file.read_bytes())
    return digest.hexdigest()[:16]
