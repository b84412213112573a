"""The spec of an evaluation of a published model over its revisions."""

import re
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from core.errors import Fault
from core.specs.base import (
    ModelSource,
    Precision,
    Preset,
    Revision,
    RunSpec,
    Section,
    Step,
    Text,
    is_commit,
)
from core.specs.facts import Facts, template_faults
from core.specs.overlays import Overlay

PYTHIA_LAST_STEP = 143_000
_EARLY_STEPS = [0, *(2**power for power in range(10))]
SCHEDULES = {
    "pythia_all": [*_EARLY_STEPS, *range(1000, PYTHIA_LAST_STEP + 1, 1000)],
    "pythia_log": [*_EARLY_STEPS, *(1000 * 2**power for power in range(8)), PYTHIA_LAST_STEP],
}


class Prompt(Section):
    """How a question is put."""

    template: Text = "{context}Q: {question}\nA: {cue}"
    """`{context}` is statements and a new line, or empty; `{cue}` is the statement's opening."""
    chat: bool = False
    """Ask in the model's chat template, and open its turn with the cue."""
    distractors: int = Field(2, ge=0, le=50)
    """Other invented facts in the in-context test."""
    max_new_tokens: int = Field(64, ge=1, le=1024)
    """An answer counts if it comes within this many greedy tokens."""


class PythiaEvalSpec(RunSpec):
    """Evaluate a causal language model on real and invented facts, over its revisions."""

    presets: ClassVar[dict[Preset, Overlay]] = {
        "smoke": {"facts": {"limit": 8}, "invented_facts": 8, "prompt": {"max_new_tokens": 8}}
    }

    kind: Literal["pythia_eval"] = "pythia_eval"
    """The job kind."""
    model: ModelSource
    """A model on the hub, or in the operator's model folder."""
    revisions: (
        Literal["pythia_all", "pythia_log"]
        | Annotated[list[Revision], Field(min_length=1, max_length=1000)]
    ) = ["main"]
    """A list, or a schedule: all 154 of Pythia's, or 20 log-spaced ones."""
    revision_steps: dict[str, Step] = Field({}, max_length=1000)
    """The training steps of revisions whose names don't give one, as `step1000` does."""
    facts: Facts = Facts()
    """The facts that the model may know."""
    invented_facts: int = Field(100, ge=1, le=10_000)
    """Seeded pairs of invented names, for the in-context test."""
    prompt: Prompt = Prompt()
    """How a question is put."""
    precision: Precision = "float32"
    """Half precision is faster on a GPU, but changes the answers of small Pythia models."""

    @classmethod
    def implied(cls, given: Overlay) -> Overlay:
        revision = given.get("model", {}).get("revision")
        return {"revisions": [revision]} if revision else {}

    @property
    def revision_names(self) -> list[str]:
        if isinstance(self.revisions, str):
            return [f"step{step}" for step in SCHEDULES[self.revisions]]
        return self.revisions

    def step_of(self, revision: str) -> int | None:
        if revision in self.revision_steps:
            return self.revision_steps[revision]
        if match := re.search(r"step[-_]?(\d{1,9})(?!\d)", revision):
            return int(match[1])
        if revision == "main" and re.fullmatch(
            r"EleutherAI/pythia-[\d.]+[mb](-deduped)?", self.model.hub or ""
        ):
            return PYTHIA_LAST_STEP
        return 0 if len(self.revision_names) == 1 else None

    @property
    def is_repeatable(self) -> bool:
        return bool(self.model.hub) and all(map(is_commit, self.revision_names))

    def datasets(self) -> Iterator[tuple[str, str, str]]:
        return self.facts.datasets()

    def faults(self) -> Iterator[Fault]:
        yield from self.model.faults("/model")
        yield from self.facts.faults()
        cue = ("cue",) if "{cue}" in self.prompt.template else ()
        yield from template_faults(
            "/prompt/template", self.prompt.template, "context", "question", *cue
        )
        if self.prompt.distractors >= self.invented_facts:
            yield Fault(
                "/invented_facts", f"Use more than the {self.prompt.distractors} distractors"
            )
        seen: dict[int, str] = {}
        for revision in self.revision_names:
            step = self.step_of(revision)
            if step is None:
                yield Fault(
                    "/revision_steps",
                    f"The name {revision!r} gives no training step; add it here, with its step",
                )
            elif step in seen:
                yield Fault(
                    "/revisions", f"{seen[step]} and {revision} are both step {step}; keep one"
                )
            else:
                seen[step] = revision
