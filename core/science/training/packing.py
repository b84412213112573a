"""Documents that lie end to end in one row, and don't see each other.

Every matrix product runs on the row, which has no padding. For attention alone the documents are
set one to a line, where a plain causal kernel (flash or cuDNN on a GPU) keeps them apart.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from knowlab.core.science.biographies.corpus import Batch

ATTENTION = "packed_documents"


class Packed(NamedTuple):
    inputs: Tensor  # [token]
    targets: Tensor  # [token]
    positions: Tensor  # [token]: within the document
    cell_of_token: Tensor  # [token]: index into the flattened grid
    token_of_cell: Tensor  # [document, longest]: past a document's end, its last token


def pack(batch: Batch, device: torch.device) -> Packed:
    starts = np.cumsum(batch.lengths) - batch.lengths
    columns = np.arange(batch.lengths.max())
    cell_of_token = np.flatnonzero(columns < batch.lengths[:, None])
    token_of_cell = starts[:, None] + np.minimum(columns, batch.lengths[:, None] - 1)
    arrays = (
        batch.inputs,
        batch.targets,
        cell_of_token % len(columns),
        cell_of_token,
        token_of_cell,
    )
    tensors = map(torch.from_numpy, arrays)
    if device.type == "cpu":
        return Packed(*tensors)
    return Packed(*(tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors))


class _ToGrid(torch.autograd.Function):
    """A gather whose gradient is a gather too: no real token attends to a cell past its own."""

    @staticmethod
    def forward(ctx: Any, row: Tensor, token_of_cell: Tensor, cell_of_token: Tensor) -> Tensor:
        ctx.save_for_backward(cell_of_token)
        return row.index_select(0, token_of_cell.flatten())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.saved_tensors[0]), None, None


_to_grid: Callable[[Tensor, Tensor, Tensor], Tensor] = _ToGrid.apply


def _attend(
    module: nn.Module,
    query: Tensor,  # [1, head, token, head size], as are key and value
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packed: Packed,
    scaling: float | None = None,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    # Documents of one length are a grid already. Compiled code takes the general way, so that
    # it has one graph.
    is_grid = not torch.compiler.is_compiling() and packed.token_of_cell.numel() == len(
        packed.inputs
    )

    def by_document(heads: Tensor) -> Tensor:
        row = heads.squeeze(0).transpose(0, 1)
        cells = row if is_grid else _to_grid(row, packed.token_of_cell, packed.cell_of_token)
        return torch.unflatten(cells, 0, packed.token_of_cell.shape).transpose(1, 2)

    attended = nn.functional.scaled_dot_product_attention(
        by_document(query),
        by_document(key),
        by_document(value),
        is_causal=True,
        scale=scaling,
        dropout_p=dropout,
    )
    cells = attended.transpose(1, 2).flatten(0, 1)
    return (cells if is_grid else cells.index_select(0, packed.cell_of_token))[None], None


AttentionInterface.register(ATTENTION, _attend)
