"""Decoding steps that read the cached keys and values, and don't copy them.

transformers joins the cache anew at each step, and under a padding mask also repeats it for each
query head that shares it. On a CPU those copies take several times as long as the arithmetic.
"""

from typing import Any

from torch import Tensor, nn
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    DynamicCache,
    DynamicLayer,
    PreTrainedModel,
)
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

ATTENTION = "sdpa_on_shared_keys"


class _RoomyLayer(DynamicLayer):  # type: ignore[misc]
    """Its keys and values are views of buffers that have room for the whole generation.

    An update may be of the first rows alone. The others get zeros, which the mask must hide.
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
        self.keys, self.values = (buffer[:rows, :, : self._used] for buffer in self._buffers)
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        self._buffers = [buffer.index_select(0, rows) for buffer in self._buffers]


def new_cache(model: PreTrainedModel, rows: int, length: int) -> DynamicCache:
    """Layers of other kinds, such as those with a sliding window, stay as they are."""
    cache = DynamicCache(config=model.config)
    cache.layers = [
        _RoomyLayer(rows, length) if type(layer) is DynamicLayer else layer
        for layer in cache.layers
    ]
    return cache


def can_add_rows(cache: DynamicCache) -> bool:
    return bool(cache.layers) and all(isinstance(layer, _RoomyLayer) for layer in cache.layers)


def use_shared_keys(model: PreTrainedModel) -> None:
    heads = getattr(model.config, "num_attention_heads", 1)
    if (
        model.config._attn_implementation == "sdpa"
        and getattr(model.config, "num_key_value_heads", heads) < heads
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
    if new_tokens > 1 and mask is None:  # The kernel's own causal mask is quicker still.
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    # The heads that share a key become so many more queries of it.
    queries = query.reshape(rows, key.shape[1], -1, size)
    if mask is not None:
        mask = mask.repeat(1, 1, heads // key.shape[1], 1)
    attended = nn.functional.scaled_dot_product_attention(
        queries, key, value, mask, scale=options.get("scaling")
    )
    return attended.reshape(rows, heads, new_tokens, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
