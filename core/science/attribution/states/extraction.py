"""The hidden states of all layers at two positions, streamed to shards and read back from them.

FTG is the last position of the prompt, which predicts the first new token. LTE is the position
that predicts the entity's last token. Where the answer lacks the entity, LTE repeats FTG.
Shards are held in memory if they fit, or else read from disk a batch at a time.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from knowlab.core.basics.errors import NotFound
from knowlab.core.jobs.reporter import Files, Row, read_json, stage_json, staged, tracked
from knowlab.core.science.asking.asker import Question
from knowlab.core.science.attribution.settings import POSITIONS, Position
from knowlab.core.science.attribution.states.caching import cache_folder
from knowlab.core.science.attribution.states.target import CheckedAnswer, Target
from knowlab.core.science.models.devices import best_device, free_card_bytes

Indices = NDArray[np.int64]
TENSOR = "states"
HOST_BYTES = 2 * 2**30
# Left free on a card, for the probes, a helper model that loads later, and decoding.
CARD_RESERVE_BYTES = 4 * 2**30
ROWS_AT_ONCE = 256
ROWS_PER_SHARD = 256


def place_for(size_bytes: int, host_bytes: int = HOST_BYTES) -> torch.device | None:
    """Where states of this size are held, unless they stay on disk."""
    device = best_device()
    if device.type == "cuda" and size_bytes <= (free_card_bytes() - CARD_RESERVE_BYTES) // 2:
        return device
    return torch.device("cpu") if size_bytes <= host_bytes else None


class Shards:
    """Files of one tensor each, [row, layer, width]. All but the last have as many rows."""

    def __init__(self, files: Sequence[Path], host_bytes: int = HOST_BYTES) -> None:
        self._files, self._device = files, best_device()
        shapes = []
        for file in files:
            with safe_open(file, "pt") as opened:
                shapes.append(opened.get_slice(TENSOR).get_shape())
                self._dtype = opened.get_slice(TENSOR)[:1].dtype
        self._rows_per_file, self.layers, self.width = shapes[0]
        self._row_bytes = self.layers * self.width * self._dtype.itemsize
        # The one tensor's bytes are the end of its file.
        self._offsets = [
            file.stat().st_size - shape[0] * self._row_bytes
            for file, shape in zip(files, shapes, strict=True)
        ]
        rows = sum(shape[0] for shape in shapes)
        self._loaded: Tensor | None = None
        if place := place_for(rows * self._row_bytes, host_bytes):
            self._loaded = torch.empty(
                (rows, self.layers, self.width), dtype=self._dtype, device=place
            )
            for start in range(0, rows, ROWS_AT_ONCE):
                self._loaded[start : start + ROWS_AT_ONCE] = self._read(
                    np.arange(start, min(rows, start + ROWS_AT_ONCE))
                )

    def take(self, rows: Indices) -> Tensor:
        if self._loaded is None:
            return self._read(rows).to(self._device).float()
        chosen = torch.as_tensor(rows, device=self._loaded.device)
        return self._loaded.index_select(0, chosen).to(self._device).float()

    def _read(self, rows: Indices) -> Tensor:
        # Plain reads, not a memory map, whose pages would count as this process's memory.
        raw = np.empty((len(rows), self._row_bytes), np.uint8)
        for buffer, (file, row) in zip(
            raw, zip(*np.divmod(rows, self._rows_per_file), strict=True), strict=True
        ):
            with self._files[file].open("rb", buffering=0) as opened:
                opened.seek(self._offsets[file] + row * self._row_bytes)
                opened.readinto(buffer)
        return torch.from_numpy(raw).view(self._dtype).view(len(rows), self.layers, self.width)


@dataclass(frozen=True)
class States:
    """Some rows of some shards."""

    shards: Shards
    rows: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Indices | NDArray[np.bool_]) -> "States":
        return replace(self, rows=self.rows[chosen])

    def read(self) -> Tensor:
        return self.shards.take(self.rows)  # [row, layer, width]

    def chunks(self) -> Iterator[Tensor]:
        for start in range(0, len(self), ROWS_AT_ONCE):
            yield self.shards.take(self.rows[start : start + ROWS_AT_ONCE])

    def last_layer(self) -> NDArray[np.float32]:
        return np.concatenate([chunk[:, -1].cpu().numpy().copy() for chunk in self.chunks()])


@dataclass(frozen=True)
class Extraction:
    answers: list[CheckedAnswer]
    _files: Files
    _folder: str
    _shard_rows: Indices

    @contextmanager
    def states(self, position: Position) -> Iterator[States]:
        """A row for each answer."""
        with self._files.open(f"{self._folder}/{position}") as folder:
            yield States(Shards(sorted(folder.iterdir())), self._shard_rows)

    def address(self, row: int) -> str:
        """Where a row's states are saved, for `saved_states`."""
        return f"{self._folder}#{self._shard_rows[row]}"


def saved_states(files: Files, examples: Sequence[Row], position: Position) -> Tensor:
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
    answers: list[CheckedAnswer] = []
    starts = range(0, len(order), ROWS_PER_SHARD)
    for start in tracked(reporter, stage, starts, len(starts)):
        answers_path = f"{folder}/answers/{start:07}.json"
        if answers_path in saved:
            answers += [
                CheckedAnswer(*answer) for answer in read_json(reporter.saved, answers_path)
            ]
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
