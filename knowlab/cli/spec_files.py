"""A spec file, with the command line's changes and the local files that it names."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from knowlab.cli.datasets import say_unused_columns
from knowlab.client import ApiError, Client, Json
from knowlab.core.basics.errors import Invalid
from knowlab.core.specs.documents import parse_document
from knowlab.core.specs.overlays import merged, nested


def read_spec(file: Path, changes: Sequence[str]) -> Json:
    spec = parse_document(sys.stdin.buffer.read() if file == Path("-") else file.read_bytes())
    runs = spec.get("runs") if isinstance(spec, dict) else None
    if not isinstance(runs, list) or not all(isinstance(run, dict) for run in runs):
        raise Invalid(f"{file} must be a mapping whose `runs` is a list of runs; see the examples")
    for change in changes:
        key, equals, text = change.partition("=")
        if not key or not equals:
            raise Invalid(f"Write --set {change} as key=value, such as corpus.noise=0.05")
        _apply(spec, key, parse_document(text.encode()))
    return dict(spec)


def upload_named_files(client: Client, spec: Json, folder: Path) -> None:
    """Put its id in the place of each dataset that is given as a path. An id has no dot."""
    fields = {kind["name"]: kind["datasets"] for kind in client.get("/kinds")["items"]}
    for run in spec["runs"]:
        for field, kind in fields.get(str(run.get("kind")).strip().lower(), {}).items():
            section, _, key = field.rpartition(".")
            holder = run.get(section) if section else run
            if (
                isinstance(holder, dict)
                and isinstance(path := holder.get(key), str)
                and "." in path
            ):
                try:
                    dataset = client.upload(folder / Path(path).expanduser(), kind)
                except ApiError as error:
                    raise Invalid(f"{path}: {error}") from None
                say_unused_columns(dataset)
                holder[key] = dataset["id"]


def _apply(spec: Json, key: str, value: Any) -> None:
    """`name` is the experiment's, and `runs.NAME.key` one run's. Any other key is each run's."""
    runs = spec["runs"]
    chosen = list(range(len(runs)))
    if key == "name":
        spec["name"] = value
        return
    if key.startswith("runs."):
        which, _, key = key.removeprefix("runs.").partition(".")
        chosen = [index for index in chosen if which in (str(index), runs[index].get("name"))]
        if not chosen or not key:
            raise Invalid(
                f"--set runs.{which}.{key}: write runs.NAME.key, "
                "with a run's name or its place from 0"
            )
    for index in chosen:
        if isinstance(sweep := runs[index].get("sweep"), dict):
            sweep.pop(key, None)  # Or the sweep would win.
        is_swept = key.startswith("sweep.")
        runs[index] = merged(
            runs[index],
            {"sweep": {key.removeprefix("sweep."): value}} if is_swept else nested(key, value),
        )
