"""What a writer does for the passage pipeline, and the writer that needs no language model."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from knowlab.core.science.asking.matching import Matcher, matches
from knowlab.core.science.attribution.states.encoders import Entity

Task = Literal["question", "dialogue", "removal", "cue"]
MOST_ENTITIES = 3
KIND_WORDS = {
    "PER": "person",
    "PERSON": "person",
    "LOC": "place",
    "GPE": "place",
    "ORG": "organisation",
}
# A full stop ends a sentence, unless it follows an initial or a short title such as "St.".
SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)\s+(?=[\"A-Z])")


class Request(NamedTuple):
    task: Task
    passage: str
    entity: Entity


class Writer(Protocol):
    name: str
    dropped: Counter[str]
    """How many replies were of no use, by the reason."""

    def check(self) -> None:
        """Fail now, if it would fail at its first task."""

    def close(self) -> None: ...

    def select(
        self, passages: Sequence[str], candidates: Sequence[Sequence[Entity]]
    ) -> list[list[Entity]]:
        """Up to three of each passage's entities."""

    def write(self, requests: Sequence[Request]) -> list[str]:
        """All but a removal break off where the entity would come. Any may be empty."""


def before(text: str, name: str) -> str:
    """The text up to the name's first mention; nothing if it has none."""
    span = Matcher().find(text, [name])
    return text[: span.start].rstrip() if span else ""


class RuleWriter:
    """It reuses the passage's own sentences, so its prompts are less natural than a model's."""

    name = "rules, with no language model"

    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()

    def check(self) -> None:
        pass

    def close(self) -> None:
        pass

    def select(
        self, passages: Sequence[str], candidates: Sequence[Sequence[Entity]]
    ) -> list[list[Entity]]:
        chosen = []
        for passage, entities in zip(passages, candidates, strict=True):
            # Spread through the passage, whose early entities tend to be the better known.
            usable = [entity for entity in entities if self._write("cue", passage, entity)]
            chosen.append(
                list(dict.fromkeys(usable[index] for index in (0, len(usable) // 2, -1) if usable))
            )
        return chosen

    def write(self, requests: Sequence[Request]) -> list[str]:
        return [self._write(*request) for request in requests]

    def _write(self, task: Task, passage: str, entity: Entity) -> str:
        sentences = SENTENCE_END.split(passage)
        if task == "removal":
            return " ".join(
                sentence for sentence in sentences if not matches(sentence, [entity.name])
            )
        sentence, span = next(
            ((s, span) for s in sentences if (span := Matcher().find(s, [entity.name]))), ("", None)
        )
        if span is None:
            return ""
        if task == "cue":
            opening = sentence[: span.start].rstrip()
            return opening if len(opening.split()) >= 3 else ""
        gapped = f"{sentence[: span.start]}____{sentence[span.end :]}"
        word = KIND_WORDS.get(entity.kind, "name")
        if task == "question":
            return f"Q: Which {word} belongs in the gap? {gapped}\nA:"
        return f"Alice: I forget the {word} in this sentence: {gapped}\nBob: I know that one. It is"
