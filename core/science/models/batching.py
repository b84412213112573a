"""Batches of sequences of like length, which fit the device's memory.

A batch is sized from an estimate, and halved if the card runs out all the same. On a CPU its size
depends on the model alone: another batch rounds differently, and a resumed run must not.
"""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from transformers import PreTrainedModel

from knowlab.core.jobs.reporter import Item, Reporter, tracked
from knowlab.core.science.models.devices import free_card_bytes
from knowlab.core.science.models.families import UNPADDED, setting
from knowlab.core.science.models.internals import attention_of

Tokens = list[int]
Result = TypeVar("Result")

CPU_BATCH_BYTES = 4 * 2**30
# The rest is for the allocator's gaps and the kernels' workspaces.
SHARE_OF_FREE_CARD = 0.8
FLOAT32_BYTES = 4


@dataclass(frozen=True)
class Footprint:
    """An upper estimate of the memory that a batch takes, beside the model's weights."""

    model: PreTrainedModel
    keeps_cache: bool = False
    keeps_states: bool = False
    logit_copies: int = 0
    """How many float32 values a row holds at once for each token of the vocabulary."""
    keeps_attention: bool = False

    def rows(self, length: int, max_tokens: int) -> int:
        """How many sequences of this length go in a batch. More tokens would be no quicker."""
        device = self.model.device
        room = CPU_BATCH_BYTES if device.type == "cpu" else SHARE_OF_FREE_CARD * free_card_bytes()
        return min(max_tokens // length, int(room // self.row_bytes(length)))

    def row_bytes(self, length: int) -> int:
        config = self.model.config.get_text_config(decoder=True)
        width, layers = setting(config, "hidden_size"), setting(config, "num_hidden_layers") + 1
        heads = setting(config, "num_attention_heads") or 1
        key_width = (setting(config, "num_key_value_heads") or heads) * (
            setting(config, "qk_head_dim", "head_dim") or width // heads
        )
        feedforward = setting(config, "intermediate_size", "n_inner", "ffn_dim") or 4 * width
        experts = setting(config, "num_experts_per_tok") or 1
        # One layer works at a time. The spare layer of cache is for dropping finished rows.
        per_token = experts * (4 * feedforward + 8 * width)
        per_token += layers * (2 * key_width * self.keeps_cache + width * self.keeps_states)
        # A fused kernel forms only the masks, and plain attention several scores for each head.
        scores = 4 * (heads if attention_of(config) == "eager" else 1) * length**2
        scores += layers * heads * length**2 * self.keeps_attention
        in_float32 = scores + self.logit_copies * setting(config, "vocab_size")
        if config.model_type in UNPADDED:
            # A state in each layer, and in the layer at work one for each token of a whole chunk.
            state = setting(config, "state_size", "mamba_d_state", "linear_key_head_dim")
            scanned = max(length, setting(config, "chunk_size", "mamba_chunk_size"))
            in_float32 += 2 * width * state * (layers + 4 * scanned)
        return int(length * per_token * self.model.dtype.itemsize + in_float32 * FLOAT32_BYTES)


def watched(
    reporter: Reporter | None, stage: str, items: Iterable[Item], total: int
) -> Iterable[Item]:
    """`tracked`, for work that is also done outside a job, where there is no reporter."""
    return tracked(reporter, stage, items, total) if reporter else items


def batches_by_length(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Indices of the sequences, longest first."""
    return in_batches(lengths, lambda length: max_tokens // length, list)


def in_batches(
    lengths: Sequence[int], rows_of: Callable[[int], int], compute: Callable[[list[int]], Result]
) -> Iterator[Result]:
    """`compute` of each batch of indices, which it may be given again in halves.

    The longest come first, so that a sequence too long for the card fails at once.
    """
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start, max_tokens = 0, sum(lengths) * len(lengths)
    while start < len(order):
        length = lengths[order[start]]
        batch = order[start : start + max(1, min(rows_of(length), max_tokens // length))]
        try:
            result = compute(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        else:
            yield result
            start += len(batch)
            continue
        # Only here has the error let go of the failed batch's tensors.
        gc.collect()
        max_tokens = len(batch) * length // 2
