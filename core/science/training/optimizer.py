"""The optimizers."""

import math
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from knowlab.core.science.training.settings import Training


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled to the size of an AdamW update.

    `torch.optim.Muon` iterates in bfloat16 and one matrix at a time. On a CPU without bfloat16
    instructions that costs more than the rest of a small model's step.
    """

    MOMENTUM = 0.95
    ADAMW_UPDATE_RMS = 0.2

    def __init__(self, matrices: list[nn.Parameter], weight_decay: float) -> None:
        by_shape = groupby(sorted(matrices, key=lambda m: m.shape), key=lambda m: m.shape)
        groups = [{"params": list(same_shape)} for _, same_shape in by_shape]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - self.MOMENTUM)
            updates = _orthogonalised(gradients.lerp_(momentum, self.MOMENTUM))
            size = rate * self.ADAMW_UPDATE_RMS * math.sqrt(max(matrices[0].shape))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - rate * group["weight_decay"]).sub_(update, alpha=size)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with the coefficients of Jordan et al. (2024)."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    result = nn.functional.normalize(matrices, dim=(1, 2), eps=1e-7)  # type: ignore[arg-type]
    for _ in range(5):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        result = torch.baddbmm(result, polynomial, result, beta=3.4445)
    return result


def new_optimizers(model: PreTrainedModel, training: Training) -> list[torch.optim.Optimizer]:
    embedded = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
    vectors = [p for p in model.parameters() if p.ndim < 2]
    embeddings = [p for p in model.parameters() if id(p) in embedded]
    matrices = [p for p in model.parameters() if p.ndim == 2 and id(p) not in embedded]
    has_muon = training.optimizer == "muon"
    groups = [
        {
            "params": embeddings + ([] if has_muon else matrices),
            "weight_decay": training.weight_decay,
        },
        {"params": vectors, "weight_decay": 0.0},
    ]
    adamw = torch.optim.AdamW(groups, fused=True)
    return [adamw, Muon(matrices, training.weight_decay)] if has_muon else [adamw]
