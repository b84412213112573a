"""The job kinds. A new kind is a spec in `core.specs.kinds`, a function, and a line here.

Each adapter imports its science itself: TRL and scikit-learn take seconds that others need not pay.
"""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from core.reporting import Datasets, Files, Replies, Reporter, stage_json
from core.settings import Settings
from core.specs.base import RunSpec
from core.specs.checkpoint_eval import CheckpointEvalSpec
from core.specs.post_train import PostTrainSpec
from core.specs.probe import AttributeSpec, ProbeSpec
from core.specs.pythia_eval import PythiaEvalSpec
from core.specs.train import TrainSpec
from core.version import VERSION, source_hash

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
    from core.training.pretraining import pretrain

    pretrain(spec, reporter, *inputs.ancestors[:1])


def _post_train(spec: PostTrainSpec, reporter: Reporter, inputs: Inputs) -> None:
    from core.training.post_training import post_train

    post_train(spec, reporter, inputs.ancestors[0])


def _checkpoint_eval(spec: CheckpointEvalSpec, reporter: Reporter, inputs: Inputs) -> None:
    from core.arbitration.checkpoint_eval import evaluate_checkpoints

    evaluate_checkpoints(spec, reporter, inputs.ancestors[0])


def _pythia_eval(spec: PythiaEvalSpec, reporter: Reporter, inputs: Inputs) -> None:
    from core.arbitration.pythia_eval import evaluate_revisions

    evaluate_revisions(spec, reporter, inputs.settings, inputs.datasets)


def _probe(spec: ProbeSpec, reporter: Reporter, inputs: Inputs) -> None:
    from core.attribution.over_training import probe_checkpoints
    from core.attribution.probing import probe_model

    if spec.model.run:
        probe_checkpoints(spec, reporter, inputs.ancestors[0], inputs.settings)
    else:
        probe_model(spec, reporter, inputs.settings, inputs.datasets, inputs.replies)


def _attribute(spec: AttributeSpec, reporter: Reporter, inputs: Inputs) -> None:
    from core.attribution.applying import attribute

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
