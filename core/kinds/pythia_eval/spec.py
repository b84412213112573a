"""The spec of an evaluation of a published model over its revisions."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from pydantic import Field

from knowlab.core.basics.errors import Fault
from knowlab.core.basics.settings import Precision
from knowlab.core.science.arbitration.settings import Prompt
from knowlab.core.science.asking.settings import Facts
from knowlab.core.specs.base import ModelSource, Preset, RunSpec
from knowlab.core.specs.overlays import Overlay, merged
from knowlab.core.specs.revisions import Revisions, RevisionSteps, listed, step_faults

PAPERS_NEW_TOKENS = 64


class PythiaEvalSpec(RunSpec):
    """Evaluate a causal language model on real and invented facts, over its revisions."""

    dataset_fields: ClassVar = {"facts.dataset": "facts"}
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

    def faults(self) -> Iterator[Fault]:
        yield from self.model.faults("/model")
        yield from self.facts.faults()
        yield from self.prompt.faults()
        if self.prompt.distractors >= self.invented_facts:
            yield Fault(
                "/invented_facts", f"Use more than the {self.prompt.distractors} distractors"
            )
        yield from step_faults(self.model, listed(self.revisions), self.revision_steps)
