"""The job kinds. Each adapter gathers a spec's inputs from the store, and calls the science.

Each imports its science itself: TRL or scikit-learn take seconds that other kinds need not pay.
"""

import logging
import platform
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from sqlalchemy.orm import Session

from core.reporting import Row, stage_json, staged
from core.reports import build_report, rendering
from core.reports.stored import results_of
from core.settings import Settings
from core.specs.checkpoint_eval import CheckpointEvalSpec
from core.specs.kinds import read_resolved
from core.specs.post_train import PostTrainSpec
from core.specs.probe import AttributeSpec, ProbeSpec
from core.specs.pythia_eval import PythiaEvalSpec
from core.specs.train import TrainSpec
from core.store import datasets, runs
from core.store.tables import Run
from core.version import VERSION, source_hash
from worker.replies import StoredReplies
from worker.reporter import StoreReporter

log = logging.getLogger(__name__)
LIBRARIES = ("torch", "transformers", "tokenizers", "trl", "numpy", "scikit-learn")


def _train(spec: TrainSpec, job: StoreReporter, settings: Settings) -> None:
    from core.training.pretraining import pretrain

    pretrain(spec, job, job.files_of(spec.fork.run) if spec.fork else None)


def _post_train(spec: PostTrainSpec, job: StoreReporter, settings: Settings) -> None:
    from core.training.post_training import post_train

    post_train(spec, job, job.files_of(spec.model.run))


def _checkpoint_eval(spec: CheckpointEvalSpec, job: StoreReporter, settings: Settings) -> None:
    from core.arbitration.checkpoint_eval import evaluate_checkpoints

    evaluate_checkpoints(spec, job, job.files_of(spec.model.run))


def _pythia_eval(spec: PythiaEvalSpec, job: StoreReporter, settings: Settings) -> None:
    from core.arbitration.revisions import evaluate_revisions

    evaluate_revisions(spec, job, settings, _datasets(spec, job))


def _probe(spec: ProbeSpec, job: StoreReporter, settings: Settings) -> None:
    if spec.model.run:
        from core.attribution.over_training import probe_checkpoints

        probe_checkpoints(spec, job, job.files_of(spec.model.run))
    else:
        from core.attribution.probing import probe_model

        probe_model(spec, job, settings, _datasets(spec, job), StoredReplies(job))


def _attribute(spec: AttributeSpec, job: StoreReporter, settings: Settings) -> None:
    from core.attribution.applying import attribute

    attribute(spec, job, settings, _datasets(spec, job), job.files_of)


ADAPTERS: dict[str, Callable[[Any, StoreReporter, Settings], None]] = {
    "train": _train,
    "post_train": _post_train,
    "checkpoint_eval": _checkpoint_eval,
    "pythia_eval": _pythia_eval,
    "probe": _probe,
    "attribute": _attribute,
}


def run(job: StoreReporter, settings: Settings) -> None:
    job.progress("starting", 0, 1)
    environment = _environment()
    job.write(partial(_record_environment, environment))
    spec = read_resolved(job.read(lambda session: runs.find(session, job.lease.run_id).spec))
    ADAPTERS[spec.kind](spec, job, settings)
    job.commit(
        stage_json(
            job, "run.json", {"spec": spec.model_dump(mode="json"), "environment": environment}
        )
    )
    _save_figures(job)


def _datasets(spec: Any, job: StoreReporter) -> dict[str, list[Row]]:
    return job.read(
        lambda session: {
            id: datasets.read_rows(session, datasets.find(session, id))
            for _, id, _ in spec.datasets()
        }
    )


def _environment() -> dict[str, str]:
    import torch

    device = (
        torch.cuda.get_device_name() if torch.cuda.is_available() else f"CPU ({platform.machine()})"
    )
    return {
        "knowlab": VERSION,
        "source_hash": source_hash(),
        "device": device,
        "threads": str(torch.get_num_threads()),
        "python": platform.python_version(),
        **{library: version(library) for library in LIBRARIES},
    }


def _record_environment(environment: dict[str, str], session: Session, run: Run) -> None:
    """A run that two versions of the code have worked on is never reused as either's result."""
    is_mixed = run.environment and run.environment["source_hash"] != environment["source_hash"]
    run.environment = environment | ({"source_hash": "mixed"} if is_mixed else {})


def _save_figures(job: StoreReporter) -> None:
    job.flush()
    results = job.read(
        lambda session: results_of(session, [runs.find(session, job.lease.run_id)], job.files_of)
    )
    paths = []
    for item in build_report(results):
        if item.chart:
            paths.append(f"figures/{item.name}.png")
            staged(job, paths[-1]).write_bytes(rendering.render(item, "png"))
    job.commit(*paths)
