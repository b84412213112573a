import pytest
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from core.errors import JobFailed
from core.models.loading import LanguageModel

GPT2 = "openai-community/gpt2"


def saved(folder, family="gpt2", vocab_size=50_257):
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=vocab_size, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_model_without_a_tokenizer_needs_one_named(family, tmp_path, hub_model):
    with pytest.raises(JobFailed, match=r"no tokenizer.*model\.tokenizer"):
        LanguageModel.load(saved(tmp_path, family))
    model = LanguageModel.load(tmp_path, tokenizer=hub_model(GPT2))
    assert model.decode(model.encode(["In Paris"])[0]) == "In Paris"
    assert model.state_shape == (2, 8)


def test_a_tokenizer_with_more_words_than_the_model_is_refused(tmp_path, hub_model):
    with pytest.raises(JobFailed, match=r"only 100 embeddings.*model\.tokenizer"):
        LanguageModel.load(saved(tmp_path, vocab_size=100), tokenizer=hub_model(GPT2))


def test_a_special_token_without_an_embedding_is_refused_only_in_a_prompt(tmp_path, hub_model):
    tokenizer = AutoTokenizer.from_pretrained(hub_model(GPT2))
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    tokenizer.save_pretrained(saved(tmp_path))
    model = LanguageModel.load(tmp_path)
    with pytest.raises(JobFailed, match="id 50257"):
        model.encode(["An <image>"])
