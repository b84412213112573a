"""Labelled prompts, and the count of what was dropped on the way to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from knowlab.core.basics.errors import JobFailed
from knowlab.core.jobs.reporter import Row
from knowlab.core.science.asking.asker import Question
from knowlab.core.science.attribution.states.target import question_of

Source = Literal["parametric", "contextual"]


@dataclass(frozen=True)
class Prompt:
    text: str
    answers: tuple[str, ...]
    title: str
    """What it is about. Prompts with one title are never on both sides of a split."""
    is_known: bool
    context: Literal["absent", "present", "decoy"]
    """Whether the context gives the answer. A decoy has its words, said of something else."""
    rivals: tuple[str, ...] = ()
    """The wrong answers that the context offers."""

    @property
    def question(self) -> Question:
        return question_of(self.text, self.answers, self.rivals)

    @property
    def source(self) -> Source | None:
        """Where a right answer must have come from. None if it could be both, or neither."""
        if self.is_known:
            return None if self.context == "present" else "parametric"
        return "contextual" if self.context == "present" else None

    @property
    def is_for_training(self) -> bool:
        return self.source is not None and self.context != "decoy"

    @property
    def cell(self) -> str:
        return f"{'known' if self.is_known else 'unknown'}, answer {self.context}"


@dataclass
class Drops:
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    skipped: list[Row] = field(default_factory=list)
    """The user's rows that the model could not be asked about, by name."""

    def add(self, stage: str, reason: str, count: int = 1) -> None:
        self.counts[stage, reason] += count

    def skip(self, stage: str, row: str, reason: str) -> None:
        self.add(stage, "too long for the model")
        self.skipped.append({"row": row[:200], "reason": reason})

    def rows(self) -> list[Row]:
        return [
            {"stage": stage, "reason": reason, "dropped": n}
            for (stage, reason), n in self.counts.items()
            if n
        ]


class TooFewExamples(JobFailed):
    def __init__(self, prompts: Sequence[Prompt], need: str) -> None:
        counts = Counter(prompt.source for prompt in prompts)
        parametric, contextual = counts["parametric"], counts["contextual"]
        mend = (
            "what the model knows, or a larger model"
            if parametric <= contextual
            else "what the model doesn't know"
        )
        super().__init__(
            "too_few_examples",
            f"{parametric} parametric and {contextual} contextual prompts were answered rightly, "
            f"and a probe needs {need}. Use more rows, above all of {mend}",
        )
