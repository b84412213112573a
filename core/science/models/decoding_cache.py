"""Decoding steps that read the cached keys and values, and don't copy them.

transformers joins the cache anew at each step, and under a padding mask also repeats it for each
query head that shares it. On a CPU those copies take several times as long as the arithmetic.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    Cache,
    DynamicLayer,
    PreTrainedModel,
)

from knowlab.core.science.models.families import setting, way_to_decode
from knowlab.core.science.models.internals import attention_of

ATTENTION = "sdpa_on_shared_keys"
# The scaling is applied, the window is in the mask, and the others don't bear on attention.
_SERVED_OPTIONS = {"scaling", "sliding_window", "position_ids", "use_cache", "output_hidden_states"}


class _RoomyLayer(DynamicLayer):  # type: ignore[misc]
    """Its keys and values are views of buffers that have room for the whole generation.

    An update may be of the first rows alone. The others stay as they are, at first zeros.
    """

    def __init__(self, rows: int, length: int) -> None:
        super().__init__()
        self._rows, self._room, self._used = rows, length, 0
        self._buffers: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self._buffers:
            self.lazy_initialization(keys, values)
            self._buffers = [
                new.new_zeros(self._rows, new.shape[1], self._room, new.shape[3])
                for new in (keys, values)
            ]
        rows = len(keys)
        start, self._used = self._used, self._used + keys.shape[2]
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[:rows, :, start : self._used] = new
        self._show(rows)
        return self.keys, self.values

    def add_rows(self, start: int, sources: Tensor) -> None:
        for buffer in self._buffers:
            used = buffer[:, :, : self._used]
            used[start : start + len(sources)] = used[sources]

    def reorder_cache(self, rows: Tensor) -> None:
        self._buffers = [buffer.index_select(0, rows) for buffer in self._buffers]
        self._show(len(rows))  # Or the old views would keep the old buffers alive.

    def _show(self, rows: int) -> None:
        self.keys, self.values = (buffer[:rows, :, : self._used] for buffer in self._buffers)


class RoomyCache(Cache):  # type: ignore[misc]
    """A layer with a sliding window keeps all its keys too, and the mask hides the old ones."""

    def __init__(self, layers: int, rows: int, length: int) -> None:
        super().__init__(layers=[_RoomyLayer(rows, length) for _ in range(layers)])

    def add_rows(self, start: int, sources: Tensor) -> None:
        """Give the rows from `start` on what the rows `sources` have read so far."""
        for layer in self.layers:
            layer.add_rows(start, sources)


def use_shared_keys(model: PreTrainedModel) -> None:
    config = model.config.get_text_config(decoder=True)
    if (
        way_to_decode(model.config, length=1) == "padded"
        and attention_of(config) == "sdpa"
        and 0 < setting(config, "num_key_value_heads") < config.num_attention_heads
    ):
        model.set_attn_implementation(ATTENTION)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    **options: Any,
) -> Any:
    rows, heads, new_tokens, size = query.shape
    has_other_options = any(
        torch.is_tensor(option) or option
        for name, option in options.items()
        if name not in _SERVED_OPTIONS
    )
    # With no padding, the kernel's own causal mask is quicker still.
    if has_other_options or (new_tokens > 1 and mask is None):
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
    # The heads that share a key become so many more queries of it.
    queries = query.reshape(rows, key.shape[1], -1, size)
    if mask is not None:
        mask = mask.repeat(1, 1, heads // key.shape[1], 1)
    attended = nn.functional.scaled_dot_product_attention(
        queries, key, value, mask, scale=options.get("scaling")
    )
    return attended.reshape(rows, heads, new_tokens, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, AttentionMaskInterface()["sdpa"])
