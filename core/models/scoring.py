"""Teacher-forced scoring of many answers, with each shared prefix computed once.

The questions of a group are merged into a prefix tree and laid out depth first in one row. A
token's position is its depth, and it attends only to its ancestors, so it gets the same logits as
in a plain forward pass of its own question. Only the states that predict an answer reach the
output layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from core.errors import JobFailed
from core.models.batching import batches_by_length

Tokens = list[int]
TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 32_768}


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


class _Tree:
    def __init__(self, questions: Sequence[Question]) -> None:
        self.tokens: Tokens = []
        self.depths: list[int] = []
        self.subtree_ends: list[int] = []
        self.readouts: list[list[int]] = [[] for _ in questions]  # nodes that predict each answer
        sequences = [(prompt + answer)[:-1] for prompt, answer in questions]
        previous: Tokens = []
        path: list[int] = []
        for index in sorted(range(len(questions)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = len(commonprefix([previous, sequence]))
            self._close(path[shared:])
            path[shared:] = range(len(self.tokens), len(self.tokens) + len(sequence) - shared)
            self.tokens += sequence[shared:]
            self.depths += range(shared, len(sequence))
            self.subtree_ends += [0] * (len(sequence) - shared)
            self.readouts[index] = path[len(questions[index].prompt) - 1 :]
            previous = sequence
        self._close(path)

    def _close(self, nodes: list[int]) -> None:
        for node in nodes:
            self.subtree_ends[node] = len(self.tokens)


class _Batch(NamedTuple):
    layout: Tensor  # [3, row, node]: tokens, depths and subtree ends
    readouts: Tensor  # [answer token]: index into the flattened rows
    targets: Tensor  # [answer token]
    destinations: NDArray[np.int64]  # [answer token]: index among all answers' tokens


class Scorer:
    """Lays groups of questions out once, to score them on any number of checkpoints."""

    def __init__(self, groups: Sequence[Sequence[Question]], device: torch.device) -> None:
        lengths = np.array([len(answer) for group in groups for _, answer in group], np.int64)
        self._answer_ends = np.cumsum(lengths)
        self._answer_starts = self._answer_ends - lengths
        starts = np.cumsum([0, *(sum(len(answer) for _, answer in group) for group in groups)])
        self._answer_tokens = int(starts[-1])
        trees = [_Tree(group) for group in groups]
        self._batches = []
        for rows in batches_by_length(
            [len(t.tokens) for t in trees], TOKENS_PER_BATCH[device.type]
        ):
            width = len(trees[rows[0]].tokens)
            layout = np.zeros((3, len(rows), width), np.int64)
            layout[2] = np.arange(1, width + 1)  # Padding attends to itself alone.
            readouts = []
            for row, tree in enumerate(trees[index] for index in rows):
                layout[:, row, : len(tree.tokens)] = tree.tokens, tree.depths, tree.subtree_ends
                readouts += [row * width + node for nodes in tree.readouts for node in nodes]
            targets = [token for index in rows for _, answer in groups[index] for token in answer]
            destinations = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in rows])
            self._batches.append(
                _Batch(
                    torch.from_numpy(layout),
                    torch.tensor(readouts),
                    torch.tensor(targets),
                    destinations,
                )
            )

    @torch.no_grad()
    def __call__(self, model: PreTrainedModel) -> Scores:
        by_token = np.empty((3, self._answer_tokens))
        for batch in self._batches:
            by_token[:, batch.destinations] = _score_tokens(model, batch).cpu().numpy()
        if not np.isfinite(by_token).all():
            raise JobFailed("diverged", "The model's outputs are not finite numbers")
        is_top, log_probability, entropy = by_token
        first, last = self._answer_starts, self._answer_ends - 1
        return Scores(
            is_match=np.logical_and.reduceat(is_top > 0, first),
            probability=np.exp(np.add.reduceat(log_probability, first) - log_probability[last]),
            first_token_probability=np.exp(log_probability[first]),
            first_token_entropy=entropy[first],
        )


def _score_tokens(model: PreTrainedModel, batch: _Batch) -> Tensor:
    tokens, depths, subtree_ends = batch.layout.to(model.device)
    node = torch.arange(tokens.shape[1], device=model.device)
    is_ancestor = (node <= node[:, None]) & (node[:, None] < subtree_ends[:, None, :])
    mask = torch.where(is_ancestor, 0.0, torch.finfo(model.dtype).min).to(model.dtype)[:, None]
    states = model.base_model(
        input_ids=tokens, position_ids=depths, attention_mask=mask, use_cache=False
    ).last_hidden_state.flatten(0, 1)
    logits = model.get_output_embeddings()(states[batch.readouts.to(model.device)])
    log_probabilities = logits.float().log_softmax(dim=-1)  # [answer token, vocabulary]
    targets = batch.targets.to(model.device)
    return torch.stack(
        [
            log_probabilities.argmax(dim=-1) == targets,
            log_probabilities.gather(1, targets[:, None])[:, 0],
            -torch.linalg.vecdot(log_probabilities.exp(), log_probabilities),
        ]
    )
