"""Batching documents. A batch is a pure function of the spec and the step."""

from typing import NamedTuple

import numpy as np

from knowlab.core.basics.randomness import Stream, stream
from knowlab.core.science.biographies.pieces import END_OF_TEXT, Ids
from knowlab.core.science.biographies.settings import ATTRIBUTES, Batching
from knowlab.core.science.biographies.world import TRAINING_PARAGRAPHS, World, permutations


class Batch(NamedTuple):
    """Whole documents, end to end. A document's last target is the end of text."""

    inputs: Ids  # [token]
    targets: Ids  # [token]
    lengths: Ids  # [document]

    def split(self, most_tokens: int) -> list["Batch"]:
        """Parts of whole documents, of like size and about `most_tokens` at most."""
        parts = min(len(self.lengths), -(-len(self.inputs) // most_tokens))
        lengths = np.array_split(self.lengths, parts)
        cuts = np.cumsum([part.sum() for part in lengths[:-1]], dtype=np.int64)
        return list(map(Batch, np.split(self.inputs, cuts), np.split(self.targets, cuts), lengths))


class Documents:
    def __init__(self, world: World, training: Batching, seed: int) -> None:
        self._world, self._training, self._seed = world, training, seed
        corpus = world.corpus
        self._weights = (world.trained + 1.0) ** -corpus.zipf_alpha
        # Summed from the rare end, where the small weights would otherwise be rounded away.
        self._weight_from = np.append(np.cumsum(self._weights[::-1])[::-1], 0)
        self._is_noisy = np.isin(ATTRIBUTES, corpus.noisy_attributes)
        self._most_documents = training.batch_size
        if training.batch_unit == "tokens":
            paragraph = int(world.vocabulary.sentence_lengths(np.minimum).sum())
            self._most_documents //= paragraph * corpus.mentions * corpus.entities_per_document

    def batch(self, step: int) -> Batch:
        vocabulary = self._world.vocabulary
        pieces = self.pieces(step)
        inputs, lengths = vocabulary.tokens(pieces), vocabulary.count(pieces)
        targets = np.roll(inputs, -1)
        targets[np.cumsum(lengths) - 1] = vocabulary.tokens(np.array(END_OF_TEXT))
        return Batch(inputs, targets, lengths)

    def pieces(self, step: int) -> Ids:
        """The documents of a step: [document, paragraph, sentence, piece]."""
        pieces = self._draw(stream(self._seed, "documents", step), self._most_documents)
        if self._training.batch_unit == "documents":
            return pieces
        return pieces[np.cumsum(self._world.vocabulary.count(pieces)) <= self._training.batch_size]

    def _draw(self, random: Stream, count: int) -> Ids:
        world, corpus = self._world, self._world.corpus
        shape = (count, corpus.entities_per_document, corpus.mentions)
        entities = np.broadcast_to(self._entities(random, count)[..., None], shape)
        paragraphs = permutations(random, *shape[:2], TRAINING_PARAGRAPHS)[..., : corpus.mentions]
        places = permutations(random, count, shape[1] * shape[2]).reshape(shape)

        is_first = places == places.min(axis=-1, keepdims=True)
        is_hit = random.random_sample((*shape, len(ATTRIBUTES))) < corpus.noise
        values = np.where(
            is_hit & is_first[..., None] & self._is_noisy,
            world.wrong_values(entities, random),
            world.values[entities],
        )
        written = world.paragraphs(entities, paragraphs, values)
        documents = np.empty((count, shape[1] * shape[2], *written.shape[-2:]), np.int64)
        documents[np.arange(count)[:, None, None], places] = written
        return documents

    def _entities(self, random: Stream, count: int) -> Ids:
        """Each document's entities, by weight and without replacement.

        A draw is a point on the line of weights with the chosen entities' stretches cut out, so
        a steep distribution needs no retries.
        """
        chosen = np.empty((count, 0), np.int64)
        for _ in range(self._world.corpus.entities_per_document):
            left = self._weight_from[0] - self._weights[chosen].sum(axis=1)
            point = random.random_sample(count) * left
            for taken in np.sort(chosen, axis=1).T[::-1]:
                point += self._weights[taken] * (point >= self._weight_from[taken + 1])
            drawn = np.searchsorted(-self._weight_from[1:], -point)
            chosen = np.column_stack([chosen, drawn])
        return chosen
