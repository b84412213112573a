"""Peak memory: `python -m benchmarks.memory`.

The probe's part writes 7 GB to the temporary folder.
"""

import json
import resource
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from benchmarks.timing import save, start_as_a_job
from knowlab.core.jobs.folders import LocalReporter
from knowlab.core.jobs.kind import Inputs
from knowlab.core.jobs.resolving import resolve
from knowlab.core.kinds.train.job import pretrain
from knowlab.core.science.attribution.probes.classifiers import Fitter, fit_final_layer
from knowlab.core.science.attribution.probes.splits import Split
from knowlab.core.science.attribution.settings import Probes
from knowlab.core.science.attribution.states.extraction import (
    ROWS_PER_SHARD,
    TENSOR,
    Shards,
    States,
)
from tests.support import train


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def training(folder):
    """Documents of varying length, so that each step has new shapes."""
    peaks = {}

    class Watcher(LocalReporter):
        def progress(self, stage, done, total):
            if stage == "training" and done % 500 == 0:
                peaks[f"MB after {done} steps"] = peak_megabytes()

    fields = {"training": {"steps": 2500, "checkpoint_every": 250}, "evaluation": {"every": 250}}
    pretrain(
        resolve(train(corpus={"vocabulary": "gpt2_used"}, **fields)),
        Watcher(folder),
        Inputs(None, [], {}, None),
    )
    return peaks


def probes(folder, rows=27_000):
    """The paper's size: one position's states, in bfloat16.

    A job takes the two positions in turn.
    """
    files = [Path(folder, f"{start}.safetensors") for start in range(0, rows, ROWS_PER_SHARD)]
    shard, labels = torch.randn(ROWS_PER_SHARD, 33, 4096), np.arange(rows) % 2 == 0
    shard[::2] += 0.1
    for file in files:
        save_file({TENSOR: shard.bfloat16()}, file)
    states = States(Shards(files), np.arange(rows))
    split = Split(*np.split(np.arange(rows), [17_280, 21_600]))
    fit_final_layer(states[split.train], labels[split.train])
    # A step's memory doesn't depend on how many there are, so the grids take a part of an epoch.
    part = Split(split.train[::17], split.validation[::7], split.test)
    for kind in ("layer_lr", "layer_mlp"):
        Fitter(kind, states, labels, part, Probes(search_epochs=1), seed=0).search()
    return {"peak MB": peak_megabytes()}


if __name__ == "__main__":
    start_as_a_job()
    results = {}
    for part in (training, probes):
        with tempfile.TemporaryDirectory() as scratch:
            results[part.__name__] = part(scratch)
        print(json.dumps(results[part.__name__], indent=2), flush=True)
    save("memory.json", results)
