import weakref
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import yaml
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from knowlab.core.science.arbitration.attention import attention_table
from knowlab.core.science.attribution.states import extraction
from knowlab.core.science.attribution.states.encoders import Embedder
from knowlab.core.science.biographies.questions import QuestionSampler
from knowlab.core.science.biographies.world import World
from knowlab.core.science.models import batching
from knowlab.core.science.models.batching import in_batches
from knowlab.core.science.models.decoding_cache import RoomyCache
from knowlab.core.science.models.generation import TOKENS_PER_BATCH, Decoder, Sampling
from knowlab.core.science.models.loading import load_causal_model
from knowlab.core.science.models.scoring import Question, Scorer
from tests.support.families import tiny_model

GB = 10**9
DRIVER_BYTES = GB  # CUDA's context and its libraries
PROMPTS = [np.random.default_rng(row).integers(1, 60, 3 + row).tolist() for row in range(11)]
PYTHIA_6_9B = {"model_type": "gpt_neox", "hidden_size": 4096, "intermediate_size": 16_384}
PYTHIA_6_9B |= {"num_hidden_layers": 32, "num_attention_heads": 32, "vocab_size": 50_432}
LLAMA_8B = PYTHIA_6_9B | {"model_type": "llama", "intermediate_size": 14_336}
LLAMA_8B |= {"num_key_value_heads": 8, "vocab_size": 128_256}
PAPERS_MODELS = {
    "meta-llama/Llama-3.1-8B": LLAMA_8B,
    "mistralai/Mistral-7B-v0.1": LLAMA_8B | {"model_type": "mistral", "vocab_size": 32_000},
    "Qwen/Qwen2.5-7B": {"model_type": "qwen2", "hidden_size": 3584, "intermediate_size": 18_944}
    | {"num_hidden_layers": 28, "num_attention_heads": 28, "num_key_value_heads": 4}
    | {"vocab_size": 152_064},
}
DEBERTA_LARGE = {"model_type": "deberta-v2", "hidden_size": 1024, "intermediate_size": 4096}
DEBERTA_LARGE |= {"num_hidden_layers": 24, "num_attention_heads": 16, "vocab_size": 128_100}


def on_meta(shape, precision="float32", auto_class=AutoModelForCausalLM):
    with torch.device("meta"):
        return auto_class.from_config(AutoConfig.for_model(**shape), dtype=precision)


def card_with(free_bytes):
    return patch.object(batching, "free_card_bytes", return_value=free_bytes)


def assert_fits(decoder, free_bytes, least_tokens, cache_bytes_per_token=0):
    for length in (30, 100, 400, 2048):
        with card_with(free_bytes):
            rows = decoder.footprint.rows(length, TOKENS_PER_BATCH["cuda"])
        assert rows * length >= least_tokens
        assert rows * decoder.footprint.row_bytes(length) < free_bytes
        assert decoder.footprint.row_bytes(length) > length * cache_bytes_per_token


def test_pythia_6_9b_fits_40_gb_in_float32():
    model = on_meta(PYTHIA_6_9B)
    assert model.num_parameters() == pytest.approx(6.86e9, rel=0.01)
    free = 40 * GB - DRIVER_BYTES - model.get_memory_footprint()
    assert_fits(Decoder(model, 64), free, least_tokens=4000, cache_bytes_per_token=2**20)


def test_the_papers_attribution_example_fits_24_gb():
    example = Path(__file__).parents[2] / "examples/paper/attribution.yaml"
    (run,) = yaml.safe_load(example.read_text())["runs"]
    # The entity recogniser and the synonym model, which have these families' default shapes.
    helpers = [on_meta({"model_type": name}, auto_class=AutoModel) for name in ("bert", "roberta")]
    encoder = on_meta(DEBERTA_LARGE, auto_class=AutoModel)
    for name in run["sweep"]["model.hub"]:
        model = on_meta(PAPERS_MODELS[name], run["precision"])
        row_bytes = (model.config.num_hidden_layers + 1) * model.config.hidden_size * 2
        for rows in (1000, 3000, run["passages"]["limit"]):
            free = 24 * GB - DRIVER_BYTES
            free -= sum(each.get_memory_footprint() for each in (model, *helpers))
            # At worst both positions' states are open before the encoder loads.
            for _ in ("ftg", "lte"):
                with patch.multiple(
                    extraction,
                    best_device=lambda: torch.device("cuda"),
                    free_card_bytes=lambda free=free: free,
                ):
                    if extraction.place_for(rows * row_bytes) == torch.device("cuda"):
                        free -= rows * row_bytes
            free -= encoder.get_memory_footprint()
            assert_fits(Decoder(model, 10, keep_states=True), free, least_tokens=2000)
            with card_with(free):
                assert batching.Footprint(encoder).rows(128, 4096) == 32


@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma2", "mixtral", "mamba", "bamba"])
@pytest.mark.parametrize(
    ("length", "options"),
    [(4, {"sampling": Sampling(1, 0)}), (40, {"keep_states": True})],
    ids=["logits", "states"],
)
def test_the_estimate_is_above_what_decoding_allocates(name, length, options, tmp_path):
    model, _ = tiny_model(name, tmp_path, vocab_size=500)
    decoder = Decoder(model, 3, **options)
    prompts = np.random.default_rng(0).integers(1, 60, (10, length)).tolist()
    with torch.profiler.profile(profile_memory=True) as profile:
        decoder.complete(prompts, lambda index, _: index < 2)
    events = [each for each in profile.profiler.kineto_results.events() if each.nbytes()]
    peak = np.cumsum([each.nbytes() for each in sorted(events, key=lambda e: e.start_ns())]).max()
    assert peak < len(prompts) * decoder.footprint.row_bytes(length + 3) < 6 * peak


def test_dropping_rows_frees_the_old_cache():
    cache = RoomyCache(layers=1, rows=10, length=8)
    keys, _ = cache.update(*torch.ones(2, 10, 2, 3, 4), 0)
    old = weakref.ref(keys.untyped_storage())
    del keys, _
    assert old()
    cache.reorder_cache(torch.tensor([0, 1]))
    assert not old()


@contextmanager
def running_out(model, rows):
    """After the embeddings, as on a card that has room for only so many rows."""
    failures = []

    def check(_, __, embedded):
        if len(embedded) > rows:
            failures.append(len(embedded))
            raise torch.OutOfMemoryError("CUDA out of memory")

    with model.get_input_embeddings().register_forward_hook(check):
        yield
    assert failures


@pytest.mark.parametrize("sampling", [None, Sampling(1, 0)])
def test_halving_changes_no_completion(tmp_path, sampling):
    model, _ = tiny_model("llama", tmp_path)
    decoder = Decoder(model, 3, keep_states=True, sampling=sampling)
    with running_out(model, rows=2):
        halved = decoder.complete(PROMPTS)
    for found, expected in zip(halved, decoder.complete(PROMPTS), strict=True):
        torch.testing.assert_close(vars(found), vars(expected), rtol=1e-4, atol=1e-4)


def test_halving_changes_no_score(tmp_path):
    model, _ = tiny_model("gpt2", tmp_path)
    groups = [[Question(prompt, prompt[1:]), Question(prompt, [1, 2])] for prompt in PROMPTS]
    scorer = Scorer(groups, model.device)
    with running_out(model, rows=2):
        halved = scorer(model)
    torch.testing.assert_close(vars(halved), vars(scorer(model)), rtol=1e-4, atol=0)


def test_attention_is_read_in_batches_that_fit_and_halving_changes_no_mass(byte_level):
    model = load_causal_model(byte_level.folder / "checkpoints/step-6")
    sampler = QuestionSampler(World(byte_level.spec.corpus), byte_level.spec.evaluation)
    asked = model, sampler.in_context(sampler.unknown_sample()), sampler.world.vocabulary
    whole, sizes = [row["mass"] for row in attention_table(*asked)], []
    with running_out(model, rows=2):
        assert [row["mass"] for row in attention_table(*asked)] == pytest.approx(whole, rel=1e-4)
    model.get_input_embeddings().register_forward_hook(lambda *call: sizes.append(len(call[-1])))
    with patch.object(batching, "CPU_BATCH_BYTES", 1):
        assert [row["mass"] for row in attention_table(*asked)] == pytest.approx(whole, rel=1e-4)
    assert set(sizes) == {1}


def test_halving_changes_no_embedding(hub_model):
    embedder = Embedder(hub_model("sentence-transformers/all-MiniLM-L6-v2"))
    texts = ["The river rose. " * count for count in range(1, 6)]
    with running_out(embedder._model, rows=2):
        halved = embedder.embed(texts)
    np.testing.assert_allclose(halved, embedder.embed(texts), atol=1e-4)


def test_a_halved_batch_is_freed_first_and_later_ones_stay_small():
    sizes, tensors = [], weakref.WeakSet()

    def compute(batch):
        assert not tensors
        tensors.add(held := torch.zeros(len(batch)))
        sizes.append(len(held))
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return batch

    assert list(in_batches([5] * 9, lambda _: 8, compute)) == [[0, 1], [2, 3], [4, 5], [6, 7], [8]]
    assert sizes == [8, 4, 2, 2, 2, 2, 1]


def test_one_row_that_does_not_fit_fails(tmp_path):
    model, _ = tiny_model("gpt2", tmp_path)
    with running_out(model, rows=0), pytest.raises(torch.OutOfMemoryError):
        Decoder(model, 1).complete(PROMPTS)
