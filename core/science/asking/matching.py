"""The one rule by which a name, such as a right answer, is found in a text.

The name's words must stand there whole and in order, whatever their case, accents and
punctuation. `words.py` says what a word is.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

from knowlab.core.basics.hashing import json_hash
from knowlab.core.science.asking.english import GRAMMAR_WORDS, ORDINARY_WORDS
from knowlab.core.science.asking.words import Span, Text, Words

__all__ = ["Matcher", "Span", "matches", "words_of"]

RULE_VERSION = 2
"""Raise it when the rule changes, so that no cached verdict of the old rule is reused."""

_POSSESSIVE_MARK = regex.compile(r"(?<=\w{3})['\u2019](?=s\b)")  # St. John's is St. Johns.
# "D. C" is one word at the end of a text, and two where a sentence goes on.
_DOT_BEFORE_LAST_LETTER = regex.compile(r"\.(?=\s\p{L}\p{M}*(?![\w.]))")

_read = lru_cache(maxsize=32)(Text)  # One text is often searched for several names in turn.


class _Form(NamedTuple):
    """A way in which a name may be written."""

    words: Words
    article: str
    """One that may come before the words."""
    other_words: frozenset[Words]
    """Spellings that differ from it only by case, yet mean something else: "it" beside "IT"."""
    sentence_ends: frozenset[int]

    def is_at(self, text: Text, start: int) -> bool:
        """Given that the text has the same words there."""
        end = start + len(self.words)
        return (
            text.spellings[start:end] not in self.other_words
            and text.can_begin(start)
            and text.can_end(end - 1)
            and _sentence_ends(text, start, end) <= self.sentence_ends
        )


def _sentence_ends(text: Text, start: int, end: int) -> frozenset[int]:
    return frozenset(index - start for index in range(start, end - 1) if text.ends_sentence(index))


def _can_lose_article(name: Text) -> bool:
    first, *rest = name.spellings
    if not rest or not name.original.lstrip().startswith(f"{first} "):
        return False
    if GRAMMAR_WORDS.issuperset(name.words) and not (rest[0].isupper() and len(rest[0]) > 1):
        return False  # The Who, unlike the WHO, is nothing without it.
    # In "A minor" it is a letter.
    return first.lower() in ("the", "an") or first == "a" or (first == "A" and len(rest) > 1)


def _other_words(spellings: Words) -> frozenset[Words]:
    """Case counts only for an acronym that spells a word, and for a name such as May or The Who."""
    match spellings:
        case [word] if word.isupper() and word.lower() in ORDINARY_WORDS:
            others = [word.lower(), word.title()]
        case [word] if word.istitle() and word.lower() in GRAMMAR_WORDS:
            others = [word.lower(), word.upper()]
        case ["The" | "the", word] if word.istitle() and word.lower() in GRAMMAR_WORDS:
            others = [f"The {word.upper()}", f"the {word.upper()}"]
        case _:
            others = []
    return frozenset(tuple(other.split()) for other in others) - {spellings}


def _form(name: Text) -> _Form:
    start = int(_can_lose_article(name))
    return _Form(
        name.words[start:],
        article=name.words[0] if start else "",
        other_words=_other_words(name.spellings[start:]),
        sentence_ends=_sentence_ends(name, start, len(name.words)),
    )


@lru_cache(maxsize=2**16)
def _forms(name: str) -> frozenset[_Form]:
    """Empty if the name has no words."""
    spellings = {name, _POSSESSIVE_MARK.sub("", name), _DOT_BEFORE_LAST_LETTER.sub("", name)}
    return frozenset(_form(text) for text in map(Text, spellings) if text.words)


class _Mention(NamedTuple):
    start: int
    end: int
    article: str

    def span(self, text: Text) -> Span:
        has_article = self.start > 0 and text.words[self.start - 1] == self.article
        return text.span(self.start - has_article, self.end)


class _Names:
    """An index of names, whose size doesn't slow a search."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted({names} if isinstance(names, str) else set(names))
        self._forms: dict[Words, list[_Form]] = defaultdict(list)
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for name in self.names:
            for form in _forms(name):
                self._forms[form.words].append(form)
                self._lengths[form.words[0]].add(len(form.words))
        self.most_words = max(map(len, self._forms), default=0)

    def mentions(self, text: Text, starts: range) -> Iterator[_Mention]:
        """In order, and the longest first of those that start together."""
        for start in starts:
            if lengths := self._lengths.get(text.words[start]):
                for length in sorted(lengths, reverse=True):
                    if start + length > len(text.words):
                        continue
                    for form in self._forms.get(text.words[start : start + length], ()):
                        if form.is_at(text, start):
                            yield _Mention(start, start + length, form.article)

    def wordless_spans(self, text: str) -> Iterator[Span]:
        """A name such as "∞" or "!!!" must stand by itself, or any punctuation might be it."""
        for name in self.names:
            if name.strip() and not _forms(name):
                forms = [unicodedata.normalize(form, name.strip()) for form in ("NFC", "NFD")]
                forms.append(name.strip())
                if found := regex.search(r"(?<![^\s*])\L<forms>(?![^\s*.,])", text, forms=forms):
                    yield Span(*found.span())


class Matcher:
    """Given all the names that may occur, it doesn't find "Sudan" in "South Sudan"."""

    def __init__(self, all_names: Iterable[str] = ()) -> None:
        self._known = _Names(all_names)

    @property
    def identity(self) -> str:
        return json_hash([RULE_VERSION, self._known.names])

    def find(self, text: str, names: Iterable[str]) -> Span | None:
        """The first mention of any of the names, and the longest of those that start there."""
        read, wanted = _read(text), _Names(names)
        spans = list(wanted.wordless_spans(text))
        for mention in wanted.mentions(read, range(len(read.words))):
            if not self._around(read, mention):
                spans.append(mention.span(read))
                break
        return min(spans, key=lambda span: (span.start, -span.end), default=None)

    def hidden_by(self, text: str, names: Iterable[str]) -> str | None:
        """The longer known name, as the text spells it, but for which `find` would find one."""
        read, wanted = _read(text), _Names(names)
        first = next(wanted.mentions(read, range(len(read.words))), None)
        if first and not self.find(text, wanted.names) and (longer := self._around(read, first)):
            return text[slice(*longer.span(read))]
        return None

    def _around(self, text: Text, inner: _Mention) -> _Mention | None:
        """A longer known name that has the mention inside it."""
        starts = range(max(0, inner.end - self._known.most_words), inner.start + 1)
        for outer in self._known.mentions(text, starts):
            if outer.end >= inner.end and outer.end - outer.start > inner.end - inner.start:
                return outer
        return None


def matches(text: str, answers: Iterable[str]) -> bool:
    """Whether the text has any of the answers. A single string is one answer.

    >>> matches("She was born in Lodz.", ["Łódź"])
    True
    >>> matches("It is 3.14.", ["3", "IT"])
    False
    """
    return Matcher().find(text, answers) is not None


def words_of(text: str) -> Words:
    """The text's words, in the form in which they are compared."""
    return _read(text).words
