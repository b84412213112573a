"""The spec of an evaluation of a published model over its revisions."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from pydantic import Field

from core.errors import Fault
from core.specs.base import DatasetUse, ModelSource, Precision, Preset, RunSpec, Text
from core.specs.facts import Facts
from core.specs.overlays import Overlay, merged
from core.specs.prompts import Templates, Wordings, wording_faults
from core.specs.revisions import Revisions, RevisionSteps, listed, step_faults

# Only the first repeats the context's words. The others are those with which small base and tuned
# models most often give one of the two answers; after a bare "A:", tuned ones often say nothing.
TEMPLATES = [
    "{context}Q: {question}\nA: {cue}",
    "Text: {context}\nQuestion: {question}\nShort answer:",
    "Statement: {context}\nQuestion: {question}\nExplanation:",
]
PAPERS_NEW_TOKENS = 64


class Prompt(Wordings):
    """How a question is put, and how its answer is read."""

    templates: Templates = TEMPLATES
    """The wordings, with `{context}`, `{question}` and `{cue}`. Each metric is their mean."""
    template: Text | None = None
    """One wording, in the place of `templates`."""
    answer: Literal["first", "anywhere"] = "first"
    """The first value that the answer's line names; or as in the paper, any in all its tokens."""
    distractors: int = Field(2, ge=0, le=50)
    """Other invented facts in the in-context test."""
    max_new_tokens: int = Field(32, ge=1, le=1024)
    """The longest answer. Left out with `answer: anywhere`, it is the paper's 64."""

    def faults(self, *, of_facts: bool = True) -> Iterator[Fault]:
        if self.template is None:
            yield from super().faults(of_facts=of_facts)
        elif self.templates == [self.template]:
            yield from wording_faults("/prompt/template", self.template, of_facts=of_facts)
        else:
            yield Fault("/prompt/template", "Give one of template and templates")


class PythiaEvalSpec(RunSpec):
    """Evaluate a causal language model on real and invented facts, over its revisions."""

    presets: ClassVar[dict[Preset, Overlay]] = {
        "smoke": {"facts": {"limit": 8}, "invented_facts": 8, "prompt": {"max_new_tokens": 16}}
    }

    kind: Literal["pythia_eval"] = "pythia_eval"
    """The job kind."""
    model: ModelSource
    """A model on the hub, or in the operator's model folder."""
    revisions: Revisions = ["main"]
    """A list; `all` whose names give a step; all 154 of Pythia's; or 20 log-spaced ones."""
    revision_steps: RevisionSteps = {}
    """The training steps of revisions whose names don't give one, as `step1000` does."""
    facts: Facts = Facts()
    """The facts that the model may know."""
    invented_facts: int = Field(100, ge=1, le=10_000)
    """Seeded pairs of invented names, for the in-context test."""
    prompt: Prompt = Prompt()
    """How a question is put, and how its answer is read."""
    precision: Precision = "float32"
    """Half precision is faster on a GPU, but changes the answers of small Pythia models."""

    @classmethod
    def implied(cls, given: Overlay) -> Overlay:
        implied: Overlay = {"prompt": {}}
        if revision := given.get("model", {}).get("revision"):
            implied["revisions"] = [revision]
        if template := given.get("prompt", {}).get("template"):
            implied["prompt"]["templates"] = [template]
        if given.get("prompt", {}).get("answer") == "anywhere":
            implied["prompt"]["max_new_tokens"] = PAPERS_NEW_TOKENS
        return implied

    @classmethod
    def upgraded(cls, stored: Overlay) -> Overlay:
        if "templates" in (prompt := stored["prompt"]):
            return stored
        template = "{context}{question}{cue}" if prompt["chat"] else prompt["template"]
        meant = {"template": template, "templates": [template], "answer": "anywhere"}
        return merged(stored, {"prompt": meant})

    @property
    def is_repeatable(self) -> bool:
        return self.model.is_fixed_at(listed(self.revisions))

    def datasets(self) -> Iterator[DatasetUse]:
        return self.facts.datasets()

    def faults(self) -> Iterator[Fault]:
        yield from self.model.faults("/model")
        yield from self.facts.faults()
        yield from self.prompt.faults()
        if self.prompt.distractors >= self.invented_facts:
            yield Fault(
                "/invented_facts", f"Use more than the {self.prompt.distractors} distractors"
            )
        yield from step_faults(self.model, listed(self.revisions), self.revision_steps)
