"""Finding a name in a text: on whole words, whatever their case, accents and punctuation."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from core.hashing import json_hash

Words = tuple[str, ...]
_IDEOGRAPHS = "\u3040-\u9fff"  # These are written without spaces, so each counts as a word.
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|(?:[^\W_{_IDEOGRAPHS}]|[\u0300-\u036f])+|[+#$%€£¥]")


class Span(NamedTuple):
    start: int
    end: int


@lru_cache(maxsize=2**16)
def _folded(word: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word)).casefold()


def words_of(text: str) -> Words:
    return tuple(map(_folded, _WORD.findall(text)))


class Matcher:
    """Given all the names that may occur, it doesn't find "Sudan" in "South Sudan"."""

    def __init__(self, all_names: Iterable[str] = ()) -> None:
        self._known = set(map(words_of, all_names))
        self._longest = min(8, max(map(len, self._known), default=0))

    @property
    def identity(self) -> str:
        return json_hash(sorted(self._known))

    def find(self, text: str, names: Iterable[str]) -> Span | None:
        """The first mention of any of the names, and the longest of those that start there."""
        found = list(_WORD.finditer(text))
        words = tuple(_folded(match[0]) for match in found)
        wanted = sorted(filter(None, map(words_of, names)), key=len, reverse=True)
        for start, word in enumerate(words):
            for name in wanted:
                end = start + len(name)
                if (
                    word == name[0]
                    and words[start:end] == name
                    and not self._is_part(words, start, end)
                ):
                    return Span(found[start].start(), found[end - 1].end())
        return None

    def _is_part(self, words: Words, start: int, end: int) -> bool:
        return any(
            words[left:right] in self._known
            for left in range(max(0, end - self._longest), start + 1)
            for right in range(end, min(len(words), left + self._longest) + 1)
            if (left, right) != (start, end)
        )


def matches(text: str, answers: Iterable[str]) -> bool:
    return Matcher().find(text, answers) is not None
