"""A new model, as one of transformers' own architectures."""

from transformers import AutoModelForCausalLM, GPT2Config, GPTNeoXConfig, PreTrainedModel

from knowlab.core.science.biographies.pieces import END_OF_TEXT_TOKEN
from knowlab.core.science.biographies.vocabulary import Vocabulary
from knowlab.core.science.training.settings import Architecture


def new_model(shape: Architecture, vocabulary: Vocabulary) -> PreTrainedModel:
    """Weights are drawn from torch's global random state."""
    end_of_text = vocabulary.tokenizer.token_to_id(END_OF_TEXT_TOKEN)
    shared = {
        "vocab_size": vocabulary.size,
        "bos_token_id": end_of_text,
        "eos_token_id": end_of_text,
        "tie_word_embeddings": True,
    }
    config: GPT2Config | GPTNeoXConfig
    if shape.family == "gpt2":
        config = GPT2Config(
            n_layer=shape.layers,
            n_embd=shape.width,
            n_head=shape.heads,
            n_inner=shape.feedforward_ratio * shape.width,
            n_positions=shape.context,
            embd_pdrop=shape.dropout,
            attn_pdrop=shape.dropout,
            resid_pdrop=shape.dropout,
            activation_function="gelu_pytorch_tanh",  # GPT-2's function, as one kernel
            **shared,
        )
    else:
        config = GPTNeoXConfig(
            num_hidden_layers=shape.layers,
            hidden_size=shape.width,
            num_attention_heads=shape.heads,
            intermediate_size=shape.feedforward_ratio * shape.width,
            max_position_embeddings=shape.context,
            hidden_dropout=shape.dropout,
            attention_dropout=shape.dropout,
            use_parallel_residual=False,
            rope_parameters={
                "rope_type": "default",
                "rope_theta": shape.rotary_base,
                "partial_rotary_factor": shape.rotary_fraction,
            },
            **shared,
        )
    model: PreTrainedModel = AutoModelForCausalLM.from_config(config)
    return model
