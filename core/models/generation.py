"""Batched decoding with cached keys and values, and the hidden states behind each new token.

Prompts are sorted by length and padded on the left, with each row's positions counted from its own
first token. They are read a slice of columns at a time, so a row joins the batch where its padding
ends, and it leaves when it has finished. A model's own generation settings, such as a repetition
penalty, are not applied: greedy means the likeliest token.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel

from core.errors import JobFailed
from core.models.batching import Tokens, batches_by_length
from core.models.decoding_cache import can_add_rows, new_cache
from core.randomness import stream

TOKENS_PER_BATCH = {"cpu": 8192, "cuda": 16_384}
TOKENS_PER_SLICE = {"cpu": 768, "cuda": 8192}
TOP_P = 0.9
CONTEXT_SETTINGS = ("max_position_embeddings", "max_seq_len", "max_target_positions")


@dataclass
class Completion:
    tokens: Tokens = field(default_factory=list)
    """Without the token that ends the text."""
    states: list[Tensor] = field(default_factory=list)
    """Item i is [layer, width] at the position that predicts token i. Layer 0 is the embeddings,
    and the last is after the final norm."""
    first_token_probability: float = 0


class Sampling(NamedTuple):
    temperature: float
    seed: int


@dataclass(frozen=True)
class Decoder:
    model: PreTrainedModel
    max_new_tokens: int
    keep_states: bool = False
    sampling: Sampling | None = None

    def complete(
        self, prompts: Sequence[Tokens], is_finished: Callable[[int, Tokens], bool] | None = None
    ) -> list[Completion]:
        found = dict(self.each(prompts, is_finished))
        return [found[index] for index in range(len(prompts))]

    def each(
        self, prompts: Sequence[Tokens], is_finished: Callable[[int, Tokens], bool] | None = None
    ) -> Iterator[tuple[int, Completion]]:
        """Each prompt's index and completion, as they finish. `is_finished` can end one early."""
        if too_long := [prompt for prompt in prompts if not self.fits(prompt)]:
            raise JobFailed(
                "prompt_too_long",
                f"A prompt of {len(too_long[0])} tokens and {self.max_new_tokens} new ones "
                f"don't fit the model's context of {self.context}",
            )
        lengths = [len(prompt) + self.max_new_tokens for prompt in prompts]
        for indices in batches_by_length(lengths, TOKENS_PER_BATCH[self.model.device.type]):
            yield from self._decode(
                {index: prompts[index] for index in indices}, is_finished
            ).items()

    @cached_property
    def context(self) -> int | None:
        """The longest sequence that the model reads, if it has a limit."""
        config = self.model.config.get_text_config(decoder=True)
        limits = (getattr(config, name, None) or 0 for name in CONTEXT_SETTINGS)
        return next((limit for limit in limits if limit > 0), None)

    def fits(self, prompt: Tokens) -> bool:
        return not self.context or len(prompt) + self.max_new_tokens - 1 <= self.context

    @torch.no_grad()
    def _decode(
        self, prompts: dict[int, Tokens], is_finished: Callable[[int, Tokens], bool] | None
    ) -> dict[int, Completion]:
        model, completions = self.model, {index: Completion() for index in prompts}
        end_tokens = set(np.ravel(model.generation_config.eos_token_id).tolist())
        tokens, mask = _left_padded(list(prompts.values()), model.device)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        cache = new_cache(model, len(prompts), tokens.shape[1] + self.max_new_tokens)
        read = self._read_ahead(tokens, mask, positions, cache) if can_add_rows(cache) else 0
        tokens, positions = tokens[:, read:], positions[:, read:]
        rows, active = list(prompts), set(prompts)
        for step in range(self.max_new_tokens):
            inputs = self._inputs(tokens, mask, positions, cache)
            output = model(**inputs, logits_to_keep=1, output_hidden_states=self.keep_states)
            logits = output.logits[:, -1].float()  # [row, vocabulary]
            tokens = self._choose(logits, [prompts[index] for index in rows], step)[:, None]
            if step == 0:
                chosen = logits.softmax(-1).gather(1, tokens)[:, 0]
                for index, probability in zip(rows, chosen.tolist(), strict=True):
                    completions[index].first_token_probability = probability
            if self.keep_states:
                states = last_states(output.hidden_states)
            for row, (index, token) in enumerate(zip(rows, tokens[:, 0].tolist(), strict=True)):
                if index not in active:
                    continue
                completion = completions[index]
                if self.keep_states:
                    completion.states.append(states[row])
                if token not in end_tokens:
                    completion.tokens.append(token)
                if token in end_tokens or (is_finished and is_finished(index, completion.tokens)):
                    active.remove(index)
            if not active:
                break
            mask, positions = torch.cat([mask, mask[:, -1:]], dim=1), positions[:, -1:] + 1
            # Dropping rows copies the cache, so it waits until enough have finished.
            if len(active) <= 0.8 * len(rows):
                kept = torch.tensor(
                    [row for row, index in enumerate(rows) if index in active], device=model.device
                )
                cache.reorder_cache(kept)
                tokens, mask, positions = tokens[kept], mask[kept], positions[kept]
                rows = [index for index in rows if index in active]
        return completions

    def _read_ahead(
        self, tokens: Tensor, mask: Tensor, positions: Tensor, cache: DynamicCache
    ) -> int:
        """Put all but the last slice in the cache, and give the column where that one starts."""
        rows, width = tokens.shape
        size = max(1, TOKENS_PER_SLICE[self.model.device.type] // rows)
        begun, start = mask.sum(0).tolist(), 0
        for stop in reversed(range(width - size, 0, -size)):
            part = (slice(begun[stop - 1]), slice(start, stop))
            self.model.base_model(
                **self._inputs(tokens[part], mask[part[0], :stop], positions[part], cache)
            )
            start = stop
        return start

    def _inputs(
        self, tokens: Tensor, mask: Tensor, positions: Tensor, cache: DynamicCache
    ) -> dict[str, Any]:
        return {
            "input_ids": tokens,
            "attention_mask": mask,
            "position_ids": positions,
            "use_cache": True,
            self._cache_argument: cache,
        }

    @cached_property
    def _cache_argument(self) -> str:
        """transformers renamed it between the versions that we support."""
        return "cache" if "cache" in signature(self.model.forward).parameters else "past_key_values"

    def _choose(self, logits: Tensor, prompts: list[Tokens], step: int) -> Tensor:
        best = logits.max(dim=-1)
        if not best.values.isfinite().all():
            raise JobFailed(
                "not_finite",
                "The model's outputs are NaN or infinite; if it is in half precision, use "
                "precision: float32",
            )
        if not self.sampling:
            return best.indices
        probabilities, tokens = (
            (logits / self.sampling.temperature).softmax(-1).sort(descending=True)
        )
        probabilities[probabilities.cumsum(-1) - probabilities >= TOP_P] = 0
        cumulative = probabilities.cumsum(-1)
        # A draw depends on its prompt, and not on the batch that the prompt is in.
        draws = [
            [stream(self.sampling.seed, "sampling", step, *prompt).random_sample()]
            for prompt in prompts
        ]
        picked = torch.searchsorted(cumulative, cumulative.new_tensor(draws) * cumulative[:, -1:])
        return tokens.gather(1, picked)[:, 0]


def last_states(layers: Sequence[Tensor]) -> Tensor:
    """[row, layer, width] at the last position. A narrower layer is filled up with zeros."""
    width = max(layer.shape[-1] for layer in layers)
    padded = [nn.functional.pad(layer[:, -1], (0, width - layer.shape[-1])) for layer in layers]
    return torch.stack(padded, dim=1).cpu()


def _left_padded(prompts: list[Tokens], device: torch.device) -> tuple[Tensor, Tensor]:
    width = max(map(len, prompts))
    padded = torch.tensor(
        [[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=device
    )
    return padded.clamp(min=0), (padded >= 0).long()
