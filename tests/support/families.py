"""A tiny random model of each causal family, with weights large enough for any slip to show."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from knowlab.core.science.models.decoding_cache import use_shared_keys
from knowlab.core.science.models.loading import load_causal_model

VOCABULARY, CONTEXT, WINDOW = 64, 48, 5
BASE = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2}
BASE |= {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
HEADS = BASE | {"num_attention_heads": 4}
FULL = HEADS | {"max_position_embeddings": CONTEXT}
SHARED = FULL | {"num_key_value_heads": 2, "intermediate_size": 48}
SIZED = SHARED | {"head_dim": 8}
SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = EXPERTS | {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 8}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
GEMMA = SIZED | SLIDING | {"query_pre_attn_scalar": 4}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **settings}}


# After a slash comes the variant.
FAMILIES = {
    "bloom": HEADS,
    "cohere": SHARED,
    "cohere2": SHARED | SLIDING,
    "falcon": FULL,
    "falcon/alibi": FULL | {"alibi": True, "multi_query": False, "parallel_attn": False},
    "falcon/grouped": FULL | {"new_decoder_architecture": True, "num_kv_heads": 2},
    "gemma": SIZED,
    "gemma2": GEMMA | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 5.0},
    "gemma3": {"text_config": GEMMA, "vision_config": VISION, "mm_tokens_per_image": 4},
    "gemma3_text": GEMMA,
    "gemma3_text/bidirectional": GEMMA | {"use_bidirectional_attention": True},
    "gpt2": FULL,
    "gpt_bigcode": FULL,
    "gpt_neo": BASE
    | {"num_heads": 4, "max_position_embeddings": CONTEXT, "window_size": WINDOW}
    | {"attention_types": [[["global", "local"], 1]]},
    "gpt_neox": FULL | {"intermediate_size": 48},
    "gptj": FULL | {"rotary_dim": 4},
    "granite": SHARED | {"attention_multiplier": 0.7, "logits_scaling": 2.0},
    "llama": SHARED,
    "llama/dynamic": SHARED | rope("dynamic", factor=4.0),
    "llama/linear": SHARED | rope("linear", factor=4.0),
    "llama/llama3": SHARED
    | rope(
        "llama3",
        factor=4.0,
        low_freq_factor=1.0,
        high_freq_factor=4.0,
        original_max_position_embeddings=12,
    ),
    "llama/yarn": SHARED | rope("yarn", factor=4.0, original_max_position_embeddings=12),
    "mistral": SHARED | {"sliding_window": WINDOW},
    "mpt": HEADS | {"max_seq_len": CONTEXT},
    "olmo": SHARED,
    "olmo2": SHARED,
    "olmo3": SHARED | SLIDING,
    "opt": FULL | {"ffn_dim": 48},
    "opt/350m": FULL | {"ffn_dim": 48, "word_embed_proj_dim": 16, "do_layer_norm_before": False},
    "phi": SHARED,
    "phi3": SHARED | {"sliding_window": WINDOW},
    "phi3/longrope": SHARED
    | {"original_max_position_embeddings": 12}
    | rope("longrope", factor=4.0, short_factor=[1.0] * 4, long_factor=[4.0] * 4),
    "qwen2": SHARED | SLIDING | {"use_sliding_window": True},
    "qwen3": SIZED,
    "smollm3": SHARED | {"no_rope_layers": [1, 0]},
    "stablelm": SHARED,
    "starcoder2": SHARED | {"sliding_window": WINDOW},
    # Mixtures of experts
    "deepseek_v3": SHARED
    | {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "v_head_dim": 8}
    | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "first_k_dense_replace": 1}
    | {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1}
    | {"moe_intermediate_size": 16},
    "gpt_oss": SIZED | SLIDING | LOCAL_EXPERTS,
    "granitemoe": SHARED | LOCAL_EXPERTS,
    "mixtral": SHARED | LOCAL_EXPERTS | {"sliding_window": WINDOW},
    "olmoe": SHARED | EXPERTS,
    "qwen2_moe": SHARED | QWEN_EXPERTS,
    "qwen3_moe": SIZED | QWEN_EXPERTS,
    # State-space and recurrent
    "falcon_mamba": BASE | {"state_size": 4},
    "mamba": BASE | {"state_size": 4},
    "mamba2": BASE
    | {"num_heads": 8, "head_dim": 8, "n_groups": 1, "state_size": 4, "chunk_size": 8},
    "recurrent_gemma": SHARED
    | {"attention_window_size": WINDOW, "block_types": ["recurrent", "attention"]},
    "rwkv": BASE | {"context_length": CONTEXT},
    # Hybrids
    "bamba": SHARED | MAMBA | {"attn_layer_indices": [1]},
    "falcon_h1": SIZED | MAMBA | {"mamba_d_ssm": 64},
    "granitemoehybrid": SHARED
    | MAMBA
    | LOCAL_EXPERTS
    | {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 16},
    "jamba": SHARED | EXPERTS | {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": SHARED | {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": SIZED | DELTA,
    "qwen3_next": SIZED | DELTA | QWEN_EXPERTS,
    "zamba2": FULL
    | {"layers_block_type": ["mamba", "hybrid"], "n_mamba_heads": 8, "mamba_d_state": 4}
    | {"chunk_size": 8, "adapter_rank": 4},
    # Listed nowhere: it takes its positions from columns, so padding would shift them.
    "bart": {"vocab_size": VOCABULARY, "d_model": 32, "decoder_layers": 2, "eos_token_id": None}
    | {"encoder_layers": 2}
    | {"decoder_attention_heads": 4, "decoder_ffn_dim": 48, "max_position_embeddings": CONTEXT},
}


@torch.no_grad()
def tiny_model(name, folder, **settings):
    """The model as we load it, and as transformers does with its plainest attention."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(name.partition("/")[0], **FAMILIES[name] | settings)
    model = AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    use_shared_keys(ours := load_causal_model(folder))
    # In transformers 5.17, Falcon's unfused attention adds the ALiBi bias twice.
    attention = "sdpa" if name == "falcon/alibi" else "eager"
    return ours, AutoModelForCausalLM.from_pretrained(folder, attn_implementation=attention)
