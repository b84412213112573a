"""The three probes as functions of their weights (section 4.1), and their training.

A logit above 0 is parametric. Weights have a leading axis of members, so that one pass serves a
whole grid of hyperparameters: the members see the same batches, each batch is read and normalised
once, and each member ends as it would have alone. The best one is then trained to the end.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from entmax import sparsemax
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from knowlab.core.basics.randomness import stream
from knowlab.core.science.attribution.probes.splits import Labels, Split, confusion, macro_f1
from knowlab.core.science.attribution.rows import Hyperparameters
from knowlab.core.science.attribution.settings import Classifier, Probes
from knowlab.core.science.attribution.states.extraction import Indices, States
from knowlab.core.science.models.devices import best_device

Weights = dict[str, Tensor]


def layer_weights(weights: Weights) -> Tensor:
    normalise = sparsemax if "hidden" in weights else torch.softmax  # Layer-MLP, or Layer-LR.
    mixture: Tensor = normalise(weights["layers"], dim=-1)
    return mixture  # [member, layer]


def logits(
    kind: Classifier, weights: Weights, states: Tensor, dropout: "Dropout | None" = None
) -> Tensor:
    """From states [row, layer, width] to [member, row]."""
    if kind == "final_lr":
        features = states[None, :, -1]
    else:
        lengths = torch.linalg.vector_norm(states, dim=-1).clamp(min=1e-12)
        # Dividing the few weights by the lengths spares dividing the many states.
        blends = layer_weights(weights) / lengths[:, None]  # [row, member, layer]
        features = (blends @ states).transpose(0, 1)
    if kind == "layer_mlp":
        features = nn.functional.gelu(features @ weights["hidden"])
    if dropout:
        features = dropout(features)
    return (features * weights["head"][:, None]).sum(-1) + weights["bias"]


class Dropout:
    """A rate for each member. All use the same random numbers, as they would one at a time."""

    def __init__(self, rates: list[float], generator: torch.Generator) -> None:
        distinct, self._rate_of = torch.tensor(rates, device=generator.device).unique(
            return_inverse=True
        )
        self._rates, self._generator = distinct[:, None, None], generator

    def __call__(self, features: Tensor) -> Tensor:
        noise = torch.rand(features.shape[1:], generator=self._generator, device=features.device)
        masks: Tensor = (noise >= self._rates) / (1 - self._rates)
        return features * masks[self._rate_of]


def initial_weights(
    members: int, layers: int, width: int, bottleneck: int | None, generator: torch.Generator
) -> Weights:
    """Equal layer weights, and `nn.Linear`'s initial values, the same for each member."""

    def uniform(*shape: int, fan_in: int) -> Tensor:
        drawn = torch.rand(shape, generator=generator, device=generator.device)
        return (2 * drawn - 1) / math.sqrt(fan_in)

    features = bottleneck or width
    one = {
        "layers": torch.zeros(layers, device=generator.device),
        "head": uniform(features, fan_in=features),
        "bias": uniform(1, fan_in=features),
        **({"hidden": uniform(width, bottleneck, fan_in=width)} if bottleneck else {}),
    }
    return {name: torch.stack([value] * members) for name, value in one.items()}


def fit_final_layer(states: States, labels: Labels) -> Weights:
    """Final-LR. The standardisation is folded into the weights."""
    scaler = StandardScaler(copy=False)
    features = scaler.fit_transform(states.last_layer())
    fitted = LogisticRegression(class_weight="balanced", max_iter=1000).fit(features, labels)
    head = fitted.coef_ / scaler.scale_
    bias = fitted.intercept_ - head @ scaler.mean_
    return {
        "head": torch.tensor(head, dtype=torch.float32),
        "bias": torch.tensor(bias[None], dtype=torch.float32),
    }


@torch.no_grad()
def probabilities(
    kind: Classifier, weights: Weights, chunks: Iterable[Tensor]
) -> NDArray[np.float32]:
    """That each row's answer is parametric, by a probe of one member."""
    parts = [
        logits(kind, {name: value.to(chunk.device) for name, value in weights.items()}, chunk)[0]
        for chunk in chunks
    ]
    return torch.cat(parts).sigmoid().cpu().numpy() if parts else np.empty(0, np.float32)


class Fitted(NamedTuple):
    merit: tuple[float, float, float]
    """On the validation rows: macro-F1, then to break ties the accuracy, then the negated loss."""
    hyperparameters: Hyperparameters
    epoch: int
    weights: Weights


def grid_of(kind: Classifier, settings: Probes) -> list[Hyperparameters]:
    bottlenecks = settings.bottlenecks if kind == "layer_mlp" else [None]
    grid = product(bottlenecks, settings.learning_rates, settings.weight_decays, settings.dropouts)
    return [
        {"bottleneck": size, "learning_rate": rate, "weight_decay": decay, "dropout": dropout}
        for size, rate, decay, dropout in grid
    ]


@dataclass(frozen=True)
class Fitter:
    kind: Classifier
    states: States
    labels: Labels
    split: Split
    settings: Probes
    seed: int
    after_epoch: Callable[[], None] = lambda: None

    def best(self) -> Fitted:
        return self.final(max(self.search(), key=lambda fitted: fitted.merit).hyperparameters)

    def search(self) -> list[Fitted]:
        epochs, steps = self.settings.search_epochs, self.settings.search_epoch_steps
        shapes = groupby(grid_of(self.kind, self.settings), key=itemgetter("bottleneck"))
        return [fitted for _, grid in shapes for fitted in self.fit(list(grid), epochs, steps)]

    def final(self, chosen: Hyperparameters) -> Fitted:
        return self.fit([chosen], self.settings.max_epochs, self.settings.final_epoch_steps)[0]

    def fit(self, grid: Sequence[Hyperparameters], epochs: int, epoch_steps: int) -> list[Fitted]:
        """Each member's best epoch before its patience ran out."""
        device, shards = best_device(), self.states.shards
        generator = torch.Generator(device).manual_seed(self.seed)
        weights = initial_weights(
            len(grid), shards.layers, shards.width, grid[0]["bottleneck"], generator
        )
        optimizer = _GridOptimizer(weights, grid)
        dropout = Dropout([each["dropout"] for each in grid], generator)
        best: dict[int, Fitted] = {}
        improved_at = dict.fromkeys(range(len(grid)), 1)  # Of the members that go on.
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
                    best[member] = Fitted(merit, grid[member], epoch, kept)
                if merit[0] > former[0]:
                    improved_at[member] = epoch
            improved_at = {
                member: at
                for member, at in improved_at.items()
                if epoch - at < self.settings.patience
            }
            self.after_epoch()
            if not improved_at:
                break
        return [best[member] for member in range(len(grid))]

    def _batches(self, epoch: int, least_steps: int) -> Iterator[Indices]:
        train = self.split.train
        size = self.settings.batch_size
        random = stream(self.seed, "epoch", epoch)
        for _ in range(math.ceil(least_steps / math.ceil(len(train) / size))):
            yield from np.split(random.permutation(train), range(size, len(train), size))

    def _losses(self, scores: Tensor, rows: Indices) -> Tensor:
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
        merits = macro_f1(counts), accuracies, -self._losses(scores, rows)
        return zip(*(merit.tolist() for merit in merits), strict=True)


class _GridOptimizer:
    """Fused AdamW on views of the stacked weights, with a group for each rate and decay."""

    def __init__(self, weights: Weights, grid: Sequence[Hyperparameters]) -> None:
        self._weights = [value.requires_grad_() for value in weights.values()]
        self._members, groups, start = [], [], 0
        for (rate, decay), same in groupby(grid, key=itemgetter("learning_rate", "weight_decay")):
            members = slice(start, start := start + len(list(same)))
            self._members.append(members)
            views = [value.detach()[members] for value in self._weights]
            groups.append({"params": views, "lr": rate, "weight_decay": decay})
        self._adamw = torch.optim.AdamW(groups, fused=True)

    def step(self, loss: Tensor) -> None:
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._weights)]
        for group, members in zip(self._adamw.param_groups, self._members, strict=True):
            for view, gradient in zip(group["params"], gradients, strict=True):
                view.grad = gradient[members]
        self._adamw.step()
