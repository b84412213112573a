"""What can be known of a model from its small files, before its weights are fetched."""

from transformers import AutoConfig, PreTrainedTokenizerBase

from knowlab.core.basics.errors import JobFailed, first_line
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import NAME_A_TOKENIZER, load_tokenizer
from knowlab.core.specs.base import ModelSource


def check_model(
    models: Models, source: ModelSource, *, is_studied: bool = False
) -> PreTrainedTokenizerBase:
    """Pin the model, and open its config and its tokenizer. A studied one may name another."""
    folder = models.config_folder(source)
    try:
        AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if is_studied:
            return load_tokenizer(models.other_tokenizer(source) or folder, NAME_A_TOKENIZER)
        return load_tokenizer(folder)
    except JobFailed as error:
        raise JobFailed(error.code, f"{source.label}: {error}") from error
    except (ValueError, OSError) as error:
        raise JobFailed(
            "bad_model", f"transformers can't load {source.label}: {first_line(error)[:300]}"
        ) from error
