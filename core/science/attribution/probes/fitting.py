"""Training Layer-LR and Layer-MLP: the whole grid at once, then the best settings to the end.

The members of a grid see the same batches, so each batch is read and normalised once, and each
member ends as it would have alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from knowlab.core.basics.randomness import stream
from knowlab.core.science.attribution.probes.classifiers import (
    Dropout,
    Weights,
    initial_weights,
    logits,
)
from knowlab.core.science.attribution.probes.splits import Labels, Split, confusion, macro_f1
from knowlab.core.science.attribution.settings import Classifier, Probes
from knowlab.core.science.attribution.states.shards import Rows, States
from knowlab.core.science.models.devices import best_device


class Setting(NamedTuple):
    bottleneck: int | None
    learning_rate: float
    weight_decay: float
    dropout: float


class Fitted(NamedTuple):
    merit: tuple[float, float, float]
    """On the validation rows: macro-F1, then to break ties the accuracy, then the negated loss."""
    setting: Setting
    epoch: int
    weights: Weights


def grid_of(kind: Classifier, options: Probes) -> list[Setting]:
    bottlenecks = options.bottlenecks if kind == "layer_mlp" else [None]
    return [
        Setting(*values)
        for values in product(
            bottlenecks, options.learning_rates, options.weight_decays, options.dropouts
        )
    ]


@dataclass(frozen=True)
class Fitter:
    kind: Classifier
    states: States
    labels: Labels
    split: Split
    options: Probes
    seed: int
    after_epoch: Callable[[], None] = lambda: None

    def best(self) -> Fitted:
        return self.final(max(self.search(), key=lambda fitted: fitted.merit).setting)

    def search(self) -> list[Fitted]:
        same_shape = groupby(
            grid_of(self.kind, self.options), key=lambda setting: setting.bottleneck
        )
        return [
            fitted
            for _, settings in same_shape
            for fitted in self.fit(
                list(settings), self.options.search_epochs, self.options.search_epoch_steps
            )
        ]

    def final(self, setting: Setting) -> Fitted:
        return self.fit([setting], self.options.max_epochs, self.options.final_epoch_steps)[0]

    def fit(self, settings: Sequence[Setting], epochs: int, epoch_steps: int) -> list[Fitted]:
        """Each member's best epoch before its patience ran out."""
        device, shards = best_device(), self.states.shards
        generator = torch.Generator(device).manual_seed(self.seed)
        weights = initial_weights(
            len(settings), shards.layers, shards.width, settings[0].bottleneck, generator
        )
        optimizer = _GridOptimizer(weights, settings)
        dropout = Dropout([setting.dropout for setting in settings], generator)
        best: dict[int, Fitted] = {}
        improved_at = dict.fromkeys(range(len(settings)), 1)  # Of the members that go on.
        for epoch in range(1, epochs + 1):
            for rows in self._batches(epoch, epoch_steps):
                scores = logits(self.kind, weights, self.states[rows].read(), dropout)
                optimizer.step(self._losses(scores, rows).sum())
            merits = list(self._merits(weights))
            for member in improved_at:
                merit, former = merits[member], best[member].merit if member in best else (-1,)
                if merit > former:
                    kept = {
                        name: value[member : member + 1].detach().clone()
                        for name, value in weights.items()
                    }
                    best[member] = Fitted(merit, settings[member], epoch, kept)
                if merit[0] > former[0]:
                    improved_at[member] = epoch
            improved_at = {
                member: at
                for member, at in improved_at.items()
                if epoch - at < self.options.patience
            }
            self.after_epoch()
            if not improved_at:
                break
        return [best[member] for member in range(len(settings))]

    def _batches(self, epoch: int, least_steps: int) -> Iterator[Rows]:
        train = self.split.train
        size = self.options.batch_size
        random = stream(self.seed, "epoch", epoch)
        for _ in range(math.ceil(least_steps / math.ceil(len(train) / size))):
            yield from np.split(random.permutation(train), range(size, len(train), size))

    def _losses(self, scores: Tensor, rows: Rows) -> Tensor:
        """Each member's mean loss, with the two classes given equal weight."""
        parametric = self.labels[self.split.train].mean()
        targets = torch.as_tensor(
            self.labels[rows], dtype=scores.dtype, device=scores.device
        ).expand_as(scores)
        balance = scores.new_tensor((1 - parametric) / parametric)
        return nn.functional.binary_cross_entropy_with_logits(
            scores, targets, pos_weight=balance, reduction="none"
        ).mean(1)

    @torch.no_grad()
    def _merits(self, weights: Weights) -> Iterator[tuple[float, float, float]]:
        rows = self.split.validation
        scores = torch.cat(
            [logits(self.kind, weights, chunk) for chunk in self.states[rows].chunks()], dim=1
        )
        counts = confusion(self.labels[rows], (scores > 0).cpu().numpy()).sum(1)  # [member, 4]
        accuracies = counts[:, [0, 3]].sum(1) / len(rows)
        return zip(
            macro_f1(counts).tolist(),
            accuracies.tolist(),
            (-self._losses(scores, rows)).tolist(),
            strict=True,
        )


class _GridOptimizer:
    """Fused AdamW on views of the stacked weights, with a group for each rate and decay."""

    def __init__(self, weights: Weights, settings: Sequence[Setting]) -> None:
        self._weights = [value.requires_grad_() for value in weights.values()]
        self._members, groups, start = [], [], 0
        for (rate, decay), same in groupby(
            settings, key=lambda setting: (setting.learning_rate, setting.weight_decay)
        ):
            members = slice(start, start := start + len(list(same)))
            self._members.append(members)
            groups.append(
                {
                    "params": [value.detach()[members] for value in self._weights],
                    "lr": rate,
                    "weight_decay": decay,
                }
            )
        self._adamw = torch.optim.AdamW(groups, fused=True)

    def step(self, loss: Tensor) -> None:
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._weights)]
        for group, members in zip(self._adamw.param_groups, self._members, strict=True):
            for view, gradient in zip(group["params"], gradients, strict=True):
                view.grad = gradient[members]
        self._adamw.step()
