"""Hidden states in shards: in memory if they fit, or else read from disk a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from torch import Tensor

from knowlab.core.science.models.devices import best_device, free_card_bytes

Rows = NDArray[np.int64]
TENSOR = "states"
HOST_BYTES = 2 * 2**30
# Left free on a card, for the probes, a helper model that loads later, and decoding.
CARD_RESERVE_BYTES = 4 * 2**30
ROWS_AT_ONCE = 256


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

    def take(self, rows: Rows) -> Tensor:
        if self._loaded is None:
            return self._read(rows).to(self._device).float()
        chosen = torch.as_tensor(rows, device=self._loaded.device)
        return self._loaded.index_select(0, chosen).to(self._device).float()

    def _read(self, rows: Rows) -> Tensor:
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
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Rows | NDArray[np.bool_]) -> "States":
        return replace(self, rows=self.rows[chosen])

    def read(self) -> Tensor:
        return self.shards.take(self.rows)  # [row, layer, width]

    def chunks(self) -> Iterator[Tensor]:
        for start in range(0, len(self), ROWS_AT_ONCE):
            yield self.shards.take(self.rows[start : start + ROWS_AT_ONCE])

    def last_layer(self) -> NDArray[np.float32]:
        return np.concatenate([chunk[:, -1].cpu().numpy().copy() for chunk in self.chunks()])
