"""A job kind for knowlab: how far training has moved the weights from its first checkpoint."""

from typing import Any, ClassVar, Literal, TypedDict

import numpy as np

from knowlab.plugins import (
    Files,
    Inputs,
    JobFailed,
    Kind,
    Metric,
    Reporter,
    RunSource,
    RunSpec,
    Table,
    tracked,
)


class WeightDriftSpec(RunSpec):
    """Measure how far each weight matrix has moved, at each checkpoint of a run."""

    parent_kinds: ClassVar = ("train", "post_train")

    kind: Literal["weight_drift"] = "weight_drift"
    """The job kind."""
    model: RunSource
    """The run whose checkpoints are compared."""
    matching: str = ""
    """Only the matrices with this in their names, such as `attention`."""


class MatrixRow(TypedDict):
    matrix: str
    drift: float


DRIFT = Metric("drift", "Mean drift", bounds=None, is_headline=True)
MATRICES = Table("drift_by_matrix", MatrixRow, "Drift by matrix", "Relative to the first norm.")
KIND = Kind(WeightDriftSpec, "weight_drift:measure", metrics=[DRIFT], tables=[MATRICES])


def measure(spec: WeightDriftSpec, reporter: Reporter, inputs: Inputs) -> None:
    run = inputs.ancestors[0]
    steps = sorted({int(path.split("/")[1].split("-")[1]) for path in run.paths("checkpoints")})
    first = _matrices(run, steps[0], spec.matching)
    for step in tracked(reporter, "checkpoints", steps, len(steps)):
        if reporter.saved.paths(MATRICES.path(step)):
            continue  # An earlier attempt got this far.
        drifts = {
            name: float(np.linalg.norm(matrix - first[name]) / np.linalg.norm(first[name]))
            for name, matrix in _matrices(run, step, spec.matching).items()
        }
        rows = [MatrixRow(matrix=name, drift=drift) for name, drift in drifts.items()]
        reporter.metrics(step, {DRIFT.name: sum(drifts.values()) / len(drifts)})
        reporter.commit(MATRICES.stage(reporter, rows, step))


def _matrices(run: Files, step: int, matching: str) -> dict[str, Any]:
    from safetensors.numpy import load_file  # The API imports this module, and may lack it.

    with run.open(f"checkpoints/step-{step}/model.safetensors") as file:
        weights = load_file(file)
    if found := {
        name: each for name, each in weights.items() if each.ndim == 2 and matching in name
    }:
        return found
    raise JobFailed("no_matrix", f"No matrix has {matching!r} in its name: {', '.join(weights)}")
