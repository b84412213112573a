import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from knowlab.core.basics.errors import JobFailed
from knowlab.core.science.models import matmul
from knowlab.core.science.models.generation import Decoder, Sampling
from knowlab.core.science.models.loading import LanguageModel, weights_hash
from knowlab.core.science.models.scoring import Question, Scorer
from tests.support.references import decoded_without_cache, generated_alone, scored_alone

REAL = ["openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPTS = [
    "The capital of",
    "One two three four five six seven",
    "It rained all day, and the river rose. " * 6 + "So we",
]
tokens = st.lists(st.integers(1, 3), min_size=1, max_size=5)


@pytest.fixture(scope="module", params=["learned", "byte_level"])
def small(request):
    run = request.getfixturevalue(request.param)
    folder = run.folder / f"checkpoints/step-{run.spec.training.steps}"
    return LanguageModel.load(folder).network, AutoModelForCausalLM.from_pretrained(folder)


@given(
    st.lists(
        st.lists(st.builds(Question, tokens, tokens), min_size=1, max_size=5),
        min_size=1,
        max_size=3,
    )
)
def test_prefix_trees_score_as_one_pass_a_question_does(small, groups):
    ours, plain = small
    scores = Scorer(groups, ours.device)(ours)
    expected = np.array([scored_alone(plain, *question) for group in groups for question in group])
    found = [
        scores.is_match,
        scores.probability,
        scores.first_token_probability,
        scores.first_token_entropy,
    ]
    np.testing.assert_allclose(np.transpose(found), expected, rtol=2e-3)


@pytest.mark.parametrize("name", REAL)
def test_batching_changes_no_token_and_no_state(hub_model, name):
    model = LanguageModel.load(hub_model(name))
    plain = AutoModelForCausalLM.from_pretrained(hub_model(name), dtype=torch.float32)
    prompts = model.encode(PROMPTS)
    # The middle row ends early, and leaves the batch.
    completions = Decoder(model.network, 4, keep_states=True).complete(
        prompts, lambda index, new: index == 1 and len(new) == 2
    )
    for prompt, completion, length in zip(prompts, completions, (4, 2, 4), strict=True):
        new, states = decoded_without_cache(plain, prompt, length)
        assert completion.tokens == new == generated_alone(plain, prompt, length)
        ours, theirs = torch.stack(completion.states), torch.stack(states)
        assert ours.shape == (length, plain.config.num_hidden_layers + 1, plain.config.hidden_size)
        assert ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).max() < 2e-3


def test_pythia_is_float32_by_default_and_its_spare_logits_decode(hub_model):
    model = LanguageModel.load(hub_model("EleutherAI/pythia-70m"))
    assert model.network.dtype == torch.float32
    assert model.network.config.vocab_size > len(model.tokenizer)
    assert (
        model.decode([*model.encode(["Paris"])[0], model.network.config.vocab_size - 1]) == "Paris"
    )


def test_outputs_that_are_not_finite_fail_the_run(byte_level):
    network = LanguageModel.load(byte_level.folder / "checkpoints/step-6").network
    network.transformer.ln_f.weight.data[0] = torch.nan
    with pytest.raises(JobFailed, match="NaN"):
        Decoder(network, 2).complete([[1, 2]])
    with pytest.raises(JobFailed, match="not finite"):
        Scorer([[Question([1], [2])]], network.device)(network)


def test_sampling_is_seeded_and_does_not_depend_on_the_batch(small):
    def sampled(prompts, seed):
        return Decoder(small[0], 8, sampling=Sampling(1.5, seed)).complete(prompts)[0].tokens

    assert (
        sampled([[5, 6]], seed=0)
        == sampled([[5, 6], [7] * 20], seed=0)
        != sampled([[5, 6]], seed=1)
    )


def test_a_prompt_past_the_context_is_refused(small):
    with pytest.raises(JobFailed, match="don't fit"):
        Decoder(small[0], 10).complete([[1] * 510])


def test_a_model_without_the_needed_weights_is_refused(hub_model):
    with pytest.raises(JobFailed, match="lacks the weights"):
        LanguageModel.load(hub_model("sentence-transformers/all-MiniLM-L6-v2"))


def test_the_weights_hash_follows_the_tensors_and_not_the_files(byte_level, tmp_path):
    early, late = (byte_level.folder / f"checkpoints/step-{step}" for step in (2, 6))
    torch.save(load_file(late / "model.safetensors"), tmp_path / "pytorch_model.bin")
    assert weights_hash(tmp_path) == weights_hash(late) != weights_hash(early)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This torch has no oneDNN")
@pytest.mark.parametrize(("inputs", "outputs"), [(24, 56), (56, 24)])
def test_onednns_products_and_gradients_are_pytorchs(monkeypatch, inputs, outputs):
    monkeypatch.setattr(matmul, "_IS_FASTER", True)  # On any processor.
    torch.manual_seed(0)
    shapes = ((3, 5, inputs), (outputs, inputs), (outputs,))
    operands = [torch.randn(shape, requires_grad=True) for shape in shapes]
    fast, plain = (
        (product := linear(*operands), *torch.autograd.grad(product.sin().sum(), operands))
        for linear in (matmul.linear, torch.nn.functional.linear)
    )
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
