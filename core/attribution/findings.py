"""A model's answers to labelled prompts, and what a study of them has found."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from core.attribution.extraction import Extraction, extract
from core.attribution.probe import Probe, verdict
from core.attribution.prompts import Prompt
from core.attribution.states import Rows
from core.attribution.target import Target
from core.reporting import Reporter, Row, stage_examples, stage_table


@dataclass
class Findings:
    """What one model's study has found so far. A study that fails still has its counts."""

    step: int
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, list[Row]] = field(default_factory=dict)
    examples: list[Row] = field(default_factory=list)
    probe: Probe | None = None

    def commit(self, reporter: Reporter) -> None:
        paths = [stage_table(reporter, name, rows, self.step) for name, rows in self.tables.items()]
        paths += [stage_examples(reporter, self.examples, self.step)] if self.examples else []
        paths += self.probe.stage(reporter) if self.probe else []
        reporter.metrics(self.step, self.metrics)
        reporter.commit(*paths)


@dataclass(frozen=True)
class Answered:
    """Prompts with the model's answers, and which of them a probe learns from."""

    prompts: Sequence[Prompt]
    extraction: Extraction
    kept: Rows

    @classmethod
    def by(
        cls, target: Target, prompts: Sequence[Prompt], stage: str = "hidden states"
    ) -> "Answered":
        extraction = extract(target, [(prompt.text, prompt.answers) for prompt in prompts], stage)
        return cls(
            prompts,
            extraction,
            np.flatnonzero([bool(answer.match) for answer in extraction.answers]),
        )

    @property
    def kept_prompts(self) -> list[Prompt]:
        return [self.prompts[row] for row in self.kept]

    def example(self, row: int, name: str, parametric: float | None = None) -> Row:
        prompt, answer = self.prompts[row], self.extraction.answers[row]
        return {
            "set": name,
            "prompt": prompt.text,
            "expected": next(iter(prompt.answers), None),
            "produced": answer.text,
            "outcome": answer.match or "wrong",
            "source": prompt.source,
            **(dict.fromkeys(verdict(0)) if parametric is None else verdict(parametric)),
            "title": prompt.title,
        }
