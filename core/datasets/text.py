"""Bytes as text, and text as lines."""

import codecs
import re
from collections.abc import Iterator

from knowlab.core.basics.errors import Invalid
from knowlab.core.datasets.limits import Budget

# Python's codecs for domain names and source code. The first two take quadratic time.
NOT_FOR_FILES = {"punycode", "idna", "unicode-escape", "raw-unicode-escape"}
# Not `splitlines`, which also splits at characters that a cell or a JSON string may hold.
LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")


def decoded(content: bytes, encoding: str) -> str:
    try:
        if codecs.lookup(encoding).name in NOT_FOR_FILES:
            raise LookupError
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Invalid.at(
            "/encoding",
            f"Line {line} is not {error.encoding} text. Save the file as UTF-8, "
            "or give its encoding, such as cp1252 or utf-16",
        ) from None
    except (LookupError, ValueError):
        raise Invalid.at("/encoding", f"{encoding!r} is not an encoding of text files") from None


def lines_of(text: str, budget: Budget) -> Iterator[str]:
    """Each with its ending, and one at a time, so that the text is never held twice."""
    budget.lines.spend(text.count("\n") + text.count("\r") - text.count("\r\n"))
    return (line[0] for line in LINE.finditer(text))
