"""The specs in `examples/`, which ship in the wheel."""

from importlib.resources import files
from pathlib import Path


def example_specs() -> dict[str, str]:
    """Each one's YAML, by its path without the extension."""
    root = Path(str(files("knowlab.examples")))
    found = sorted(root.rglob("*.yaml"), key=lambda file: (len(file.parts), file))
    return {
        file.relative_to(root).with_suffix("").as_posix(): file.read_text("utf-8") for file in found
    }
