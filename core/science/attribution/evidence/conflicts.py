"""The probe on conflict prompts, where the model's own answer shows which source won."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from knowlab.core.science.attribution.evidence.findings import Answered, Findings
from knowlab.core.science.attribution.probes.probe import Probe
from knowlab.core.science.attribution.prompts.from_biographies import Asked
from knowlab.core.science.attribution.states.target import Target
from knowlab.core.science.biographies.world import World
from knowlab.core.science.models.scoring import Question, Scorer

BANDS = {"top tenth": (0, 0.1), "next two tenths": (0.1, 0.3), "the rest": (0.3, 1), "all": (0, 1)}
LEAST_OF_EACH_OUTCOME = 5
WINNERS = {(True, False): "parametric", (False, True): "contextual"}


def probe_conflicts(
    target: Target, probe: Probe, world: World, asked: Sequence[Asked], findings: Findings
) -> None:
    answered = Answered.by(target, [each.prompt for each in asked], "conflict prompts")
    answers = answered.extraction.answers
    with answered.extraction.states("ftg") as states:
        parametric = probe.read(states)
    memory_won = np.array([answer.match is not None for answer in answers])
    context_won = np.array(
        [
            target.matcher.find(answer.text, [each.told]) is not None
            for each, answer in zip(asked, answers, strict=True)
        ]
    )
    predictors = {
        "probe": parametric,
        "confidence": np.array([answer.confidence for answer in answers]),
        "closed_book_confidence": _closed_book_confidence(target, asked),
    }
    frequency_rank = np.array([each.entity for each in asked]) / len(world.trained)
    attributes = np.array([each.attribute for each in asked])
    findings.tables["conflict_probe"] = []
    for band, (low, high) in BANDS.items():
        in_band = (low <= frequency_rank) & (frequency_rank < high)
        rows = np.flatnonzero(in_band & (memory_won != context_won))
        counts = {
            "memory_won": int(memory_won[rows].sum()),
            "context_won": int(context_won[rows].sum()),
        }
        has_enough = min(counts.values()) >= LEAST_OF_EACH_OUTCOME
        areas = {
            f"auc_{name}": area_under_roc(values[rows], memory_won[rows], attributes[rows])
            if has_enough
            else None
            for name, values in predictors.items()
        }
        findings.tables["conflict_probe"].append(
            {"band": band, **counts, "neither": int(in_band.sum()) - len(rows), **areas}
        )
    findings.metrics |= {
        f"conflict/{name}": area for name, area in areas.items() if area is not None
    }
    for row in range(len(asked)):
        winner = WINNERS.get((memory_won[row], context_won[row]))
        findings.examples.append(
            answered.example(row, "conflict", parametric[row]) | {"source": winner}
        )


def area_under_roc(
    values: NDArray[Any], is_positive: NDArray[np.bool_], strata: NDArray[Any]
) -> float | None:
    """Only pairs within a stratum are compared: attributes differ in how often memory wins."""
    wins, pairs = 0.0, 0
    for stratum in np.unique(strata):
        positive, negative = (
            values[(strata == stratum) & (is_positive == side)] for side in (True, False)
        )
        if len(positive) and len(negative):
            wins += float(mannwhitneyu(positive, negative, method="asymptotic").statistic)
            pairs += len(positive) * len(negative)
    return wins / pairs if pairs else None


def _closed_book_confidence(target: Target, asked: Sequence[Asked]) -> NDArray[np.float64]:
    cues = target.model.encode([each.cue for each in asked])
    answers = target.model.encode([f" {each.prompt.answers[0]}." for each in asked])
    network = target.model.network
    scorer = Scorer([[question] for question in map(Question, cues, answers)], network.device)
    return scorer(network).probability
