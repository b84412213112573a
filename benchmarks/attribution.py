"""Extracting hidden states and searching the probes' grid, beside the usual ways."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from entmax import sparsemax
from safetensors.torch import save_file
from torch import nn
from transformers import AutoModelForCausalLM

from benchmarks.timing import interleaved, result
from knowlab.core.basics.randomness import stream
from knowlab.core.science.attribution.probes.classifiers import Fitter, grid_of
from knowlab.core.science.attribution.probes.splits import Split
from knowlab.core.science.attribution.settings import Probes
from knowlab.core.science.attribution.states.extraction import TENSOR, Shards, States
from knowlab.core.science.models.generation import Decoder
from knowlab.core.science.models.hub import download
from knowlab.core.science.models.loading import LanguageModel
from tests.support.references import decoded_without_cache

NEW_TOKENS = 10


@torch.no_grad()
def batched_generate(model, prompts, batch_size=16):
    """transformers' own, at its best: sorted by length, and with only the last positions kept."""
    states = {}
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    for indices in (
        order[start : start + batch_size] for start in range(0, len(order), batch_size)
    ):
        width = len(prompts[indices[-1]])
        padded = torch.tensor(
            [[-1] * (width - len(prompts[index])) + prompts[index] for index in indices],
            device=model.device,
        )
        options = {
            "do_sample": False,
            "output_hidden_states": True,
            "return_dict_in_generate": True,
            "pad_token_id": 0,
        }
        output = model.generate(
            padded.clamp(min=0), attention_mask=padded >= 0, max_new_tokens=NEW_TOKENS, **options
        )
        steps = torch.stack(
            [torch.stack([layer[:, -1] for layer in step], 1) for step in output.hidden_states], 1
        )
        states |= zip(indices, steps.cpu(), strict=True)
    return [states[index] for index in range(len(prompts))]


def extraction(ours, plain, count, tolerance):
    """Prompts of 80 to 200 tokens, as passages are, and ten new tokens each with no early stop."""
    random = stream(0, "prompts")
    prompts = [random.randint(100, 5000, random.randint(80, 200)).tolist() for _ in range(count)]
    some, found = sorted(prompts, key=len)[count // 2 - 1 : count // 2 + 1], {}
    seconds = interleaved(
        lambda: found.update(ours=Decoder(ours, NEW_TOKENS, keep_states=True).complete(prompts)),
        lambda: found.update(
            paper=[decoded_without_cache(plain, prompt, NEW_TOKENS)[1] for prompt in some]
        ),
        lambda: found.update(batched=batched_generate(plain, prompts)),
    )
    pairs = [
        (found["ours"][prompts.index(prompt)], states)
        for prompt, states in zip(some, found["paper"], strict=True)
    ]
    for completion, expected in [*pairs, *zip(found["ours"], found["batched"], strict=True)]:
        # In half precision a near tie can change a later token, so there only FTG is compared.
        for state, other in zip(
            completion.states[: None if ours.dtype == torch.float32 else 1], expected, strict=False
        ):
            assert (state - other).float().norm() < tolerance * other.float().norm()
    yield result("extract_vs_paper", count / seconds[0], len(some) / seconds[1], "prompts/s")
    yield result("extract_vs_batched_generate", count / seconds[0], count / seconds[2], "prompts/s")


def fit_alone(setting, states, labels, split, epochs):
    """One configuration, as an ordinary PyTorch module on states normalised beforehand."""
    theta, hidden = nn.Parameter(torch.zeros(states.shape[1])), setting["bottleneck"]
    front = [nn.Linear(states.shape[2], hidden, bias=False), nn.GELU()] if hidden else []
    head = nn.Sequential(
        *front, nn.Dropout(setting["dropout"]), nn.Linear(hidden or states.shape[2], 1)
    )
    optimizer = torch.optim.AdamW(
        [theta, *head.parameters()], setting["learning_rate"], weight_decay=setting["weight_decay"]
    )

    def loss_on(rows):
        blended = torch.einsum(
            "l,blh->bh", sparsemax(theta, dim=0) if hidden else theta.softmax(0), states[rows]
        )
        return nn.functional.binary_cross_entropy_with_logits(head(blended)[:, 0], labels[rows])

    for _ in range(epochs):
        for rows in torch.randperm(len(split.train)).split(64):
            optimizer.zero_grad()
            loss_on(rows).backward()
            optimizer.step()
        with torch.no_grad():
            loss_on(split.validation)


def probe_grid(epochs=2):
    """All 108 configurations, on 1,500 rows of SmolLM2-135M's shape."""
    tensor, labels = torch.randn(1500, 31, 576), np.arange(1500) % 2 == 0
    split, options = Split(*np.split(np.arange(1500), [960, 1200])), Probes(search_epochs=epochs)
    with tempfile.TemporaryDirectory() as folder:
        save_file({TENSOR: tensor}, Path(folder, "states"))
        states = States(Shards([Path(folder, "states")]), np.arange(1500))
    kinds = ("layer_lr", "layer_mlp")
    normalised = nn.functional.normalize(tensor, dim=-1)
    targets = torch.tensor(labels).float()
    grid = [setting for kind in kinds for setting in grid_of(kind, options)]
    seconds = interleaved(
        lambda: [Fitter(kind, states, labels, split, options, seed=0).search() for kind in kinds],
        lambda: [fit_alone(setting, normalised, targets, split, epochs) for setting in grid],
    )
    return result(
        "probe_grid_vs_sequential", *(len(grid) / each for each in seconds), "configurations/s"
    )


def measure():
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct", "main")
    plain = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    yield from extraction(LanguageModel.load(folder).network, plain, count=32, tolerance=1e-3)
    yield probe_grid()
