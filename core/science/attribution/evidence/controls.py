"""Classifiers that see no hidden state. What they score, a probe has not earned (section 3.4)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from knowlab.core.jobs.reporter import Row
from knowlab.core.science.asking.matching import matches
from knowlab.core.science.attribution.probes.splits import FOLDS, Score, labels_of, score
from knowlab.core.science.attribution.prompts.labelled import Prompt
from knowlab.core.science.attribution.states.target import Answer

TOP_WORDS = 10


def _classifier(features: Any) -> Pipeline:
    return make_pipeline(features, LogisticRegression(class_weight="balanced", max_iter=1000))


def _bag_of_words() -> Pipeline:
    return _classifier(TfidfVectorizer(ngram_range=(1, 2), max_features=5000))


def control_scores(
    prompts: Sequence[Prompt],
    answers: Sequence[Answer],
    lengths: Sequence[int],
    embeddings: NDArray[Any] | None,
    ranks: dict[str, float],
) -> dict[str, Score]:
    """Each by five folds that are disjoint by title."""

    def column(values: Sequence[Any]) -> NDArray[Any]:
        return np.array(values)[:, None]

    controls = {
        "bag_of_words": (_bag_of_words(), np.array([prompt.text for prompt in prompts], object)),
        "answer_identity": (
            _classifier(OneHotEncoder(handle_unknown="ignore")),
            column([p.answers[0] for p in prompts]),
        ),
        "answer_in_prompt": (
            _classifier(StandardScaler()),
            column([float(matches(p.text, p.answers)) for p in prompts]),
        ),
        "confidence": (
            _classifier(StandardScaler()),
            column([answer.confidence for answer in answers]),
        ),
        "prompt_length": (_classifier(StandardScaler()), column(lengths)),
    }
    if embeddings is not None:
        controls["embeddings"] = (_classifier("passthrough"), embeddings)
    labels = labels_of(prompts)
    folds = np.array([int(ranks[prompt.title] * FOLDS) for prompt in prompts])
    scores = {}
    for name, (classifier, features) in controls.items():
        predicted = np.empty_like(labels)
        for held_out in (folds == fold for fold in np.unique(folds)):
            classifier.fit(features[~held_out], labels[~held_out])
            predicted[held_out] = classifier.predict(features[held_out])
        scores[name] = score(prompts, [(np.arange(len(prompts)), predicted)])
    return scores


def top_words(prompts: Sequence[Prompt]) -> list[Row]:
    classifier = _bag_of_words().fit([prompt.text for prompt in prompts], labels_of(prompts))
    terms = classifier[0].get_feature_names_out()[classifier[-1].coef_[0].argsort()]
    return [
        {"source": "parametric", "terms": ", ".join(terms[::-1][:TOP_WORDS])},
        {"source": "contextual", "terms": ", ".join(terms[:TOP_WORDS])},
    ]
