"""The three probes as functions of their weights (section 4.1). A logit above 0 is parametric.

Weights have a leading axis of members, so that one pass serves a whole grid of settings.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from entmax import sparsemax
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from knowlab.core.science.attribution.probes.splits import Labels
from knowlab.core.science.attribution.settings import Classifier
from knowlab.core.science.attribution.states.shards import States

Weights = dict[str, Tensor]


def layer_weights(kind: Classifier, weights: Weights) -> Tensor:
    normalise = sparsemax if kind == "layer_mlp" else torch.softmax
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
        blends = layer_weights(kind, weights) / lengths[:, None]  # [row, member, layer]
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
