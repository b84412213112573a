"""What a model's config allows: the length of its context, and the quickest way to decode it.

A shortcut that a model doesn't support gives wrong tokens and no error. So a family takes one only
if it is listed here, and each listed family is tested against plain decoding.
"""

import math
from typing import Literal

from transformers import PreTrainedConfig

Way = Literal["padded", "unpadded", "plain"]

# Attention alone. All that these keep of a token is its keys and values, which a mask can hide.
PADDED = frozenset(
    {
        "bloom",
        "cohere",
        "cohere2",
        "deepseek_v3",
        "falcon",
        "gemma",
        "gemma2",
        "gemma3",
        "gemma3_text",
        "gpt2",
        "gpt_bigcode",
        "gpt_neo",
        "gpt_neox",
        "gpt_oss",
        "gptj",
        "granite",
        "granitemoe",
        "llama",
        "mistral",
        "mixtral",
        "mpt",
        "olmo",
        "olmo2",
        "olmo3",
        "olmoe",
        "opt",
        "phi",
        "phi3",
        "qwen2",
        "qwen2_moe",
        "qwen3",
        "qwen3_moe",
        "smollm3",
        "stablelm",
        "starcoder2",
    }
)
# These carry a state from token to token, which padding could enter.
UNPADDED = frozenset(
    {
        "bamba",
        "falcon_h1",
        "falcon_mamba",
        "granitemoehybrid",
        "jamba",
        "lfm2",
        "mamba",
        "mamba2",
        "qwen3_5_text",
        "qwen3_next",
        "zamba2",
    }
)
# "dynamic" changes its frequencies only past the context, where no prompt is let in.
_FIXED_ROTATIONS = {"default", "linear", "dynamic", "yarn", "llama3"}


def way_to_decode(config: PreTrainedConfig, length: int) -> Way:
    """For a sequence that grows to `length` tokens."""
    text = config.get_text_config(decoder=True)
    looks_ahead = setting(text, "use_bidirectional_attention") or not getattr(
        text, "is_causal", True
    )
    if looks_ahead or length > _fixed_rotation_length(text):
        return "plain"
    families = {config.model_type, text.model_type}
    return "padded" if families <= PADDED else "unpadded" if families <= UNPADDED else "plain"


def context_of(config: PreTrainedConfig) -> int | None:
    text = config.get_text_config(decoder=True)
    return setting(text, "max_position_embeddings", "max_seq_len", "max_target_positions") or None


def setting(config: PreTrainedConfig, *names: str) -> int:
    """The first of these that is a positive number, or 0. Families name a setting differently."""
    values = (getattr(config, name, None) for name in names)
    return next((value for value in values if isinstance(value, int) and value > 0), 0)


def _fixed_rotation_length(config: PreTrainedConfig) -> float:
    """Past this length, the positions' rotation depends on the batch's longest sequence."""
    rope = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [each for each in rope.values() if isinstance(each, dict)] or [rope]
    return min(
        (
            each["original_max_position_embeddings"] if each["rope_type"] == "longrope" else 0
            for each in by_layer_type
            if each.get("rope_type", "default") not in _FIXED_ROTATIONS
        ),
        default=math.inf,
    )
