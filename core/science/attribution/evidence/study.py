"""From a model's answers to trained classifiers, with their held-out scores and controls."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.randomness import stream
from knowlab.core.jobs.reporter import stop_if_asked, tracked
from knowlab.core.science.attribution.evidence.controls import control_scores
from knowlab.core.science.attribution.probes.classifiers import (
    Fitted,
    Fitter,
    Weights,
    fit_final_layer,
    layer_weights,
    probabilities,
)
from knowlab.core.science.attribution.probes.probe import Probe
from knowlab.core.science.attribution.probes.splits import (
    Labels,
    Score,
    labels_of,
    score,
    split_by,
    title_ranks,
)
from knowlab.core.science.attribution.prompts.labelled import Answered
from knowlab.core.science.attribution.rows import (
    Example,
    GridRow,
    LayerWeightRow,
    MatrixRow,
    PcaRow,
    ScoreRow,
)
from knowlab.core.science.attribution.settings import CLASSIFIERS, POSITIONS, Classifier, Probes
from knowlab.core.science.attribution.states.encoders import Embedder
from knowlab.core.science.attribution.states.extraction import States

log = logging.getLogger(__name__)
PCA_ROWS = 200


class Trained(NamedTuple):
    """The first split's classifiers, by position and kind, and the scores over all splits."""

    classifiers: dict[str, Weights]
    scores: dict[str, Score]
    controls: dict[str, Score]
    grid: list[GridRow]
    layer_weights: list[LayerWeightRow]
    pca: list[PcaRow]
    examples: dict[int, Example]
    """Of the prompts that were kept, by their row."""

    def score_rows(self) -> list[ScoreRow]:
        """The probes before the controls."""
        scores = sorted((self.scores | self.controls).items(), key=lambda item: "/" not in item[0])
        return [{"probe": name, **each.row} for name, each in scores]


class Study:
    def __init__(
        self, answered: Answered, settings: Probes, seed: int, *, splits_all_titles: bool
    ) -> None:
        """The splits' shares are of all titles, or else of those that a kept prompt has."""
        self._answered, self._settings, self._seed = answered, settings, seed
        self._prompts, self._reporter = answered.kept_prompts, answered.target.reporter
        self._labels = labels_of(self._prompts)
        ranked = answered.prompts if splits_all_titles else self._prompts
        ranks = [title_ranks(ranked, seed, n) for n in range(settings.splits)]
        self._splits = [split_by(each, self._prompts) for each in ranks]
        # Dropped titles are held out at the same rate, or wrong answers would count for too much.
        dropped = [prompt for prompt in answered.prompts if prompt.title not in ranks[0]]
        self.ranks = title_ranks(dropped, seed, 0) | ranks[0]

    def too_few_examples(self) -> JobFailed | None:
        """Why no probe can be trained, if none can."""
        parametric, contextual = self._labels.sum(), (~self._labels).sum()
        if min(parametric, contextual) < (least := self._settings.min_class_size):
            need = f"{least} of each (probes.min_class_size)"
        elif any(len(set(self._labels[part])) < 2 for split in self._splits for part in split):
            need = "both sources among the titles of each part of a split"
        else:
            return None
        mend = "knows, or a larger model" if parametric <= contextual else "doesn't know"
        return JobFailed(
            "too_few_examples",
            f"{parametric} parametric and {contextual} contextual prompts were answered rightly, "
            f"and a probe needs {need}. Use more rows, above all of what the model {mend}",
        )

    def train(self, embedder: Embedder | None) -> Trained:
        classifiers: dict[str, Weights] = {}
        scores: dict[str, Score] = {}
        searched: dict[str, Fitted] = {}
        count = len(self._splits)
        total = len(POSITIONS) * len(CLASSIFIERS) * count
        for position in POSITIONS:
            with self._answered.extraction.states(position) as all_states:
                states = all_states[self._answered.kept]
                for kind in CLASSIFIERS:
                    name, done = f"{position}/{kind}", len(classifiers) * count
                    numbers = tracked(self._reporter, "training probes", range(count), total, done)
                    if kind == "final_lr":
                        parts = (self._splits[number].train for number in numbers)
                        fits = [fit_final_layer(states[rows], self._labels[rows]) for rows in parts]
                    else:
                        best = [self._fitter(kind, states, self._labels, n).best() for n in numbers]
                        searched[name], fits = best[0], [fitted.weights for fitted in best]
                    classifiers[name], scores[name] = fits[0], self._score(kind, fits, states)
                    log.info("%s: macro-F1 %.3f", name, scores[name].macro_f1)
                if position == "ftg":
                    scores["shuffled_labels"] = self._shuffled(searched["ftg/layer_lr"], states)
                    pca = list(self._pca(states))
                    examples = dict(self._examples(classifiers["ftg/layer_lr"], states))
        self._reporter.progress("controls", 0, 1)
        controls = control_scores(self._answered, self.ranks, embedder)
        grid: list[GridRow] = [
            {"probe": name, **hyperparameters, "epoch": epoch, "validation_f1": merit[0]}
            for name, (merit, hyperparameters, epoch, _) in searched.items()
        ]
        mixtures: list[LayerWeightRow] = [
            {"probe": name, "layer": layer, "weight": weight}
            for name in searched
            for layer, weight in enumerate(layer_weights(classifiers[name])[0].tolist())
        ]
        return Trained(classifiers, scores, controls, grid, mixtures, pca, examples)

    def _fitter(self, kind: Classifier, states: States, labels: Labels, number: int) -> Fitter:
        split, seed = self._splits[number], self._seed + number
        after_epoch = partial(stop_if_asked, self._reporter)
        return Fitter(kind, states, labels, split, self._settings, seed, after_epoch)

    def _score(self, kind: Classifier, fits: Sequence[Weights], states: States) -> Score:
        predictions = [
            (split.test, probabilities(kind, fit, states[split.test].chunks()) > 0.5)
            for split, fit in zip(self._splits, fits, strict=True)
        ]
        return score(self._prompts, predictions)

    def _shuffled(self, chosen: Fitted, states: States) -> Score:
        """Layer-LR, with the chosen hyperparameters, trained on labels that mean nothing."""
        fits = []
        for number, split in enumerate(self._splits):
            labels, random = self._labels.copy(), stream(self._seed, "shuffled labels", number)
            for part in (split.train, split.validation):
                labels[part] = random.permutation(labels[part])
            fitter = self._fitter("layer_lr", states, labels, number)
            fits.append(fitter.final(chosen.hyperparameters).weights)
        return self._score("layer_lr", fits, states)

    def _pca(self, states: States) -> Iterator[PcaRow]:
        rows = stream(self._seed, "pca").permutation(len(states))[:PCA_ROWS]
        for layer, vectors in enumerate(states[rows].read().transpose(0, 1).cpu().numpy()):
            if np.ptp(vectors, axis=0).any():  # At layer 0 all prompts may end in the same token.
                points = PCA(2, random_state=0).fit_transform(vectors).tolist()
                for row, (x, y) in zip(rows, points, strict=True):
                    source = self._prompts[row].source
                    yield {"layer": layer, "x": round(x, 4), "y": round(y, 4), "source": source}

    def _examples(self, layer_lr: Weights, states: States) -> Iterator[tuple[int, Example]]:
        parametric = probabilities("layer_lr", layer_lr, states.chunks())
        for name, part in self._splits[0]._asdict().items():
            for row, probability in zip(self._answered.kept[part], parametric[part], strict=True):
                yield row, self._answered.example(row, name, probability)


def matrix_rows(answered: Answered, probes: Sequence[Probe], seed: int) -> list[MatrixRow]:
    """Other checkpoints' probes on this one's test titles, in the first split of all titles."""
    prompts = answered.kept_prompts
    test = split_by(title_ranks(answered.prompts, seed, 0), prompts).test
    with answered.extraction.states("ftg") as states:
        calls = [probe.read(states[answered.kept[test]]) > 0.5 for probe in probes]
    return [
        {"probe_step": probe.card.step, **score(prompts, [(test, predicted)]).row}
        for probe, predicted in zip(probes, calls, strict=True)
    ]
