"""The job kinds. A new kind is a spec in `knowlab.core.jobs.registry`, a function, and a line here.

Each adapter imports its science itself: TRL and scikit-learn take seconds that others need not pay.
"""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from knowlab.core.basics.settings import Settings
from knowlab.core.basics.version import VERSION, source_hash
from knowlab.core.jobs.reporter import Datasets, Files, Replies, Reporter, stage_json
from knowlab.core.kinds.attribute.spec import AttributeSpec
from knowlab.core.kinds.checkpoint_eval.spec import CheckpointEvalSpec
from knowlab.core.kinds.post_train.spec import PostTrainSpec
from knowlab.core.kinds.probe.spec import ProbeSpec
from knowlab.core.kinds.pythia_eval.spec import PythiaEvalSpec
from knowlab.core.kinds.train.spec import TrainSpec
from knowlab.core.specs.base import RunSpec

RECORD = "run.json"
LIBRARIES = ("torch", "transformers", "tokenizers", "trl", "numpy", "scikit-learn")


@dataclass(frozen=True)
class Inputs:
    """What a spec's names stand for."""

    settings: Settings
    ancestors: Sequence[Files]
    """The files of the parent run, of its parent, and so on."""
    datasets: Datasets
    replies: Replies


def _train(spec: TrainSpec, reporter: Reporter, inputs: Inputs) -> None:
    from knowlab.core.kinds.train.job import pretrain

    pretrain(spec, reporter, *inputs.ancestors[:1])


def _post_train(spec: PostTrainSpec, reporter: Reporter, inputs: Inputs) -> None:
    from knowlab.core.kinds.post_train.job import post_train

    post_train(spec, reporter, inputs.ancestors[0])


def _checkpoint_eval(spec: CheckpointEvalSpec, reporter: Reporter, inputs: Inputs) -> None:
    from knowlab.core.kinds.checkpoint_eval.job import evaluate_checkpoints

    evaluate_checkpoints(spec, reporter, inputs.ancestors[0])


def _pythia_eval(spec: PythiaEvalSpec, reporter: Reporter, inputs: Inputs) -> None:
    from knowlab.core.kinds.pythia_eval.job import evaluate_revisions

    evaluate_revisions(spec, reporter, inputs.settings, inputs.datasets)


def _probe(spec: ProbeSpec, reporter: Reporter, inputs: Inputs) -> None:
    from knowlab.core.kinds.probe.job import probe_model
    from knowlab.core.kinds.probe.over_training import probe_checkpoints

    if spec.model.run:
        probe_checkpoints(spec, reporter, inputs.ancestors[0], inputs.settings)
    else:
        probe_model(spec, reporter, inputs.settings, inputs.datasets, inputs.replies)


def _attribute(spec: AttributeSpec, reporter: Reporter, inputs: Inputs) -> None:
    from knowlab.core.kinds.attribute.job import attribute

    attribute(spec, reporter, inputs.settings, inputs.datasets, *inputs.ancestors[:2])


ADAPTERS: dict[str, Callable[[Any, Reporter, Inputs], None]] = {
    "train": _train,
    "post_train": _post_train,
    "checkpoint_eval": _checkpoint_eval,
    "pythia_eval": _pythia_eval,
    "probe": _probe,
    "attribute": _attribute,
}


def run_job(spec: RunSpec, reporter: Reporter, inputs: Inputs) -> None:
    if not reporter.saved.paths(RECORD):
        record = {"spec": spec.model_dump(mode="json"), "environment": environment()}
        reporter.commit(stage_json(reporter, RECORD, record))
    ADAPTERS[spec.kind](spec, reporter, inputs)
    reporter.commit()


def environment() -> dict[str, str]:
    import torch

    has_gpu = torch.cuda.is_available()
    return {
        "knowlab": VERSION,
        "source_hash": source_hash(),
        "device": torch.cuda.get_device_name() if has_gpu else f"CPU ({platform.machine()})",
        "threads": str(torch.get_num_threads()),
        "python": platform.python_version(),
        **{library: version(library) for library in LIBRARIES},
    }
