"""The small helper models: entity recognition, name similarity, and text embeddings."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    pipeline,
)

from knowlab.core.basics.errors import JobFailed
from knowlab.core.science.models.batching import Footprint, in_batches
from knowlab.core.science.models.loading import load_model, load_tokenizer, weights_hash

TOKENS_PER_BATCH = 4096
EMBEDDED_TOKENS = 128
NUMBERS_AND_TIMES = {"CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME"}


class Entity(NamedTuple):
    name: str
    kind: str


class _Helper:
    """It loads on first use, which a run that finds its results cached never reaches."""

    auto_class: Any

    def __init__(self, folder: Path) -> None:
        self._folder, self._tokenizer = folder, load_tokenizer(folder)

    @cached_property
    def identity(self) -> str:
        return weights_hash(self._folder)

    @cached_property
    def _model(self) -> Any:
        return load_model(self.auto_class, self._folder)

    @torch.no_grad()
    def _each(self, encoded: Any, read: Callable[[Any], torch.Tensor]) -> NDArray[np.float32]:
        def compute(indices: list[int]) -> dict[int, NDArray[np.float32]]:
            rows = [{name: column[index] for name, column in encoded.items()} for index in indices]
            batch = self._tokenizer.pad(rows, padding_side="right", return_tensors="pt")
            values = read(self._model(**batch.to(self._model.device)))
            # A copy, as a view would keep the whole batch's states.
            return dict(zip(indices, values.cpu().numpy().copy(), strict=True))

        rows_of = partial(Footprint(self._model).rows, max_tokens=TOKENS_PER_BATCH)
        batches = in_batches(list(map(len, encoded["input_ids"])), rows_of, compute)
        found = {index: value for batch in batches for index, value in batch.items()}
        return np.stack([found[index] for index in range(len(found))])


class Recogniser(_Helper):
    auto_class = AutoModelForTokenClassification

    def entities(self, texts: Sequence[str]) -> list[list[Entity]]:
        """Each text's named entities, in order, as they are spelt there.

        A long text is read in windows.
        """
        recognise = pipeline(
            "token-classification",
            self._model,
            tokenizer=self._tokenizer,
            aggregation_strategy="first",
            stride=64,
        )
        return [
            [
                Entity(text[hit["start"] : hit["end"]].strip(), hit["entity_group"])
                for hit in hits
                if hit["entity_group"] not in NUMBERS_AND_TIMES
            ]
            for text, hits in zip(texts, recognise(list(texts)), strict=True)
        ]


class Synonyms(_Helper):
    auto_class = AutoModelForSequenceClassification

    def __init__(self, folder: Path, threshold: float) -> None:
        super().__init__(folder)
        self.threshold = threshold

    def are_synonyms(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        if not pairs:
            return []
        if self._model.config.num_labels != 1:
            raise JobFailed(
                "bad_model", "The synonym model must be a cross-encoder with one similarity score"
            )
        encoded = self._tokenizer([a for a, _ in pairs], [b for _, b in pairs], truncation=True)
        return [
            bool(score > self.threshold)
            for score in self._each(encoded, lambda output: output.logits[:, 0].sigmoid())
        ]


class Embedder(_Helper):
    auto_class = AutoModel

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """The state of the first token, [CLS], as in the paper's Table 6."""
        encoded = self._tokenizer(list(texts), truncation=True, max_length=EMBEDDED_TOKENS)
        return self._each(encoded, lambda output: output.last_hidden_state[:, 0])
