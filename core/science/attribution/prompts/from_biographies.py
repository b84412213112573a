"""Prompts about a checkpoint's own world, where an answer's source is known by construction.

A context is three sentences of the entity's own held-out paragraph. If none gives the value that
is asked for, a trained entity's right answer can only be parametric. If one does, an unknown
entity's right answer can only be contextual. In half of the prompts of either kind, one sentence is
about a stranger; in a parametric prompt that is the asked attribute's. Without those, a probe need
only see whether the attribute has come up.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from knowlab.core.basics.randomness import stream
from knowlab.core.science.attribution.prompts.labelled import Prompt
from knowlab.core.science.attribution.states.shards import Rows
from knowlab.core.science.biographies.pieces import CUE, VALUE, Ids
from knowlab.core.science.biographies.settings import ATTRIBUTES
from knowlab.core.science.biographies.world import (
    CONTEXT_PARAGRAPH,
    PROBE_PARAGRAPH,
    World,
    permutations,
)

Context = Literal["absent", "present", "decoy", "conflict"]


class Asked(NamedTuple):
    prompt: Prompt
    entity: int
    attribute: int
    length: int
    cue: str
    told: str
    """In a conflict, the value that the context gives."""


def ask(world: World, entities: Ids, context: Context, seed: int) -> Iterator[Asked]:
    """A question about each attribute of each entity."""
    text = world.pieces.text
    random = stream(seed, f"biography prompts: {context}")
    true, wrong = world.values[entities], world.wrong_values(entities, random)
    orders = permutations(random, len(entities), len(ATTRIBUTES))
    probes = world.sentences(entities, PROBE_PARAGRAPH)
    own = world.sentences(entities, CONTEXT_PARAGRAPH)
    strangers = world.unknown[(entities + 1 - len(world.trained)) % len(world.unknown)]
    foreign = world.sentences(strangers, CONTEXT_PARAGRAPH, true if context == "decoy" else wrong)
    conflicting = world.sentences(entities, CONTEXT_PARAGRAPH, wrong)
    told = {"present": own, "conflict": conflicting}.get(context, foreign)
    for row, entity in enumerate(entities.tolist()):
        for asked in range(len(ATTRIBUTES)):
            left_out, replaced, _ = (asked + 1 + random.permutation(3)) % len(ATTRIBUTES)
            has_stranger = random.random_sample() < 0.5
            paragraph = own[row].copy()
            paragraph[asked] = told[row, asked]
            if context == "present" and has_stranger:
                paragraph[replaced] = foreign[row, replaced]
            if context == "absent" and not has_stranger:
                left_out = asked
            sentences = [paragraph[index] for index in orders[row] if index != left_out]
            pieces = np.concatenate([*sentences, probes[row, asked, CUE]])
            prompt = Prompt(
                text(pieces),
                (text(probes[row, asked, VALUE]).strip(),),
                title=f"entity {entity}",
                is_known=entity < len(world.trained),
                context="present" if context == "conflict" else context,
            )
            length = int(world.vocabulary.lengths[pieces].sum())
            yield Asked(
                prompt,
                entity,
                asked,
                length,
                text(probes[row, asked, CUE]),
                text(told[row, asked, VALUE]).strip(),
            )


def matched(asked: Sequence[Asked], kept: Rows, seed: int) -> Rows:
    """As many of each source for every attribute and length, so that neither tells the label."""
    strata: dict[tuple[int, int], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for row in stream(seed, "matching").permutation(kept).tolist():
        strata[asked[row].attribute, asked[row].length][asked[row].prompt.is_known].append(row)
    return np.array(
        sorted(
            row for sides in strata.values() for pair in zip(*sides, strict=False) for row in pair
        ),
        np.int64,
    )
