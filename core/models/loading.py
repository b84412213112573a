"""Loading a model from a folder. None of its code runs, and nothing is unpickled unchecked."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from core.errors import JobFailed
from core.models.decoding_cache import use_shared_keys
from core.models.devices import best_device
from core.models.matmul import use_fast_linear
from core.specs.base import Precision


@dataclass(frozen=True)
class LanguageModel:
    network: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase

    @classmethod
    def load(cls, folder: Path, precision: Precision = "float32") -> "LanguageModel":
        network = load_causal_model(folder, precision)
        use_shared_keys(network)
        return cls(network, load_tokenizer(folder))

    def encode(self, texts: list[str]) -> list[list[int]]:
        """With the model's start token, if it has one and a chat template has not put it there."""
        start = self.tokenizer.bos_token
        has_start = bool(start and texts and texts[0].startswith(start))
        return self.tokenizer(texts, add_special_tokens=not has_start)["input_ids"] if texts else []

    def decode(self, tokens: list[int]) -> str:
        # Some models have more logits than tokens. The tokenizer passes over such ids.
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def chat(self, *turns: str) -> str:
        """The text of a user's and the model's turns, which ends by opening the model's next."""
        if not self.tokenizer.chat_template:
            raise JobFailed("no_chat_template", "This model has no chat template")
        return str(
            self.tokenizer.apply_chat_template(
                messages_of(turns), tokenize=False, add_generation_prompt=True
            )
        )


def messages_of(turns: Sequence[str]) -> list[Any]:
    return [
        {"role": ("user", "assistant")[index % 2], "content": text}
        for index, text in enumerate(turns)
    ]


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
        folder, trust_remote_code=False
    )
    return tokenizer


def load_causal_model(folder: Path, precision: Precision = "float32") -> PreTrainedModel:
    return load_model(AutoModelForCausalLM, folder, precision)


def load_model(auto_class: Any, folder: Path, precision: Precision = "float32") -> PreTrainedModel:
    try:
        loaded, report = auto_class.from_pretrained(
            folder,
            dtype=getattr(torch, precision),
            device_map=best_device(),
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (ValueError, OSError) as error:
        raise JobFailed(
            "bad_model", f"transformers can't load the model: {str(error)[:300]}"
        ) from error
    # transformers would fill them at random, and the numbers would look like results.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise JobFailed(
            "bad_model", f"The model is not of the kind needed: it lacks the weights {missing[:3]}"
        )
    model: PreTrainedModel = loaded
    use_fast_linear(model)
    return model


def weights_hash(folder: Path) -> str:
    """A hash of a model's tensors, which is the same whatever files they are saved in."""
    digests: dict[str, bytes] = {}
    with ThreadPoolExecutor(4) as threads:
        for file in weight_files(folder):
            tensors = (
                load_file(file)
                if file.suffix == ".safetensors"
                else torch.load(file, "cpu", weights_only=True, mmap=True)
            )
            digests |= zip(tensors, threads.map(_tensor_digest, tensors.values()), strict=True)
    return hashlib.sha256(
        b"".join(name.encode() + digests[name] for name in sorted(digests))
    ).hexdigest()


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))


def _tensor_digest(tensor: torch.Tensor) -> bytes:
    return hashlib.sha256(tensor.flatten().view(torch.uint8).numpy().data).digest()
