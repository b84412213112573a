"""A model with its optimizers: the training step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from knowlab.core.science.biographies.corpus import Batch
from knowlab.core.science.models.devices import has_bfloat16
from knowlab.core.science.training.optimizer import new_optimizers
from knowlab.core.science.training.packing import ATTENTION, Packed, pack
from knowlab.core.science.training.settings import Training

TOKENS_PER_PASS = {"cpu": 4096, "cuda": 65_536}


class Learner:
    def __init__(self, model: PreTrainedModel, training: Training) -> None:
        self.model, self._training = model, training
        self._device = model.device
        self._parameters = list(model.parameters())
        self._optimizers = new_optimizers(model, training)
        self.uses_bfloat16 = training.precision == "bfloat16" or (
            training.precision == "auto" and has_bfloat16(self._device)
        )
        self._tokens_per_pass = training.tokens_per_pass or TOKENS_PER_PASS[self._device.type]
        # A CPU stays eager, so that it needs no compiler.
        is_gpu = self._device.type == "cuda"
        self._loss = torch.compile(summed_loss, dynamic=True) if is_gpu else summed_loss
        self._set_training(True)

    def learn(self, batch: Batch, step: int) -> Tensor:
        """One update. The loss stays on the device, so that a GPU's queue never drains."""
        loss = torch.zeros((), device=self._device)
        for part in batch.split(self._tokens_per_pass):
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self.uses_bfloat16):
                share = self._loss(self.model, pack(part, self._device)) / len(batch.inputs)
            share.backward()
            loss += share.detach()
        nn.utils.clip_grad_norm_(self._parameters, self._training.max_gradient_norm, foreach=True)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self._training.rate_at(step)
            optimizer.step()
            optimizer.zero_grad()
        return loss

    @contextmanager
    def evaluating(self) -> Iterator[PreTrainedModel]:
        """The model as a checkpoint of it would be loaded: no dropout, and ordinary attention."""
        self._set_training(False)
        yield self.model
        self._set_training(True)

    def state(self) -> dict[str, Any]:
        """What an exact resume needs, besides the weights."""
        state = {
            "optimizers": [optimizer.state_dict()["state"] for optimizer in self._optimizers],
            "random_cpu": torch.get_rng_state(),
        }
        if self._device.type == "cuda":
            state["random_cuda"] = torch.cuda.get_rng_state()
        return state

    def restore(self, state: dict[str, Any]) -> None:
        # The settings stay this spec's, which in a fork may differ from the checkpoint's.
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved})
        torch.set_rng_state(state["random_cpu"])
        if self._device.type == "cuda" and "random_cuda" in state:
            torch.cuda.set_rng_state(state["random_cuda"])

    def _set_training(self, is_training: bool) -> None:
        self.model.train(is_training)
        self.model.set_attn_implementation(ATTENTION if is_training else "sdpa")


def summed_loss(model: PreTrainedModel, packed: Packed) -> Tensor:
    states = model.base_model(
        input_ids=packed.inputs[None],
        position_ids=packed.positions[None],
        use_cache=False,
        packed=packed,
    ).last_hidden_state.squeeze(0)
    return nn.functional.cross_entropy(
        model.get_output_embeddings()(states), packed.targets, reduction="sum"
    )
