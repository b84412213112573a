import numpy as np
import pytest
import torch
from entmax import sparsemax
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from knowlab.core.science.attribution.evidence.conflicts import area_under_roc
from knowlab.core.science.attribution.evidence.transfer import mismatch
from knowlab.core.science.attribution.probes.classifiers import (
    Fitter,
    fit_final_layer,
    grid_of,
    initial_weights,
    logits,
    probabilities,
)
from knowlab.core.science.attribution.probes.splits import (
    Split,
    confusion,
    macro_f1,
    score,
    split_by,
    title_ranks,
)
from knowlab.core.science.attribution.prompts.labelled import Prompt
from knowlab.core.science.attribution.settings import Probes
from knowlab.core.science.attribution.states.extraction import TENSOR, Shards, States

SPLIT = Split(np.arange(120), np.arange(120, 160), np.arange(160, 200))


def labelled(title, is_parametric):
    return Prompt("", ("",), str(title), is_parametric, "absent" if is_parametric else "present")


def shards_of(folder, tensor, **options):
    files = []
    for number, part in enumerate(tensor.split(64)):
        files.append(folder / f"{number}.safetensors")
        save_file({TENSOR: part.clone()}, files[-1])
    return States(Shards(files, **options), np.arange(len(tensor)))


@pytest.fixture
def planted(tmp_path):
    """States whose label can be read in layer 2 of 4 alone."""
    torch.manual_seed(0)
    labels, tensor = np.arange(200) % 3 == 0, torch.randn(200, 4, 12)
    tensor[labels, 2, :4] += 3
    return shards_of(tmp_path, tensor), labels


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("host_bytes", [0, 2**30])
def test_states_are_the_same_from_disk_and_from_memory(tmp_path, dtype, host_bytes):
    tensor, rows = torch.randn(150, 3, 5).to(dtype), np.array([149, 0, 64, 63, 0])
    assert torch.equal(
        shards_of(tmp_path, tensor, host_bytes=host_bytes)[rows].read(), tensor[rows].float()
    )


@pytest.mark.parametrize("kind", ["layer_lr", "layer_mlp"])
def test_the_probes_are_the_papers_equations(kind):
    generator, states = torch.Generator().manual_seed(0), torch.randn(7, 4, 12)
    weights = initial_weights(1, 4, 12, 5 if kind == "layer_mlp" else None, generator)
    weights["layers"] = torch.tensor([[0.5, -2, 0.1, 0.9]])
    one = {name: value[0] for name, value in weights.items()}
    alpha = sparsemax(one["layers"], dim=0) if kind == "layer_mlp" else one["layers"].softmax(0)
    features = (alpha[:, None] * torch.nn.functional.normalize(states, dim=-1)).sum(1)
    if kind == "layer_mlp":
        features = torch.nn.functional.gelu(features @ one["hidden"])
    torch.testing.assert_close(
        logits(kind, weights, states)[0], features @ one["head"] + one["bias"]
    )


@pytest.mark.parametrize("kind", ["layer_lr", "layer_mlp"])
def test_each_member_of_the_grid_ends_as_it_would_alone(planted, kind):
    options = Probes(
        bottlenecks=[4, 8],
        learning_rates=[1e-3, 3e-2],
        weight_decays=[0, 0.5],
        dropouts=[0, 0.2],
        search_epochs=4,
        patience=1,
        search_epoch_steps=4,
    )
    fitter = Fitter(kind, *planted, SPLIT, options, seed=0)
    together = fitter.search()
    assert [fitted.hyperparameters for fitted in together] == grid_of(kind, options)
    assert len({fitted.merit for fitted in together}) == len(together)
    for fitted in together:
        (alone,) = fitter.fit([fitted.hyperparameters], 4, 4)
        assert alone.epoch == fitted.epoch
        torch.testing.assert_close(fitted.weights, alone.weights, atol=1e-4, rtol=1e-3)


def test_layer_lr_finds_the_layer_that_has_the_signal(planted):
    states, labels = planted
    fitted = Fitter("layer_lr", states, labels, SPLIT, Probes(), seed=0).best()
    assert fitted.weights["layers"].argmax() == 2
    assert (
        f1_score(
            labels[SPLIT.test],
            probabilities("layer_lr", fitted.weights, states[SPLIT.test].chunks()) > 0.5,
        )
        > 0.85
    )


def test_final_lr_is_scikit_learns_on_the_standardised_last_layer(planted):
    states, labels = planted
    last = states.read()[:, -1].numpy()
    expected = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")).fit(
        last, labels
    )
    assert probabilities(
        "final_lr", fit_final_layer(states, labels), states.chunks()
    ) == pytest.approx(expected.predict_proba(last)[:, 1], abs=1e-4)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_macro_f1_is_scikit_learns(pairs):
    labels, predicted = np.array(pairs).T
    expected = f1_score(labels, predicted, average="macro", labels=[False, True], zero_division=0)
    assert macro_f1(confusion(labels, predicted).sum(0)) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 40), st.booleans()), min_size=1), st.integers(0, 9))
def test_no_title_is_on_two_sides_of_a_split(rows, seed):
    prompts = [labelled(*row) for row in rows]
    split = split_by(title_ranks(prompts, seed, 0), prompts)
    assert sorted(np.concatenate(split)) == list(range(len(prompts)))
    assert sum(len({prompts[row].title for row in part}) for part in split) == len(
        {title for title, _ in rows}
    )


def test_splits_are_64_16_20_and_the_interval_resamples_titles():
    prompts = [labelled(title, title % 2 == 0) for title in range(200)]
    assert list(map(len, split_by(title_ranks(prompts, 0, 0), prompts))) == [128, 32, 40]
    predicted = (np.arange(200) % 2 == 0) ^ (np.arange(200) % 5 == 0)
    once, five_times = (
        score(prompts * n, [(np.arange(200 * n), np.tile(predicted, n))]) for n in (1, 5)
    )
    assert once.low < once.macro_f1 == pytest.approx(0.8) and once.high > 0.8
    assert five_times == pytest.approx(once)


def test_the_mismatch_table_gives_the_risk_over_all_rows():
    is_aligned = np.repeat([False, False, True, True], [30, 20, 30, 120])
    row = mismatch("", is_aligned, np.repeat([False, True, False, True], [30, 20, 30, 120]))
    assert row["relative_risk"] == pytest.approx(3)
    assert row["low"] == pytest.approx(
        3 * np.exp(-1.959964 * np.sqrt(1 / 30 - 1 / 50 + 1 / 30 - 1 / 150))
    )
    assert row["fisher_p"] < 1e-6
    assert "low" not in mismatch("", np.array([0, 0, 1], bool), np.array([0, 1, 0], bool))
    assert "relative_risk" not in mismatch("", np.ones(4, bool), np.array([0, 1, 0, 1], bool))


def test_the_area_under_the_curve_compares_within_strata():
    values, is_positive = np.array([1, 2, 2, 4, 5, 3]), np.array([0, 1, 0, 1, 1, 0], bool)
    assert area_under_roc(values, is_positive, np.zeros(6)) == pytest.approx(
        roc_auc_score(is_positive, values)
    )
    strata = np.array([0, 0, 0, 1, 1, 1])
    assert area_under_roc(strata, is_positive, strata) == 0.5
