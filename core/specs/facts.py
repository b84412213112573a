"""Facts, and the sentences that ask for them and state them."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from core.errors import Fault
from core.specs.base import DatasetUse, Name, Section, Text
from core.specs.overlays import Overlay
from core.specs.prompts import template_faults


class Facts(Section):
    """Pairs of a subject and an object."""

    dataset: Name | None = None
    """The id of an uploaded dataset of facts. Null is the built-in capitals."""
    question: Text = "What is the capital of {subject}?"
    """Asks for the object. A dataset needs its own."""
    # After a bare "is", small models go on with "the capital of", and answer neither way.
    statement: Text = "The capital of {subject} is the city of {object}."
    """States a fact, with the subject before the object. A dataset needs its own."""
    limit: Annotated[int, Field(ge=2, le=500_000)] | None = None
    """Use a seeded sample of this many facts."""

    def datasets(self) -> Iterator[DatasetUse]:
        if self.dataset:
            yield "/facts/dataset", self.dataset, "facts"

    def faults(self) -> Iterator[Fault]:
        yield from template_faults("/facts/question", self.question, ["subject"])
        yield from template_faults("/facts/statement", self.statement, ["subject", "object"])
        if 0 <= self.statement.find("{object}") < self.statement.find("{subject}"):
            yield Fault(
                "/facts/statement",
                "Put {subject} before {object}: the model completes the words before the object",
            )


def missing_templates(given: Overlay) -> Iterator[Fault]:
    """Asking for the capital of a user's subjects would give numbers that mean nothing."""
    facts = given.get("facts") or {}
    for field in ("question", "statement"):
        if facts.get("dataset") and field not in facts:
            example = Facts.model_fields[field].default
            yield Fault(f"/facts/{field}", f"A dataset needs its own {field}, such as {example!r}")
