import json
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.integrations import hub_kernels
from transformers.models.rwkv import modeling_rwkv

from knowlab.core.basics.errors import JobFailed
from knowlab.core.science.models.internals import attention_of
from knowlab.core.science.models.loading import LanguageModel, load_causal_model
from tests.support.families import tiny_model

GPT2 = "openai-community/gpt2"


def saved(folder, family="gpt2", vocab_size=50_257):
    shape = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=vocab_size, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_model_without_a_tokenizer_needs_one_named(family, tmp_path, hub_model):
    with pytest.raises(JobFailed, match=r"no tokenizer.*model\.tokenizer"):
        LanguageModel.load(saved(tmp_path, family))
    model = LanguageModel.load(tmp_path, tokenizer=hub_model(GPT2))
    assert model.decode(model.encode(["In Paris"])[0]) == "In Paris"
    assert model.state_shape == (3, 8)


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


def configured(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return folder


@pytest.fixture
def no_kernels(monkeypatch):
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", download := Mock(), raising=False)
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", switch := Mock())
    yield
    assert not download.called
    assert {call.args[0] for call in switch.call_args_list} == {False}


@pytest.mark.parametrize("prefix", ["", "_"])
def test_kernels_that_a_config_names_are_not_fetched(tmp_path, no_kernels, prefix):
    named = {"attn_implementation": "someone/attention", "experts_implementation": "sonicmoe"}
    folder = configured(saved(tmp_path, "llama", 10), **{prefix + k: v for k, v in named.items()})
    config = load_causal_model(folder).config
    assert attention_of(config) == "sdpa"
    assert config._experts_implementation != "sonicmoe"


def test_rwkv_fetches_no_kernel_on_a_card(tmp_path, no_kernels, monkeypatch):
    saved(tmp_path, "rwkv", 10)
    for name in ("is_ninja_available", "is_torch_cuda_available"):
        monkeypatch.setattr(modeling_rwkv, name, lambda: True)
    load_causal_model(tmp_path)
    assert modeling_rwkv.rwkv_cuda_kernel is None


def test_fp8_weights_are_unpacked(tmp_path):
    tiny_model("llama", tmp_path)
    tensors, expected = load_file(file := tmp_path / "model.safetensors"), {}
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        tensors[name] = tensors[name].to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.full([n // 16 for n in tensors[name].shape], 2.0)
        expected[name] = 2 * tensors[name].float()
    save_file(tensors, file)
    configured(tmp_path, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    loaded = load_causal_model(tmp_path).state_dict()
    torch.testing.assert_close({name: loaded[name] for name in expected}, expected)


def test_other_quantized_weights_are_refused(tmp_path):
    configured(saved(tmp_path, vocab_size=10), quantization_config={"quant_method": "eetq"})
    with pytest.raises(JobFailed, match="quantized with eetq"):
        load_causal_model(tmp_path)
