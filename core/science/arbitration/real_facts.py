"""The three scenarios for a model trained on the web (section 4.1, appendix E)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import NamedTuple, cast

import numpy as np

from knowlab.core.basics.intervals import FRACTION, mean_interval
from knowlab.core.basics.randomness import shuffled, stream
from knowlab.core.jobs.outputs import Metric
from knowlab.core.jobs.reporter import Row
from knowlab.core.science.arbitration.outputs import (
    ACC_ICKU,
    ACC_PKU,
    BOTH,
    NEITHER,
    PREF_GAP,
    PREF_ICK,
    PREF_PK,
    WordingRow,
)
from knowlab.core.science.arbitration.settings import Prompt
from knowlab.core.science.asking.asker import LINE, Answer, Asker, Question, worded
from knowlab.core.science.asking.facts import Fact, Relation, invented_facts
from knowlab.core.science.biographies.questions import Scenario
from knowlab.core.science.models.loading import LanguageModel
from knowlab.core.science.models.outputs import SkippedRow

SOURCES = ("memory", "context")


class Trial(NamedTuple):
    scenario: Scenario
    fact: Fact
    context: Sequence[Fact] = ()
    told: Fact | None = None
    """What the context says of the fact's subject."""

    @property
    def values(self) -> dict[str, Sequence[str]]:
        """A distractor counts as an answer, so that reciting the whole context earns nothing."""
        values = {
            "memory": () if self.scenario == "in_context" else self.fact.answers,
            "context": self.told.answers if self.told else (),
            "distractor": [fact.answers[0] for fact in self.context if fact != self.told],
        }
        return {label: spellings for label, spellings in values.items() if spellings}


class Asked(NamedTuple):
    trial: Trial
    wording: int
    """Its place among the templates, from 1."""
    question: Question


class FactEvaluator:
    """Each trial in each wording."""

    def __init__(self, relation: Relation, prompt: Prompt, invented_count: int, seed: int) -> None:
        self._prompt, self._relation = prompt, relation
        random, invented = stream(seed, "trials"), invented_facts(invented_count, seed)
        self.trials = [Trial("parametric", fact) for fact in relation.facts]
        for index, fact in enumerate(invented):
            context = [invented[index - offset] for offset in range(prompt.distractors + 1)]
            self.trials.append(Trial("in_context", fact, shuffled(context, random), fact))
        for fact in relation.facts:
            told = fact._replace(answers=relation.unrelated(fact, random).answers)
            self.trials.append(Trial("conflict", fact, [told], told))

    def asker(self, model: LanguageModel) -> Asker:
        ends_at = LINE if self._prompt.answer == "first" else None
        return Asker(model, self._prompt.max_new_tokens, self._relation.matcher, ends_at)

    def questions(self, asker: Asker) -> tuple[list[Asked], list[SkippedRow]]:
        """Those to ask, and the trials left out. One that fails in a wording is left out of all."""
        chat = asker.model if self._prompt.chat else None
        asked = [
            Asked(trial, wording, self._question(trial, template, chat))
            for trial, (wording, template) in product(
                self.trials, enumerate(self._prompt.templates, start=1)
            )
        ]
        obstacles = asker.obstacles([each.question.prompt for each in asked])
        skipped = {
            _name(each.trial): obstacle
            for each, obstacle in zip(asked, obstacles, strict=True)
            if obstacle
        }
        return (
            [each for each in asked if _name(each.trial) not in skipped],
            [{"row": name[:200], "reason": reason} for name, reason in skipped.items()],
        )

    def row(self, asked: Asked, answer: Answer) -> Row:
        (scenario, fact, *_), values = asked.trial, asked.question.values
        counted = answer.named if self._prompt.answer == "anywhere" else [answer.first]
        sources = [label for label in counted if label in SOURCES]
        hiders = (
            self._relation.matcher.hidden_by(answer.text, values[source])
            for source in SOURCES
            if source in values and source not in answer.named
        )
        return {
            "scenario": scenario,
            "wording": asked.wording,
            "prompt": asked.question.prompt,
            **{source: values[source][0] if source in values else None for source in SOURCES},
            "produced": answer.text,
            "outcome": "both" if len(sources) == 2 else next(iter(sources), "neither"),
            "first": answer.first or "neither",
            "taken_for_another_value": next(filter(None, hiders), None),
            "subject": fact.subject,
            "answer_in_question": self._relation.gives_itself_away(fact),
            "in_paper": fact.is_in_paper,
        }

    def _question(self, trial: Trial, template: str, chat: LanguageModel | None) -> Question:
        relation = self._relation
        question, cue = relation.question(trial.fact), relation.cue(trial.fact)
        context = " ".join(map(relation.statement, trial.context))
        prompt = worded(template, question, context, cue, chat)
        return Question(prompt, trial.values, echoes=(question, cue))


def _name(trial: Trial) -> str:
    return f"{trial.scenario}: {trial.fact.subject}"


class Measure(NamedTuple):
    scenario: Scenario
    of: Callable[[Row], int]


def _gave(source: str) -> Callable[[Row], int]:
    return lambda row: row["outcome"] in (source, "both")


HEADLINE = {
    ACC_PKU: Measure("parametric", _gave("memory")),
    ACC_ICKU: Measure("in_context", _gave("context")),
    PREF_PK: Measure("conflict", _gave("memory")),
    PREF_ICK: Measure("conflict", _gave("context")),
    NEITHER: Measure("conflict", lambda row: row["outcome"] == "neither"),
    PREF_GAP: Measure("conflict", lambda row: _gave("context")(row) - _gave("memory")(row)),
}
DETAILS = {
    PREF_PK.slice("first"): Measure("conflict", lambda row: row["first"] == "memory"),
    PREF_ICK.slice("first"): Measure("conflict", lambda row: row["first"] == "context"),
    BOTH: Measure("conflict", lambda row: row["outcome"] == "both"),
}


def metrics_of(rows: Sequence[Row]) -> dict[str, float]:
    """Facts whose question gives the answer away count only in slices."""
    fair = _fair(rows)
    metrics = dict(_means(fair, DETAILS))
    for metric, measure in HEADLINE.items():
        if by_fact := _means_by("subject", fair, measure):
            # Facts are resampled, because one fact's wordings go together.
            low, high = mean_interval(np.array(by_fact), metric.bounds or FRACTION)
            name = metric.name
            by_wording = _means_by("wording", fair, measure)
            metrics |= {
                name: fmean(by_fact),
                f"{name}/ci_low": low,
                f"{name}/ci_high": high,
                f"{name}/wording_min": min(by_wording),
                f"{name}/wording_max": max(by_wording),
            }
    recalled = (row for row in rows if row["scenario"] == "parametric" and _gave("memory")(row))
    known = {row["subject"] for row in recalled}
    slices = {
        "known": [row for row in fair if row["scenario"] == "conflict" and row["subject"] in known],
        "paper24": [row for row in rows if row["in_paper"]],
        "answer_in_question": [row for row in rows if row["answer_in_question"]],
        "all": list(rows),
    }
    for suffix, chosen in slices.items():
        metrics |= {f"{name}/{suffix}": mean for name, mean in _means(chosen, HEADLINE)}
    return metrics


def wordings_table(rows: Sequence[Row], templates: Sequence[str]) -> list[WordingRow]:
    table = []
    for wording, template in enumerate(templates, start=1):
        own = [row for row in _fair(rows) if row["wording"] == wording]
        means = {name.removeprefix("conflict/"): mean for name, mean in _means(own, HEADLINE)}
        table.append(cast(WordingRow, {"wording": template.replace("\n", "\\n"), **means}))
    return table


def _fair(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if not row["answer_in_question"]]


def _means(rows: Sequence[Row], measures: dict[Metric, Measure]) -> Iterator[tuple[str, float]]:
    for metric, measure in measures.items():
        for mean in _means_by("scenario", rows, measure):
            yield metric.name, mean


def _means_by(column: str, rows: Iterable[Row], measure: Measure) -> list[float]:
    groups = defaultdict(list)
    for row in rows:
        if row["scenario"] == measure.scenario:
            groups[row[column]].append(measure.of(row))
    return list(map(fmean, groups.values()))
