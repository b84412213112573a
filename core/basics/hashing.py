"""SHA-256 hashes, as hexadecimal text."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def file_hash(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def json_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def json_list_hash(items: Iterable[Any]) -> str:
    """Their `json_hash`, with only one item's JSON in memory at a time."""
    digest = hashlib.sha256(b"[")
    for index, item in enumerate(items):
        digest.update(f"{', ' if index else ''}{json.dumps(item, sort_keys=True)}".encode())
    digest.update(b"]")
    return digest.hexdigest()
