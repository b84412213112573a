"""The hidden states of all layers at two positions, streamed to shards.

FTG is the last position of the prompt, which predicts the first new token. LTE is the position
that predicts the entity's last token. Where the answer lacks the entity, LTE repeats FTG.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import save_file

from core.attribution.caching import cache_folder
from core.attribution.states import TENSOR, Rows, Shards, States
from core.attribution.target import Answer, Query, Target
from core.models.generation import Decoder
from core.reporting import Files, read_json, stage_json, staged, tracked
from core.specs.probe import Position

ROWS_PER_SHARD = 256
POSITIONS: tuple[Position, ...] = ("ftg", "lte")


@dataclass(frozen=True)
class Extraction:
    answers: list[Answer]
    _files: Files
    _folder: str
    _shard_rows: Rows

    @contextmanager
    def states(self, position: Position) -> Iterator[States]:
        """A row for each answer."""
        with self._files.open(f"{self._folder}/{position}") as folder:
            yield States(Shards(sorted(folder.iterdir())), self._shard_rows)


def extract(target: Target, queries: Sequence[Query], stage: str = "hidden states") -> Extraction:
    reporter = target.reporter
    tokens = target.model.encode([prompt for prompt, _ in queries])
    folder = cache_folder(
        reporter, "states", [target.identity, tokens, [answers for _, answers in queries]]
    )
    saved = set(reporter.saved.paths(folder))
    # Sorted over all shards, so that each batch has prompts of one length.
    order = np.argsort([-len(prompt) for prompt in tokens], kind="stable")
    decoder = Decoder(target.model.network, target.max_new_tokens, keep_states=True)
    answers: list[Answer] = []
    starts = range(0, len(order), ROWS_PER_SHARD)
    for start in tracked(reporter, stage, starts, len(starts)):
        answers_path = f"{folder}/answers/{start:07}.json"
        if answers_path in saved:
            answers += [Answer(*answer) for answer in read_json(reporter.saved, answers_path)]
            continue
        answered = target.answer(
            [queries[index] for index in order[start : start + ROWS_PER_SHARD]], decoder
        )
        paths = [stage_json(reporter, answers_path, [answer for answer, _ in answered])]
        for position in POSITIONS:
            states = [
                completion.states[answer.last_token if position == "lte" else 0]
                for answer, completion in answered
            ]
            paths.append(f"{folder}/{position}/{start:07}.safetensors")
            save_file({TENSOR: torch.stack(states)}, staged(reporter, paths[-1]))
        reporter.commit(*paths)
        answers += [answer for answer, _ in answered]
    shard_rows = np.argsort(order)
    return Extraction([answers[row] for row in shard_rows], reporter.saved, folder, shard_rows)
