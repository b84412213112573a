"""The hidden states of all layers at two positions, streamed to shards.

FTG is the last position of the prompt, which predicts the first new token. LTE is the position
that predicts the entity's last token. Where the answer lacks the entity, LTE repeats FTG.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from knowlab.core.basics.errors import NotFound
from knowlab.core.jobs.reporter import Files, Row, read_json, stage_json, staged, tracked
from knowlab.core.science.asking.asker import Question
from knowlab.core.science.attribution.settings import Position
from knowlab.core.science.attribution.states.caching import cache_folder
from knowlab.core.science.attribution.states.shards import TENSOR, Rows, Shards, States
from knowlab.core.science.attribution.states.target import Answer, Target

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

    def address(self, row: int) -> str:
        """Where a row's states are saved, for `saved_states`."""
        return f"{self._folder}#{self._shard_rows[row]}"


def saved_states(files: Files, examples: Sequence[Row], position: Position) -> torch.Tensor:
    """[example, layer, width], from the addresses in the examples' column `states`."""
    places = []
    for index, example in enumerate(examples):
        folder, _, row = example["states"].partition("#")
        shard, offset = divmod(int(row), ROWS_PER_SHARD)
        places.append((_shard_path(folder, position, shard * ROWS_PER_SHARD), offset, index))
    states = torch.empty(0)
    for path, own in groupby(sorted(places), key=lambda place: place[0]):
        if not files.paths(path):
            raise NotFound(f"The folder has no {path}; get it with `knowlab download RUN cache`")
        with files.open(path) as file:
            saved = load_file(file)[TENSOR]
            if not len(states):
                states = saved.new_empty(len(examples), *saved.shape[1:])
            _, offsets, indices = map(list, zip(*own, strict=True))
            states[indices] = saved[offsets]
    return states


def _shard_path(folder: str, position: Position, start: int) -> str:
    return f"{folder}/{position}/{start:07}.safetensors"


def extract(
    target: Target, questions: Sequence[Question], stage: str = "hidden states"
) -> Extraction:
    reporter, asker = target.reporter, target.asker(keep_states=True)
    tokens = asker.encode([question.prompt for question in questions])
    folder = cache_folder(
        reporter, "states", [target.identity, tokens, [question.values for question in questions]]
    )
    saved = set(reporter.saved.paths(folder))
    # Sorted over all shards, so that each batch has prompts of one length.
    order = np.argsort([-len(prompt) for prompt in tokens], kind="stable")
    answers: list[Answer] = []
    starts = range(0, len(order), ROWS_PER_SHARD)
    for start in tracked(reporter, stage, starts, len(starts)):
        answers_path = f"{folder}/answers/{start:07}.json"
        if answers_path in saved:
            answers += [Answer(*answer) for answer in read_json(reporter.saved, answers_path)]
            continue
        answered = target.answer(
            [questions[index] for index in order[start : start + ROWS_PER_SHARD]], asker
        )
        paths = [stage_json(reporter, answers_path, [answer for answer, _ in answered])]
        for position in POSITIONS:
            states = [
                completion.states[answer.last_token if position == "lte" else 0]
                for answer, completion in answered
            ]
            paths.append(_shard_path(folder, position, start))
            save_file({TENSOR: torch.stack(states)}, staged(reporter, paths[-1]))
        reporter.commit(*paths)
        answers += [answer for answer, _ in answered]
    shard_rows = np.argsort(order)
    return Extraction([answers[row] for row in shard_rows], reporter.saved, folder, shard_rows)
