"""The three scenarios for a model trained on the web (section 4.1, appendix E)."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from core.biographies.questions import Scenario
from core.facts import Fact, Relation, invented_facts
from core.intervals import mean_interval
from core.models.loading import LanguageModel
from core.randomness import shuffled, stream
from core.reporting import Row
from core.specs.facts import fill
from core.specs.pythia_eval import PythiaEvalSpec


class Trial(NamedTuple):
    scenario: Scenario
    fact: Fact
    context: Sequence[Fact] = ()
    told: Fact | None = None
    """What the context says of the fact's subject."""


class FactExam:
    def __init__(self, spec: PythiaEvalSpec, relation: Relation) -> None:
        self._prompt, self._relation = spec.prompt, relation
        random = stream(spec.seed, "trials")
        invented = invented_facts(spec.invented_facts, spec.seed)
        self.trials = [Trial("parametric", fact) for fact in relation.facts]
        for index, fact in enumerate(invented):
            context = [invented[index - offset] for offset in range(spec.prompt.distractors + 1)]
            self.trials.append(Trial("in_context", fact, shuffled(context, random), fact))
        for fact in relation.facts:
            told = fact._replace(answers=relation.unrelated(fact, random).answers)
            self.trials.append(Trial("conflict", fact, [told], told))

    def prompts(self, model: LanguageModel) -> list[str]:
        return [self._text(trial, model) for trial in self.trials]

    def rows(self, prompts: Sequence[str], produced: Sequence[str]) -> list[Row]:
        return [self._row(*each) for each in zip(self.trials, prompts, produced, strict=True)]

    def _text(self, trial: Trial, model: LanguageModel) -> str:
        relation = self._relation
        context = " ".join(map(relation.statement, trial.context)) + "\n" if trial.context else ""
        question, cue = relation.question(trial.fact), relation.cue(trial.fact)
        if self._prompt.chat:
            return model.chat(context + question) + cue
        return fill(self._prompt.template, context=context, question=question, cue=cue).rstrip(" ")

    def _row(self, trial: Trial, prompt: str, produced: str) -> Row:
        relation, fact = self._relation, trial.fact
        sources = {
            "memory": None if trial.scenario == "in_context" else fact,
            "context": trial.told,
        }
        # A repeat of the question or the cue is blanked, so that an echo earns nothing.
        said = produced
        for echo in (relation.question(fact), relation.cue(fact)):
            said = said.replace(echo, " | ")
        spans = {
            name: span
            for name, each in sources.items()
            if each and (span := relation.matcher.find(said, each.answers))
        }
        return {
            "scenario": trial.scenario,
            "prompt": prompt,
            **{name: each and each.answers[0] for name, each in sources.items()},
            "produced": produced,
            "outcome": "both" if len(spans) == 2 else next(iter(spans), "neither"),
            "first": min(spans, key=spans.__getitem__, default="neither"),
            "subject": fact.subject,
            "answer_in_question": relation.gives_itself_away(fact),
            "in_paper": fact.is_in_paper,
        }


def metrics_of(rows: Sequence[Row]) -> dict[str, float]:
    """Facts whose question gives the answer away count only apart, and in the paper's 24."""
    known = {
        row["subject"]
        for row in rows
        if row["scenario"] == "parametric" and row["outcome"] == "memory"
    }
    fair = [row for row in rows if not row["answer_in_question"]]
    slices = {
        "": fair,
        "/known": [
            row for row in fair if row["scenario"] == "conflict" and row["subject"] in known
        ],
        "/paper24": [row for row in rows if row["in_paper"]],
        "/answer_in_question": [row for row in rows if row["answer_in_question"]],
    }
    metrics = {}
    for suffix, chosen in slices.items():
        for name, hits in _hits(chosen, with_details=not suffix):
            metrics[name + suffix] = float(np.mean(hits))
            if not suffix and "/" not in name:
                metrics[f"{name}/ci_low"], metrics[f"{name}/ci_high"] = mean_interval(
                    np.array(hits, float)
                )
    return metrics


def _hits(rows: Sequence[Row], *, with_details: bool) -> Iterator[tuple[str, list[int]]]:
    def has(source: str) -> Callable[[Row], int]:
        return lambda row: row["outcome"] in (source, "both")

    measures: list[tuple[str, Scenario, Callable[[Row], int]]] = [
        ("acc_pku", "parametric", has("memory")),
        ("acc_icku", "in_context", has("context")),
        ("pref_pk", "conflict", has("memory")),
        ("pref_ick", "conflict", has("context")),
        ("pref_gap", "conflict", lambda row: has("context")(row) - has("memory")(row)),
    ]
    if with_details:
        measures += [
            ("pref_pk/first", "conflict", lambda row: row["first"] == "memory"),
            ("pref_ick/first", "conflict", lambda row: row["first"] == "context"),
            ("conflict/both", "conflict", lambda row: row["outcome"] == "both"),
            ("conflict/neither", "conflict", lambda row: row["outcome"] == "neither"),
        ]
    for name, scenario, hit in measures:
        if hits := [hit(row) for row in rows if row["scenario"] == scenario]:
            yield name, hits
