"""Doing a run's job, for a worker and for a notebook alike."""

import platform
from importlib.metadata import version
from pkgutil import resolve_name

from knowlab.core.basics.version import VERSION, source_hash
from knowlab.core.jobs.kind import Inputs
from knowlab.core.jobs.registry import KINDS
from knowlab.core.jobs.reporter import Reporter, stage_json
from knowlab.core.specs.base import RunSpec

RECORD = "run.json"
LIBRARIES = ("torch", "transformers", "tokenizers", "trl", "numpy", "scikit-learn")


def run_job(spec: RunSpec, reporter: Reporter, inputs: Inputs) -> None:
    if not reporter.saved.paths(RECORD):
        record = {"spec": spec.model_dump(mode="json"), "environment": environment(spec.kind)}
        reporter.commit(stage_json(reporter, RECORD, record))
    resolve_name(KINDS[spec.kind].job)(spec, reporter, inputs)
    reporter.commit()


def environment(kind: str | None = None) -> dict[str, str]:
    import torch

    has_gpu = torch.cuda.is_available()
    return {
        "knowlab": VERSION,
        "source_hash": KINDS[kind].source_hash if kind else source_hash(),
        "device": torch.cuda.get_device_name() if has_gpu else f"CPU ({platform.machine()})",
        "threads": str(torch.get_num_threads()),
        "python": platform.python_version(),
        **{library: version(library) for library in LIBRARIES},
    }
