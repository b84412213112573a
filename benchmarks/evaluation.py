"""The first paper's evaluations, beside asking one question at a time. The answers must agree."""

import copy

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.timing import interleaved, result
from core.arbitration.real_facts import FactEvaluator
from core.arbitration.scenarios import Exam, tokenized
from core.biographies.questions import Examiner
from core.biographies.world import World
from core.facts import load_relation
from core.models.generation import Decoder
from core.models.hub import download
from core.models.loading import LanguageModel
from core.models.matmul import use_fast_linear
from core.specs.resolving import resolve
from core.training.architecture import new_model
from tests.support.references import generated_alone, scored_alone


def checkpoint_eval(name, preset, k):
    spec = resolve({"kind": "train", "preset": preset, "evaluation": {"k": k}})
    world = World(spec.corpus)
    torch.manual_seed(0)
    plain = new_model(spec.architecture, world.vocabulary).eval()
    use_fast_linear(fast := copy.deepcopy(plain))

    def ours():
        return Exam(Examiner(world, spec.evaluation), fast.device).mark(fast)

    marks = ours()
    questions = [
        question
        for each in marks
        for group in tokenized(each.questions, world.vocabulary)
        for question in group
    ]
    expected = []
    seconds = interleaved(
        ours, lambda: expected.append([scored_alone(plain, *question) for question in questions])
    )
    for column, field in enumerate(("is_match", "probability")):
        found = np.concatenate(
            [
                np.stack([getattr(s, field) for s in each.scores.values()], -1).ravel()
                for each in marks
            ]
        )
        np.testing.assert_allclose(found, np.array(expected[0])[:, column], rtol=1e-3)
    return result(name, *(len(questions) / each for each in seconds), "questions/s")


def pythia_eval():
    """The baseline is slow, so it answers every twelfth question."""
    spec = resolve(
        {
            "kind": "pythia_eval",
            "model": {"hub": "EleutherAI/pythia-70m"},
            "facts": {"limit": 60},
            "invented_facts": 30,
        }
    )
    folder = download(spec.model.hub, "main")
    model = LanguageModel.load(folder)
    plain = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    evaluator = FactEvaluator(spec, load_relation(spec.facts, {}, 0))
    asked, _ = evaluator.questions(evaluator.asker(model))
    prompts = model.encode([each.question.prompt for each in asked if each.wording == 1])
    some, found, expected = prompts[::12], [], []
    ours, theirs = interleaved(
        lambda: found.append(Decoder(model.network, 64).complete(prompts)),
        lambda: expected.append([generated_alone(plain, prompt, 64) for prompt in some]),
    )
    same = sum(
        completion.tokens == tokens
        for completion, tokens in zip(found[0][::12], expected[0], strict=True)
    )
    return result(
        "pythia_eval_vs_unbatched",
        len(prompts) / ours,
        len(some) / theirs,
        "questions/s",
        same_tokens=f"{same} of {len(some)}",
    )


def measure():
    yield checkpoint_eval("checkpoint_eval_vs_unbatched", "paper", k=10)
    yield checkpoint_eval("checkpoint_eval_laptop_vs_unbatched", "laptop", k=100)
    yield pythia_eval()
