"""A model's answers to labelled prompts, and what a study of them has found."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from knowlab.core.basics.errors import JobFailed
from knowlab.core.jobs.reporter import Reporter, Row, stage_examples, stage_table
from knowlab.core.science.attribution.probes.probe import Probe, probed_steps, verdict
from knowlab.core.science.attribution.prompts.labelled import Prompt, TooFewExamples
from knowlab.core.science.attribution.states.extraction import Extraction, extract
from knowlab.core.science.attribution.states.shards import Rows
from knowlab.core.science.attribution.states.target import Target

log = logging.getLogger(__name__)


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


@contextmanager
def recorded(step: int, reporter: Reporter, *, may_be_gap: bool) -> Iterator[Findings]:
    """Commits a study. One with too few examples leaves its counts, as a gap or as a failure."""
    findings = Findings(step)
    try:
        yield findings
    except TooFewExamples as gap:
        if not may_be_gap:
            findings.tables.pop("revisions", None)  # It would mark the revision as finished.
            findings.commit(reporter)
            raise
        log.warning("No probe at step %d: %s", step, gap)
    findings.commit(reporter)


def require_a_probe(reporter: Reporter, studied: str, mend: str) -> None:
    if not probed_steps(reporter.saved):
        raise JobFailed(
            "too_few_examples",
            f"No {studied} answered enough prompts of both sources; "
            f"the report's probe_dataset has the counts. {mend}",
        )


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
        extraction = extract(target, [prompt.question for prompt in prompts], stage)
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
            "states": self.extraction.address(row),
        }
