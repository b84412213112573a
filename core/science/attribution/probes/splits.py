"""Splits that are disjoint by title, and macro-F1 with its interval."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowlab.core.basics.intervals import bootstrap
from knowlab.core.basics.randomness import shuffled, stream
from knowlab.core.science.attribution.prompts.labelled import Prompt
from knowlab.core.science.attribution.rows import ScoreColumns
from knowlab.core.science.attribution.states.extraction import Indices

Labels = NDArray[np.bool_]
"""True is parametric."""
PART_ENDS = (0.64, 0.80)


class Split(NamedTuple):
    train: Indices
    validation: Indices
    test: Indices


def labels_of(prompts: Sequence[Prompt]) -> Labels:
    return np.array([prompt.source == "parametric" for prompt in prompts], bool)


def title_ranks(prompts: Sequence[Prompt], seed: int, number: int) -> dict[str, float]:
    """Each title's place between 0 and 1, in a shuffle of the titles with its sources."""
    sources: dict[str, set[str]] = {}
    for prompt in prompts:
        sources.setdefault(prompt.title, set()).add(str(prompt.source))
    strata: dict[tuple[str, ...], list[str]] = {}
    for title in shuffled(sorted(sources), stream(seed, "split", number)):
        strata.setdefault(tuple(sorted(sources[title])), []).append(title)
    return {
        title: (place + 0.5) / len(titles)
        for titles in strata.values()
        for place, title in enumerate(titles)
    }


def split_by(ranks: dict[str, float], prompts: Sequence[Prompt]) -> Split:
    """64% of the titles to train on, 16% to validate on, and 20% to test on."""
    parts = np.digitize([ranks[prompt.title] for prompt in prompts], PART_ENDS)
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))


def is_held_out(ranks: dict[str, float], title: str) -> bool:
    """A test title, or one that the split has never seen."""
    return ranks.get(title, 1) >= PART_ENDS[-1]


def confusion(labels: Labels, predicted: Labels) -> NDArray[np.int64]:
    """One-hot over true negative, false positive, false negative and true positive: [..., 4]."""
    return np.eye(4, dtype=np.int64)[2 * labels + predicted]


def macro_f1(counts: NDArray[Any]) -> NDArray[np.float64]:
    """From sums of `confusion`. A class that is neither present nor predicted scores 0."""
    hits, misses = 2 * counts[..., [0, 3]], counts[..., [1, 2]].sum(-1, keepdims=True)
    scores: NDArray[np.float64] = (hits / np.maximum(hits + misses, 1e-9)).mean(-1)
    return scores


class Score(NamedTuple):
    macro_f1: float
    low: float
    high: float

    @property
    def row(self) -> ScoreColumns:
        return {"macro_f1": self.macro_f1, "low": self.low, "high": self.high}


def score(prompts: Sequence[Prompt], predictions: Sequence[tuple[Indices, Labels]]) -> Score:
    """The mean over splits. The interval resamples titles, each with its part in every split."""
    labels = labels_of(prompts)
    titles, title_of = np.unique([prompt.title for prompt in prompts], return_inverse=True)
    counts = np.zeros((len(titles), len(predictions), 4), np.int64)
    for number, (rows, predicted) in enumerate(predictions):
        np.add.at(counts[:, number], title_of[rows], confusion(labels[rows], predicted))

    def mean_f1(sums: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(macro_f1(sums.reshape(*sums.shape[:-1], -1, 4)).mean(-1))

    units = counts.reshape(len(titles), -1)
    is_tested = units.any(1)
    # A title of the usual size, with each of its prompts called wrongly, or rightly.
    by_label = counts[is_tested].mean(0).reshape(-1, 2, 2).sum(-1)  # [split, label]
    both = np.array([False, True])
    worst, best = ((by_label @ confusion(both, called)).ravel() for called in (~both, both))
    return Score(float(mean_f1(units.sum(0))), *bootstrap(units[is_tested], mean_f1, worst, best))
