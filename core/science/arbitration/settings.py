"""What a spec says of calibration, and of how a published model is asked."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from knowlab.core.basics.errors import Fault
from knowlab.core.science.asking.settings import Templates, Wordings, wording_faults
from knowlab.core.science.biographies.settings import SampleSize
from knowlab.core.specs.base import Section, Text


class Calibration(Section):
    """Preference under conflict against confidence (Figure 6)."""

    entities: SampleSize = "all"
    """Trained entities to bin."""
    bins: int = Field(10, ge=2, le=100)
    """Bins of equal width between 0 and 1."""


# Only the first repeats the context's words. The others are those with which small base and tuned
# models most often give one of the two answers; after a bare "A:", tuned ones often say nothing.
TEMPLATES = [
    "{context}Q: {question}\nA: {cue}",
    "Text: {context}\nQuestion: {question}\nShort answer:",
    "Statement: {context}\nQuestion: {question}\nExplanation:",
]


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
