"""All that needs a GPU: `python -m benchmarks.gpu [PART ...]`. It needs no server and no download.

The parts are `agreement`, `step`, `trl`, `extraction` and `paper`. Results go to
benchmarks/out/gpu.json as they come. `paper` keeps its runs in benchmarks/out/paper, and goes on
where it was cut off. On a machine with no GPU the script shrinks each part, to be tried there.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.timing import OUT, save, seconds_of, start_as_a_job
from core.jobs import environment
from core.models.devices import best_device
from core.reports import rendering
from core.specs.overlays import merged
from knowlab import science
from tests.support import LEARNER, train

IS_TRIAL = not torch.cuda.is_available()


def every_kind(folder):
    """Each kind's summary. All but `train` start from checkpoints that the CPU has made."""
    inputs, out = folder / "inputs", folder / best_device().type
    learned = science.run(LEARNER, inputs / "learned").folder
    byte_level = train(
        corpus={"vocabulary": "gpt2_used"},
        architecture={"family": "gpt2", "context": 512},
        training={"optimizer": "adamw"},
    )
    science.run(byte_level, inputs / "gpt2")
    probe = {
        "kind": "probe",
        "preset": "smoke",
        "model": {"run": learned},
        "biographies": {"entities": 300},
    }
    os.environ["KNOWLAB_MODEL_FOLDER"] = str(inputs / "gpt2")
    specs = {
        "train, rotary and Muon": train(),
        "train, GPT-2 in float32": byte_level,
        "train, GPT-2 in bfloat16": merged(byte_level, {"training": {"precision": "bfloat16"}}),
        "checkpoint_eval": {"kind": "checkpoint_eval", "model": {"run": learned}},
        "post_train": {
            "kind": "post_train",
            "model": {"run": learned},
            "corpus": {"entities": 100},
            "training": {"steps": 20},
        },
        "pythia_eval": {
            "kind": "pythia_eval",
            "preset": "smoke",
            "model": {"folder": "checkpoints"},
            "revisions": ["step-20", "step-40"],
        },
        "probe": probe,
        "attribute": {
            "kind": "attribute",
            "probe": {"run": science.run(probe, inputs / "probe").folder},
            "prompts": [" hails from", " majored in"],
        },
    }
    return {name: science.run(spec, out / name).summary for name, spec in specs.items()}


def agreement():
    """For each kind, the last metric in which the two devices differ most."""
    with tempfile.TemporaryDirectory() as folder:
        code = (
            "import sys, json, pathlib, benchmarks.gpu as g; "
            "print(json.dumps(g.every_kind(pathlib.Path(sys.argv[1]))))"
        )
        output = subprocess.check_output(
            [sys.executable, "-c", code, folder], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        )
        on_cpu, here = json.loads(output.splitlines()[-1]), every_kind(Path(folder))
    return {
        kind: max(
            (abs(value - on_cpu[kind][name]), name)
            for name, value in summary.items()
            if not name.startswith("examples/")
        )
        for kind, summary in here.items()
    }


def step():
    """Milliseconds for a `paper` step, with its batch composed, over 100 steps in a row."""
    from benchmarks.training import Ours

    ours, steps = Ours(2 if IS_TRIAL else None), 2 if IS_TRIAL else 100
    first = seconds_of(lambda: [ours.learn(number) for number in range(1, 1 + min(steps, 10))])
    seconds = seconds_of(lambda: [ours.learn(number) for number in range(11, 11 + steps)])
    return {
        "milliseconds": 1000 * seconds / steps,
        "seconds for the first steps, with compilation": first,
    }


def trl():
    from benchmarks import training

    return list(training.measure(*((1, 1) if IS_TRIAL else (192, 20))))


def extraction():
    """Llama-3.1-8B's shape, with random weights."""
    from benchmarks import attribution

    width, layers = (256, 2) if IS_TRIAL else (4096, 32)
    config = LlamaConfig(
        vocab_size=128_256,
        hidden_size=width,
        intermediate_size=width * 7 // 2,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    with best_device():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    return list(attribution.extraction(model, model, count=4 if IS_TRIAL else 512, tolerance=0.1))


def paper():
    """The first paper at its own scale, in the order of what matters most."""
    folder = OUT / ("paper-trial" if IS_TRIAL else "paper")

    def pretraining(**corpus):
        return {"kind": "train", "preset": "smoke" if IS_TRIAL else "paper", "corpus": corpus}

    def on(name, kind, **fields):
        return {"kind": kind, "model": {"run": folder / name}, **fields}

    specs = {
        "noise": pretraining(noise=0.01),
        "noise-zipf": pretraining(noise=0.01, zipf_alpha=1),
        "zipf": pretraining(zipf_alpha=1),
        **{
            f"figure6-{name}": on(name, "checkpoint_eval", checkpoints="last")
            for name in ("noise-zipf", "zipf")
        },
        "figure8-then-clean": on("noise-zipf", "post_train"),
        **{
            f"figure8-then-{noise}": on("zipf", "post_train", corpus={"noise": noise})
            for noise in (0.01, 0.05, 0.1, 0.2)
        },
        "clean": pretraining(),
        "single": pretraining(variant="single"),
        "single-control": pretraining(variant="single", entities_per_document=6),
    }
    found = {}
    for name, spec in specs.items():
        seconds = seconds_of(
            lambda name=name, spec=spec: found.update({name: science.run(spec, folder / name)})
        )
        for item in found[name].report().values():
            format = "png" if item.chart else "md"
            (folder / name / f"{item.name}.{format}").write_bytes(rendering.render(item, format))
        found[name] = {
            "seconds": seconds,
            **{
                key: value
                for key, value in found[name].summary.items()
                if "/" not in key or "slope" in key
            },
        }
        print(name, found[name], flush=True)
    return found


if __name__ == "__main__":
    start_as_a_job()
    results = {"environment": environment(), "is_trial": IS_TRIAL}
    parts = {part.__name__: part for part in (agreement, step, trl, extraction, paper)}
    for name in sys.argv[1:] or parts:
        results[name] = parts[name]()
        print(name, json.dumps(results[name], indent=2), flush=True)
        save("gpu.json", results)
