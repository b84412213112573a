"""The probed model: it answers prompts, and its answers are checked and located."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from core.attribution.caching import cached_map
from core.attribution.encoders import Synonyms
from core.matching import Matcher
from core.models.batching import Tokens
from core.models.generation import Completion, Decoder, Sampling
from core.models.loading import LanguageModel
from core.reporting import Reporter

Query = tuple[str, Sequence[str]]
"""A prompt, and its right answers."""
TEST_TOKENS = 32
FIRST_CLAUSE = re.compile(r"\s*(\w[^.,;:!?\n]*)")


class Answer(NamedTuple):
    text: str
    match: Literal["exact", "synonym"] | None
    last_token: int
    """The index of the entity's last token among the new ones; 0 if there is no match."""
    confidence: float
    """The probability of the first new token."""


@dataclass(frozen=True)
class Target:
    model: LanguageModel
    weights: str
    reporter: Reporter
    max_new_tokens: int
    matcher: Matcher = field(default_factory=Matcher)
    synonyms: Synonyms | None = None
    ends_at: str = "\n"
    """An answer is what comes before this. Later, models ask themselves new questions."""

    @property
    def identity(self) -> list[object]:
        """All that its answers depend on, besides the prompts."""
        synonyms = self.synonyms and (self.synonyms.identity, self.synonyms.threshold)
        return [
            self.weights,
            str(self.model.network.dtype),
            self.max_new_tokens,
            self.ends_at,
            self.matcher.identity,
            synonyms,
        ]

    def fit(self, prompts: Sequence[str], new_tokens: int = TEST_TOKENS) -> list[bool]:
        decoder = Decoder(self.model.network, max(new_tokens, self.max_new_tokens))
        return list(map(decoder.fits, self.model.encode(list(prompts))))

    def knows(
        self, tests: Sequence[Sequence[Query]], sampling: Sampling | None = None
    ) -> list[bool]:
        """Whether any of an item's tests brings out its answer. The first pass spares the rest."""
        decoder = Decoder(self.model.network, TEST_TOKENS, sampling=sampling)

        def passes(queries: Sequence[Query]) -> list[bool]:
            return [answer.match is not None for answer, _ in self.answer(queries, decoder)]

        known = [False] * len(tests)
        for turn in range(max(map(len, tests), default=0)):
            asked = [
                index for index, own in enumerate(tests) if not known[index] and turn < len(own)
            ]
            queries = [tests[index][turn] for index in asked]
            passed = cached_map(
                self.reporter,
                f"knowledge test {turn + 1}",
                [self.identity, sampling],
                queries,
                passes,
            )
            for index, result in zip(asked, passed, strict=True):
                known[index] = result
        return known

    def answer(self, queries: Sequence[Query], decoder: Decoder) -> list[tuple[Answer, Completion]]:
        def is_finished(index: int, tokens: Tokens) -> bool:
            text = self.model.decode(tokens)
            if self.ends_at in text.lstrip():
                return True
            # A name counts once it is closed: "Niger" may yet become "Nigeria".
            return (
                text.endswith((".", ",", "!"))
                and self.matcher.find(text, queries[index][1]) is not None
            )

        completions = decoder.complete(
            self.model.encode([prompt for prompt, _ in queries]), is_finished
        )
        texts = [self._cut(self.model.decode(completion.tokens)) for completion in completions]
        exact = [
            self.matcher.find(text, answers)
            for text, (_, answers) in zip(texts, queries, strict=True)
        ]
        near = self._synonym_ends(
            {
                i: (texts[i], queries[i][1][0])
                for i, span in enumerate(exact)
                if not span and queries[i][1]
            }
        )
        answers = []
        for index, (text, span, completion) in enumerate(
            zip(texts, exact, completions, strict=True)
        ):
            end = span.end if span else near.get(index, 0)
            match: Literal["exact", "synonym"] | None = (
                "exact" if span else "synonym" if end else None
            )
            answers.append(
                Answer(
                    text,
                    match,
                    self._token_at(completion.tokens, end),
                    completion.first_token_probability,
                )
            )
        return list(zip(answers, completions, strict=True))

    def _synonym_ends(self, unmatched: dict[int, tuple[str, str]]) -> dict[int, int]:
        """Where the first clause ends, of each text in which that is a synonym of the answer."""
        if not self.synonyms:
            return {}
        clauses = {
            index: clause
            for index, (text, _) in unmatched.items()
            if (clause := FIRST_CLAUSE.search(text))
        }
        verdicts = self.synonyms.are_synonyms(
            [(clause[1].strip(), unmatched[index][1]) for index, clause in clauses.items()]
        )
        return {
            index: len(clause.string[: clause.end()].rstrip())
            for (index, clause), is_same in zip(clauses.items(), verdicts, strict=True)
            if is_same
        }

    def _token_at(self, tokens: Tokens, end: int) -> int:
        """The token that completes the character before `end`.

        Half a character decodes to U+FFFD.
        """
        return bisect_left(
            range(len(tokens)),
            end,
            key=lambda last: len(self.model.decode(tokens[: last + 1]).rstrip("\ufffd")),
        )

    def _cut(self, text: str) -> str:
        end = text.find(self.ends_at, len(text) - len(text.lstrip()))
        return text if end < 0 else text[:end]
