"""Specs as text: JSON or YAML, within limits."""

import json
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from knowlab.core.basics.errors import Invalid, TooLarge

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 100_000
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class _DatesAsText(SafeConstructor):
    """`name: 2027-01-01` is a name."""


_DatesAsText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def parse_document(content: bytes) -> Any:
    """YAML 1.2, in which `4e-4` is a number and `no` is text, or JSON."""
    if len(content) > MAX_BYTES:
        raise TooLarge(f"A spec may have {MAX_BYTES:,} bytes at most; use a sweep or a dataset")
    try:
        try:
            value = json.loads(content, object_pairs_hook=without_repeats)
        except ValueError:
            value = _parse_yaml(content)
    except RecursionError:
        raise Invalid.at("", f"It nests deeper than {MAX_DEPTH} levels") from None
    _check_size(value)
    return value


def _parse_yaml(content: bytes) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _DatesAsText
    reader.max_depth = MAX_DEPTH + 1
    try:
        return reader.load(content)
    except MaxDepthExceededError:
        raise RecursionError from None
    except (YAMLError, ValueError, TypeError, AssertionError, KeyError, IndexError) as error:
        # The last five come from explicit tags and directives, such as `!!int x`.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise Invalid.at("", f"It is neither JSON nor YAML{where}: {cause}") from None


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise Invalid.at("", f"The key {key!r} is given twice; keep one")
        mapping[key] = value
    return mapping


def _check_size(document: Any) -> None:
    """Aliases are shared objects until they are walked, so this stops before they multiply."""
    pending, seen = [(document, 0)], 0
    while pending:
        value, depth = pending.pop()
        seen += 1
        if depth > MAX_DEPTH:
            raise Invalid.at("", f"It nests deeper than {MAX_DEPTH} levels")
        if isinstance(value, dict):
            pending += [(item, depth + 1) for pair in value.items() for item in pair]
        elif isinstance(value, list):
            pending += [(item, depth + 1) for item in value]
        elif isinstance(value, str):
            seen += len(value) // 100
            if UNSTORABLE.search(value):
                raise Invalid.at("", f"The text {value[:40]!a} has a NUL or a lone surrogate")
        elif not isinstance(value, int | float | None):
            raise Invalid.at("", "It may hold only text, numbers, booleans, lists and mappings")
        if seen + len(pending) > MAX_VALUES:
            raise Invalid.at("", f"With its aliases expanded it has over {MAX_VALUES:,} values")
