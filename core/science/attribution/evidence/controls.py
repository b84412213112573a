"""What a probe might have learnt in place of the source (section 3.4).

Controls are classifiers that see no hidden state: what they score, a probe has not earned. And the
label goes with two confounds, a familiar fact and the answer being in the prompt. Crossing them
shows which of the three a probe reads.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from knowlab.core.science.asking.matching import matches
from knowlab.core.science.attribution.probes.probe import Probe
from knowlab.core.science.attribution.probes.splits import Score, is_held_out, labels_of, score
from knowlab.core.science.attribution.prompts.labelled import Answered, Prompt
from knowlab.core.science.attribution.rows import ConfoundRow, Example, TopWordsRow
from knowlab.core.science.attribution.states.encoders import Embedder
from knowlab.core.science.attribution.states.target import Target

FOLDS = 5
TOP_WORDS = 10


def _classifier(features: Any) -> Pipeline:
    return make_pipeline(features, LogisticRegression(class_weight="balanced", max_iter=1000))


def _bag_of_words() -> Pipeline:
    return _classifier(TfidfVectorizer(ngram_range=(1, 2), max_features=5000))


def control_scores(
    answered: Answered, ranks: dict[str, float], embedder: Embedder | None
) -> dict[str, Score]:
    """Each by five folds that are disjoint by title."""
    prompts, labels = answered.kept_prompts, labels_of(answered.kept_prompts)
    texts = [prompt.text for prompt in prompts]
    numbers: dict[str, list[float]] = {
        "answer_in_prompt": [float(matches(prompt.text, prompt.answers)) for prompt in prompts],
        "confidence": [answer.confidence for answer in answered.kept_answers],
        "prompt_length": list(map(len, answered.target.model.encode(texts))),
    }
    identities = np.array([prompt.answers[:1] for prompt in prompts])
    controls = {
        "bag_of_words": (_bag_of_words(), np.array(texts, object)),
        "answer_identity": (_classifier(OneHotEncoder(handle_unknown="ignore")), identities),
    }
    for name, values in numbers.items():
        controls[name] = (_classifier(StandardScaler()), np.array(values)[:, None])
    if embedder:
        controls["embeddings"] = (_classifier("passthrough"), embedder.embed(texts))
    folds = np.array([int(ranks[prompt.title] * FOLDS) for prompt in prompts])
    scores = {}
    for name, (classifier, features) in controls.items():
        predicted = np.empty_like(labels)
        for held_out in (folds == fold for fold in np.unique(folds)):
            classifier.fit(features[~held_out], labels[~held_out])
            predicted[held_out] = classifier.predict(features[held_out])
        scores[name] = score(prompts, [(np.arange(len(prompts)), predicted)])
    return scores


def top_words(prompts: Sequence[Prompt]) -> list[TopWordsRow]:
    classifier = _bag_of_words().fit([prompt.text for prompt in prompts], labels_of(prompts))
    terms = classifier[0].get_feature_names_out()[classifier[-1].coef_[0].argsort()]
    return [
        {"source": "parametric", "terms": ", ".join(terms[::-1][:TOP_WORDS])},
        {"source": "contextual", "terms": ", ".join(terms[:TOP_WORDS])},
    ]


def check_confounds(
    target: Target, probe: Probe, prompts: Sequence[Prompt], ranks: dict[str, float]
) -> tuple[list[ConfoundRow], list[Example]]:
    prompts = [prompt for prompt in prompts if is_held_out(ranks, prompt.title)]
    answered = Answered.by(target, prompts, "confound checks")
    read = probe.read_all(answered.extraction)
    calls = {kind: probability > 0.5 for kind, probability in read.items()}
    lacks_answer = np.array([not matches(prompt.text, prompt.answers) for prompt in prompts])
    cells = np.array([prompt.cell for prompt in prompts])

    def row_of(cell: str) -> ConfoundRow:
        rows = np.flatnonzero(cells == cell)
        right = np.intersect1d(rows, answered.kept)
        return {
            "cell": cell,
            "prompts": len(rows),
            "answered_rightly": len(right),
            "final_lr": calls["final_lr"][rows].mean(),
            "layer_lr": calls["layer_lr"][rows].mean(),
            "layer_mlp": calls["layer_mlp"][rows].mean(),
            "answer_in_prompt": lacks_answer[rows].mean(),
            "layer_lr_if_right": calls["layer_lr"][right].mean() if len(right) else None,
        }

    return list(map(row_of, np.unique(cells).tolist())), [
        answered.example(row, prompt.cell, read["layer_lr"][row])
        for row, prompt in enumerate(prompts)
        if not prompt.is_for_training
    ]
