"""Which code produced a result."""

import hashlib
import re
from functools import cache
from pathlib import Path

VERSION = "0.1.0"
# A change to these changes no result. Specs and datasets count by their resolved values.
NOT_SCIENCE = re.compile(
    r"(datasets|reports|store)/.*|basics/(errors|home|logs|settings)\.py|kinds/\w+/report\.py"
)


@cache
def source_hash(*plugin: Path) -> str:
    """A hash of the science's source and data, which also tells uncommitted changes apart.

    `plugin` is a further module's file, or a package's folders.
    """
    core, digest = Path(__file__).parents[1], hashlib.sha256()
    for root in (core, *plugin):
        for file in sorted([root, *root.rglob("*")]):
            name = file.relative_to(root).as_posix()
            is_noise = "__pycache__" in file.parts or (root == core and NOT_SCIENCE.fullmatch(name))
            if file.is_file() and not is_noise and file.name != "README.md":
                digest.update(name.encode() + file.read_bytes())
    return digest.hexdigest()[:16]
