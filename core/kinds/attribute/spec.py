"""The spec of applying a probe."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field

from knowlab.core.basics.errors import Fault
from knowlab.core.science.asking.settings import Wordings
from knowlab.core.science.attribution.settings import Classifier
from knowlab.core.specs.base import ModelSource, Name, RunSource, RunSpec, Text
from knowlab.core.specs.overlays import Overlay


class AttributeSpec(RunSpec):
    """Answer your own prompts, each with the probability that the answer is parametric."""

    parent_field: ClassVar[str] = "probe"
    parent_kinds: ClassVar[tuple[str, ...]] = ("probe",)
    dataset_fields: ClassVar = {"dataset": "qa"}

    kind: Literal["attribute"] = "attribute"
    """The job kind."""
    probe: RunSource
    """The run that trained the probe."""
    classifier: Classifier = "layer_lr"
    """Which of its probes. All read the first token of generation."""
    prompts: list[Text] = Field([], max_length=10_000)
    """Prompts, each ending where the answer begins."""
    dataset: Name | None = None
    """The id of a `qa` dataset to take the prompts from instead."""
    prompt: Wordings = Wordings()
    """How they are asked: once in each wording. Left out, `chat` is as it was for the probe."""
    model: ModelSource | None = None
    """The model that answers. Null is the probe's own."""
    transfer: bool = False
    """Allow a model other than the probe's own. It must have the same depth and width."""
    max_new_tokens: int = Field(16, ge=1, le=1024)
    """The longest answer."""

    @classmethod
    def inherited(cls, parent: Any, given: Overlay) -> Overlay:
        return {"resources": parent.resources.model_dump(), "prompt": {"chat": parent.prompt.chat}}

    @property
    def is_repeatable(self) -> bool:
        return not self.model or self.model.is_fixed

    def faults(self) -> Iterator[Fault]:
        if bool(self.prompts) == bool(self.dataset):
            yield Fault("/prompts", "Give exactly one of prompts and dataset")
        yield from self.prompt.faults(of_facts=False)
        if self.model:
            yield from self.model.faults("/model")
