"""The probe on conflict prompts, where the model's own answer shows which source won."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from knowlab.core.science.attribution.probes.probe import Probe
from knowlab.core.science.attribution.probes.splits import is_held_out
from knowlab.core.science.attribution.prompts.from_biographies import BiographyPrompt
from knowlab.core.science.attribution.prompts.labelled import Answered
from knowlab.core.science.attribution.rows import ConflictRow, Example, Source
from knowlab.core.science.attribution.states.target import Target
from knowlab.core.science.models.scoring import Question, Scorer

BANDS = {"top tenth": (0, 0.1), "next two tenths": (0.1, 0.3), "the rest": (0.3, 1), "all": (0, 1)}
LEAST_OF_EACH_OUTCOME = 5
WINNERS: dict[tuple[bool, bool], Source] = {
    (True, False): "parametric",
    (False, True): "contextual",
}


def probe_conflicts(
    target: Target, probe: Probe, conflicts: Sequence[BiographyPrompt], ranks: dict[str, float]
) -> tuple[list[ConflictRow], list[Example]]:
    """A row for each band of frequency, the last of which has all held-out entities."""
    asked = [each for each in conflicts if is_held_out(ranks, each.prompt.title)]
    answered = Answered.by(target, [each.prompt for each in asked], "conflict prompts")
    answers, parametric = (
        answered.extraction.answers,
        probe.read_all(answered.extraction)["layer_lr"],
    )
    memory_won = np.array([answer.match is not None for answer in answers])
    context_won = np.array(
        [
            target.matcher.find(answer.text, [each.told]) is not None
            for each, answer in zip(asked, answers, strict=True)
        ]
    )
    confidence = np.array([answer.confidence for answer in answers])
    closed_book_confidence = _closed_book_confidence(target, asked)
    frequency_rank = np.array([each.frequency_rank for each in asked])
    attributes = np.array([each.attribute for each in asked])

    def row_of(band: str, low: float, high: float) -> ConflictRow:
        in_band = (low <= frequency_rank) & (frequency_rank < high)
        rows = np.flatnonzero(in_band & (memory_won != context_won))
        memory_wins, context_wins = int(memory_won[rows].sum()), int(context_won[rows].sum())

        def area(values: NDArray[Any]) -> float | None:
            if min(memory_wins, context_wins) < LEAST_OF_EACH_OUTCOME:
                return None
            return area_under_roc(values[rows], memory_won[rows], attributes[rows])

        return {
            "band": band,
            "memory_won": memory_wins,
            "context_won": context_wins,
            "neither": int(in_band.sum()) - len(rows),
            "auc_probe": area(parametric),
            "auc_confidence": area(confidence),
            "auc_closed_book_confidence": area(closed_book_confidence),
        }

    return [row_of(band, *bounds) for band, bounds in BANDS.items()], [
        answered.example(row, "conflict", parametric[row]) | {"source": WINNERS.get(outcome)}
        for row, outcome in enumerate(zip(memory_won, context_won, strict=True))
    ]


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


def _closed_book_confidence(
    target: Target, asked: Sequence[BiographyPrompt]
) -> NDArray[np.float64]:
    cues = target.model.encode([each.cue for each in asked])
    answers = target.model.encode([f" {each.prompt.answers[0]}." for each in asked])
    network = target.model.network
    groups = [[question] for question in map(Question, cues, answers)]
    return Scorer(groups, network.device, target.reporter)(network).probability
