"""From labelled prompts to a probe, with its scores and the evidence for trusting them."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from knowlab.core.basics.randomness import stream
from knowlab.core.jobs.reporter import Row, stop_if_asked
from knowlab.core.kinds.probe.spec import ProbeSpec
from knowlab.core.science.attribution.evidence import controls
from knowlab.core.science.attribution.evidence.findings import Answered, Findings
from knowlab.core.science.attribution.probes.classifiers import (
    Weights,
    fit_final_layer,
    layer_weights,
    probabilities,
)
from knowlab.core.science.attribution.probes.fitting import Fitter, Setting
from knowlab.core.science.attribution.probes.probe import Probe, ProbeCard
from knowlab.core.science.attribution.probes.splits import (
    Labels,
    Score,
    labels_of,
    score,
    split_by,
    title_ranks,
)
from knowlab.core.science.attribution.prompts.labelled import Drops, Prompt, TooFewExamples
from knowlab.core.science.attribution.settings import CLASSIFIERS, Classifier, Position
from knowlab.core.science.attribution.states.encoders import Embedder
from knowlab.core.science.attribution.states.extraction import POSITIONS
from knowlab.core.science.attribution.states.shards import States
from knowlab.core.science.attribution.states.target import Target
from knowlab.core.specs.base import ModelSource

log = logging.getLogger(__name__)
PCA_ROWS = 200


class Study:
    def __init__(
        self,
        spec: ProbeSpec,
        target: Target,
        answered: Answered,
        findings: Findings,
        ranked: Sequence[Prompt] | None = None,
    ) -> None:
        """Titles are split as among `ranked`. Left out, that is the prompts that were kept."""
        self._spec, self._target, self._answered, self._findings = spec, target, answered, findings
        self._prompts = answered.kept_prompts
        self._labels = labels_of(self._prompts)
        all_ranks = [
            title_ranks(ranked or self._prompts, spec.seed, number)
            for number in range(spec.probes.splits)
        ]
        self.ranks = all_ranks[0]
        self._splits = [split_by(ranks, self._prompts) for ranks in all_ranks]

    def describe(self, drops: Drops, made_by: str) -> None:
        answers = [self._answered.extraction.answers[row] for row in self._answered.kept]
        parametric, size = int(self._labels.sum()), len(answers)
        self._findings.tables |= {"drops": drops.rows(), "skipped": drops.skipped}
        rates = {
            "synonym_rate": sum(answer.match == "synonym" for answer in answers) / max(size, 1),
            "lte_is_ftg": sum(answer.last_token == 0 for answer in answers) / max(size, 1),
        }
        counts = {"parametric": parametric, "contextual": size - parametric}
        self._findings.metrics |= {f"examples/{source}": n for source, n in counts.items()}
        self._findings.tables["probe_dataset"] = [
            counts | (rates if size else {}) | {"prompts_by": made_by}
        ]
        self._findings.examples = [
            self._answered.example(row, "dropped") for row in range(len(self._answered.prompts))
        ]

    def train(self, source: ModelSource, embedder: Embedder | None) -> Probe:
        self._require_examples()
        scores: dict[str, Score] = {}
        classifiers: dict[str, Weights] = {}
        for position in POSITIONS:
            with self._answered.extraction.states(position) as all_states:
                states = all_states[self._answered.kept]
                for kind in CLASSIFIERS:
                    name, numbers = f"{position}/{kind}", range(len(self._splits))
                    fits = [self._fit(kind, position, states, number) for number in numbers]
                    classifiers[name], scores[name] = fits[0], self._score(kind, fits, states)
                    log.info("%s: macro-F1 %.3f", name, scores[name].macro_f1)
                if position == "ftg":
                    scores["shuffled_labels"] = self._shuffled_score(states)
                    self._findings.tables["pca"] = list(self._pca(states))
                    self._add_verdicts(
                        probabilities("layer_lr", classifiers["ftg/layer_lr"], states.chunks())
                    )
        self._report(scores | self._controls(embedder), classifiers)
        card = ProbeCard(
            model=source,
            step=self._findings.step,
            weights=self._target.weights,
            precision=self._spec.precision,
            layers=states.shards.layers,
            width=states.shards.width,
            scores=scores,
            chat=self._spec.prompt.chat,
        )
        self._findings.probe = Probe(card, classifiers)
        return self._findings.probe

    def _require_examples(self) -> None:
        least = self._spec.probes.min_class_size
        if min(self._labels.sum(), (~self._labels).sum()) < least:
            raise TooFewExamples(self._prompts, f"{least} of each (probes.min_class_size)")
        if any(len(set(self._labels[part])) < 2 for split in self._splits for part in split):
            raise TooFewExamples(
                self._prompts, "both sources among the titles of each part of a split"
            )

    def _fitter(self, kind: Classifier, states: States, labels: Labels, number: int) -> Fitter:
        keep_alive = partial(stop_if_asked, self._target.reporter)
        return Fitter(
            kind,
            states,
            labels,
            self._splits[number],
            self._spec.probes,
            self._spec.seed + number,
            keep_alive,
        )

    def _fit(self, kind: Classifier, position: Position, states: States, number: int) -> Weights:
        stages = list(product(POSITIONS, CLASSIFIERS, range(len(self._splits))))
        self._target.reporter.progress(
            "training probes", stages.index((position, kind, number)), len(stages)
        )
        if kind == "final_lr":
            train = self._splits[number].train
            return fit_final_layer(states[train], self._labels[train])
        fitted = self._fitter(kind, states, self._labels, number).best()
        if number == 0:
            row = {
                "probe": f"{position}/{kind}",
                **fitted.setting._asdict(),
                "epoch": fitted.epoch,
                "validation_f1": fitted.merit[0],
            }
            self._findings.tables.setdefault("grid", []).append(row)
        return fitted.weights

    def _score(self, kind: Classifier, fits: Sequence[Weights], states: States) -> Score:
        tests = [split.test for split in self._splits]
        return score(
            self._prompts,
            [
                (test, probabilities(kind, fit, states[test].chunks()) > 0.5)
                for test, fit in zip(tests, fits, strict=True)
            ],
        )

    def _shuffled_score(self, states: States) -> Score:
        """Layer-LR, with the chosen settings, trained on labels that mean nothing."""
        chosen = self._findings.tables["grid"][0]
        setting = Setting(*(chosen[name] for name in Setting._fields))
        fits = []
        for number, split in enumerate(self._splits):
            labels, random = self._labels.copy(), stream(self._spec.seed, "shuffled labels", number)
            for part in (split.train, split.validation):
                labels[part] = random.permutation(labels[part])
            fits.append(self._fitter("layer_lr", states, labels, number).final(setting).weights)
        return self._score("layer_lr", fits, states)

    def _controls(self, embedder: Embedder | None) -> dict[str, Score]:
        texts = [prompt.text for prompt in self._prompts]
        answers = [self._answered.extraction.answers[row] for row in self._answered.kept]
        lengths = list(map(len, self._target.model.encode(texts)))
        self._target.reporter.progress("controls", 0, 1)
        self._findings.tables["top_words"] = controls.top_words(self._prompts)
        return controls.control_scores(
            self._prompts, answers, lengths, embedder.embed(texts) if embedder else None, self.ranks
        )

    def _pca(self, states: States) -> Iterator[Row]:
        rows = stream(self._spec.seed, "pca").permutation(len(states))[:PCA_ROWS]
        for layer, vectors in enumerate(states[rows].read().transpose(0, 1).cpu().numpy()):
            if np.ptp(vectors, axis=0).any():  # At layer 0 all prompts may end in the same token.
                points = PCA(2, random_state=0).fit_transform(vectors).tolist()
                for row, (x, y) in zip(rows, points, strict=True):
                    yield {
                        "layer": layer,
                        "x": round(x, 4),
                        "y": round(y, 4),
                        "source": self._prompts[row].source,
                    }

    def _add_verdicts(self, parametric: NDArray[np.float32]) -> None:
        for name, part in self._splits[0]._asdict().items():
            for index in part:
                row = self._answered.kept[index]
                self._findings.examples[row] = self._answered.example(row, name, parametric[index])

    def _report(self, scores: dict[str, Score], classifiers: dict[str, Weights]) -> None:
        findings = self._findings
        findings.tables["probe_scores"] = [
            {"probe": name, **scores[name]._asdict()}
            for name in sorted(scores, key=lambda name: "/" not in name)
        ]
        for name, (mean, low, high) in scores.items():
            findings.metrics |= {
                f"f1/{name}": mean,
                f"f1/{name}/ci_low": low,
                f"f1/{name}/ci_high": high,
            }
        findings.tables["layer_weights"] = [
            {"probe": f"{position}/{kind}", "layer": layer, "weight": weight}
            for position, kind in product(POSITIONS, CLASSIFIERS[1:])
            for layer, weight in enumerate(
                layer_weights(kind, classifiers[f"{position}/{kind}"])[0].tolist()
            )
        ]
