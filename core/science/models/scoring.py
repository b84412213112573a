"""Teacher-forced scoring. Only the states that predict an answer reach the output layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from knowlab.core.basics.errors import JobFailed
from knowlab.core.jobs.reporter import Reporter
from knowlab.core.science.models.batching import Footprint, Tokens, in_batches, watched
from knowlab.core.science.models.trees import (
    TOKENS_PER_BATCH,
    Forest,
    Tree,
    can_read_trees,
    forests,
)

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
    bounds: NDArray[np.int64]  # [row + 1]: where each row's answer tokens start
    readouts: Tensor  # [answer token]: index into the flattened rows
    targets: Tensor  # [answer token]
    destinations: NDArray[np.int64]  # [answer token]: index among all answers' tokens


class Scorer:
    """Lays groups of questions out once, to score them on any number of checkpoints.

    With a reporter, both steps report their progress, and raise `Stopped` when it asks them to.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[Question]],
        device: torch.device,
        reporter: Reporter | None = None,
    ) -> None:
        self._reporter = reporter
        self._questions = [question for group in groups for question in group]
        self._longest = max((len(p) + len(a) for p, a in self._questions), default=0)
        lengths = [[len(answer) for _, answer in group] for group in groups]
        self._answer_bounds = np.cumsum([0, *(length for each in lengths for length in each)])
        group_bounds = np.cumsum([0, *map(sum, lengths)])
        laid_out = watched(reporter, "preparing questions", groups, len(groups))
        trees = [
            Tree([(prompt + answer)[:-1] for prompt, answer in group], kept)
            for group, kept in zip(laid_out, lengths, strict=True)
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
            bounds = np.cumsum([0, *(sum(lengths[i]) for i in forest.indices)])
            self._batches.append(
                _Batch(forest, bounds, torch.tensor(readouts), torch.tensor(targets), destinations)
            )

    @torch.no_grad()
    def __call__(self, model: PreTrainedModel) -> Scores:
        if can_read_trees(model, self._longest):
            by_token = np.empty((3, self._answer_bounds[-1]))
            for batch in watched(self._reporter, "evaluating", self._batches, len(self._batches)):
                by_token[:, batch.destinations] = _score_trees(model, batch)
        else:
            questions = watched(self._reporter, "evaluating", self._questions, len(self._questions))
            by_token = np.hstack([_score_alone(model, each) for each in questions])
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


def _score_trees(model: PreTrainedModel, batch: _Batch) -> NDArray[np.float64]:
    _, rows, width = batch.forest.layout.shape
    most_answer_tokens = int(np.diff(batch.bounds).max())
    footprint = Footprint(model, logit_copies=3 * most_answer_tokens)

    def score(some: list[int]) -> Tensor:
        first, stop = some[0], some[-1] + 1
        tokens = slice(batch.bounds[first], batch.bounds[stop])
        states = batch.forest.part(slice(first, stop)).run(model).last_hidden_state.flatten(0, 1)
        states = states[batch.readouts[tokens] - first * width]
        size = LOGITS_AT_ONCE // model.config.vocab_size
        parts = zip(states.split(size), batch.targets[tokens].split(size), strict=True)
        head = model.get_output_embeddings()
        return torch.cat([_score_tokens(head(part), targets) for part, targets in parts], 1).cpu()

    max_tokens = TOKENS_PER_BATCH[model.device.type]
    scores = in_batches([width] * rows, partial(footprint.rows, max_tokens=max_tokens), score)
    return torch.cat(list(scores), 1).double().numpy()


def _score_alone(model: PreTrainedModel, question: Question) -> NDArray[np.float64]:
    prompt, answer = question
    tokens = torch.tensor([(prompt + answer)[:-1]], device=model.device)
    logits = model(input_ids=tokens, use_cache=False).logits[0, -len(answer) :]
    return _score_tokens(logits, torch.tensor(answer)).cpu().double().numpy()


def _score_tokens(logits: Tensor, targets: Tensor) -> Tensor:
    """[3, token], of logits that are [token, vocabulary]."""
    targets = targets.to(logits.device)
    log_probabilities = logits.float().log_softmax(dim=-1)
    return torch.stack(
        [
            log_probabilities.max(dim=-1).indices == targets,
            log_probabilities.gather(1, targets[:, None])[:, 0],
            -torch.linalg.vecdot(log_probabilities.exp(), log_probabilities),
        ]
    )
