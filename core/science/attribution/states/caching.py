"""Slow stages, saved a chunk at a time: a resumed run goes on, and a later run reuses them."""

from collections.abc import Callable, Sequence
from typing import Any

from knowlab.core.basics.hashing import json_hash
from knowlab.core.basics.version import source_hash
from knowlab.core.jobs.reporter import Item, Reporter, read_json, stage_json, tracked

CHUNK_ITEMS = 256


def cache_folder(reporter: Reporter, stage: str, inputs: object) -> str:
    """A folder named by all that its content depends on, with what other runs have of it."""
    folder = f"cache/{stage.replace(' ', '-')}-{json_hash([source_hash(), inputs])[:24]}"
    reporter.adopt(folder)
    return folder


def cached_map(
    reporter: Reporter,
    stage: str,
    inputs: object,
    items: Sequence[Item],
    compute: Callable[[Sequence[Item]], list[Any]],
) -> list[Any]:
    """`compute` gives a JSON value for each item.

    `inputs` is what it depends on besides the items.
    """
    folder = cache_folder(reporter, stage, [inputs, items])
    saved, results = set(reporter.saved.paths(folder)), []
    starts = range(0, len(items), CHUNK_ITEMS)
    for start in tracked(reporter, stage, starts, len(starts)):
        path = f"{folder}/{start:07}.json"
        if path in saved:
            results += read_json(reporter.saved, path)
        else:
            chunk = compute(items[start : start + CHUNK_ITEMS])
            reporter.commit(stage_json(reporter, path, chunk))
            results += chunk
    return results
