"""The people: their names, their facts, and the sentences that may be said of each."""

import numpy as np
from numpy.typing import NDArray

from knowlab.core.basics.randomness import Stream, stream
from knowlab.core.science.biographies.pieces import FULL_STOP, NAME, SENTENCE_PIECES, VALUE, Ids
from knowlab.core.science.biographies.settings import ATTRIBUTES, Corpus
from knowlab.core.science.biographies.vocabulary import vocabulary_of

# Each entity has seven templates for each attribute: one for each of these uses.
TRAINING_PARAGRAPHS = 5
CONTEXT_PARAGRAPH = 5
PROBE_PARAGRAPH = 6


class World:
    """Entities are numbers: the trained ones by frequency rank from 0, then the unknown ones."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.vocabulary = vocabulary_of(corpus)
        self.pieces = self.vocabulary.pieces
        self.trained = np.arange(corpus.entities)
        self.unknown = corpus.entities + np.arange(corpus.unknown_entities)
        people, seed = corpus.entities + corpus.unknown_entities, corpus.world_seed
        attributes, paragraphs = len(ATTRIBUTES), PROBE_PARAGRAPH + 1

        pools = self.pieces.names
        sizes = [len(pool) for pool in pools]
        drawn = _distinct(stream(seed, "names"), people, below=int(np.prod(sizes)))
        # In narrow types, since a world may have two million people.
        self.names = np.stack(  # [entity, 3]
            list(map(np.take, pools, np.unravel_index(drawn, sizes))), axis=1, dtype=np.int32
        )
        self.values: Ids = (
            stream(seed, "values")
            .randint(  # [entity, attribute]
                self.pieces.value_counts, size=(people, attributes), dtype=np.int64
            )
            .astype(np.int32)
        )
        templates = per_person(
            stream(seed, "templates"), people, attributes, corpus.pools.templates, first=paragraphs
        )
        # Both [entity, paragraph, attribute].
        self._templates = templates.swapaxes(1, 2)
        self._orders = per_person(stream(seed, "orders"), people, paragraphs, attributes)

    def sentences(self, entities: Ids, paragraph: Ids | int, values: Ids | None = None) -> Ids:
        """One sentence for each attribute, with the true values unless others are given."""
        values = self.values[entities] if values is None else values
        pieces = np.empty((*values.shape, SENTENCE_PIECES), np.int64)
        pieces[..., NAME] = self.names[entities][..., None, :]
        pieces[..., NAME.stop] = self.pieces.templates[
            np.arange(len(ATTRIBUTES)), self._templates[entities, paragraph]
        ]
        pieces[..., VALUE] = self.pieces.values[values + self.pieces.value_offsets]
        pieces[..., -1] = FULL_STOP
        return pieces  # [..., attribute, piece]

    def paragraphs(self, entities: Ids, paragraph: Ids | int, values: Ids | None = None) -> Ids:
        """The same sentences, each paragraph in its own order."""
        order = self._orders[entities, paragraph][..., None]
        return np.take_along_axis(self.sentences(entities, paragraph, values), order, axis=-2)

    def wrong_values(self, entities: Ids, random: Stream) -> Ids:
        """For each attribute, a value drawn evenly from all but the true one."""
        true, counts = self.values[entities], self.pieces.value_counts
        wrong: Ids = random.randint(1, counts, true.shape, np.int64)
        wrong += true
        wrong %= counts
        return wrong


def permutations(random: Stream, *shape: int) -> Ids:
    """An independent permutation along the last axis, for each index of the others."""
    return random.random_sample(shape).argsort(axis=-1, kind="stable")


def per_person(random: Stream, people: int, *shape: int, first: int = 0) -> NDArray[np.int8]:
    """`permutations`, or their starts, a block of people at a time: all would take gigabytes."""
    kept = np.empty((people, *shape[:-1], first or shape[-1]), np.int8)
    for block in np.split(kept, range(10_000, people, 10_000)):
        block[:] = permutations(random, len(block), *shape)[..., : kept.shape[-1]]
    return kept


def _distinct(random: Stream, count: int, below: int) -> Ids:
    if below <= 4 * count:
        return random.permutation(below)[:count]
    # Permuting 160 million names would take seconds. A quarter of the draws at most are repeats.
    drawn = random.randint(below, size=2 * count + 100, dtype=np.int64)
    _, first_seen = np.unique(drawn, return_index=True)
    return drawn[np.sort(first_seen)[:count]]
