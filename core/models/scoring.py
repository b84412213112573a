"""Teacher-forced scoring. Only the states that predict an answer reach the output layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from core.errors import JobFailed
from core.models.batching import Tokens
from core.models.trees import Forest, Tree, forests

LOGITS_AT_ONCE = 2**26


class Question(NamedTuple):
    prompt: Tokens
    answer: Tokens


@dataclass(frozen=True)
class Scores:
    """One value for each question, in the order given."""

    is_match: NDArray[np.bool_]
    """Every token of the answer is the likeliest one, so greedy decoding would produce it."""
    probability: NDArray[np.float64]
    """Of the answer without its last token, which is the one that ends it."""
    first_token_probability: NDArray[np.float64]
    first_token_entropy: NDArray[np.float64]


class _Batch(NamedTuple):
    forest: Forest
    readouts: Tensor  # [answer token]: index into the flattened rows
    targets: Tensor  # [answer token]
    destinations: NDArray[np.int64]  # [answer token]: index among all answers' tokens


class Scorer:
    """Lays groups of questions out once, to score them on any number of checkpoints."""

    def __init__(self, groups: Sequence[Sequence[Question]], device: torch.device) -> None:
        lengths = [[len(answer) for _, answer in group] for group in groups]
        self._answer_bounds = np.cumsum([0, *(length for each in lengths for length in each)])
        group_bounds = np.cumsum([0, *map(sum, lengths)])
        trees = [
            Tree([(prompt + answer)[:-1] for prompt, answer in group], kept)
            for group, kept in zip(groups, lengths, strict=True)
        ]
        self._batches = []
        for forest in forests(trees, device):
            width = forest.layout.shape[-1]
            readouts = [
                row * width + node
                for row, i in enumerate(forest.indices)
                for nodes in trees[i].nodes
                for node in nodes
            ]
            targets = [token for i in forest.indices for _, answer in groups[i] for token in answer]
            destinations = np.concatenate(
                [np.arange(*group_bounds[i : i + 2]) for i in forest.indices]
            )
            self._batches.append(
                _Batch(forest, torch.tensor(readouts), torch.tensor(targets), destinations)
            )

    @torch.no_grad()
    def __call__(self, model: PreTrainedModel) -> Scores:
        by_token = np.empty((3, self._answer_bounds[-1]))
        for batch in self._batches:
            states = batch.forest.run(model).last_hidden_state.flatten(0, 1)[batch.readouts]
            size = LOGITS_AT_ONCE // model.config.vocab_size
            parts = zip(states.split(size), batch.targets.to(model.device).split(size), strict=True)
            scores = torch.cat([_score_tokens(model, *part) for part in parts], 1)
            by_token[:, batch.destinations] = scores.cpu().numpy()
        if not np.isfinite(by_token).all():
            raise JobFailed(
                "diverged",
                "The model's outputs are not finite: it has diverged; lower training.learning_rate",
            )
        is_top, log_probability, entropy = by_token
        first, last = self._answer_bounds[:-1], self._answer_bounds[1:] - 1
        return Scores(
            is_match=np.logical_and.reduceat(is_top > 0, first),
            probability=np.exp(np.add.reduceat(log_probability, first) - log_probability[last]),
            first_token_probability=np.exp(log_probability[first]),
            first_token_entropy=entropy[first],
        )


def _score_tokens(model: PreTrainedModel, states: Tensor, targets: Tensor) -> Tensor:
    logits = model.get_output_embeddings()(states)  # [token, vocabulary]
    log_probabilities = logits.float().log_softmax(dim=-1)
    return torch.stack(
        [
            log_probabilities.max(dim=-1).indices == targets,
            log_probabilities.gather(1, targets[:, None])[:, 0],
            -torch.linalg.vecdot(log_probabilities.exp(), log_probabilities),
        ]
    )
