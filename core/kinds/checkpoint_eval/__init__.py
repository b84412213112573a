"""Analyses of a run's checkpoints."""

from collections.abc import Iterator, Sequence
from functools import partial

from knowlab.core.basics.errors import Fault
from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.kind import Kind
from knowlab.core.kinds.checkpoint_eval import report
from knowlab.core.kinds.checkpoint_eval.spec import CheckpointEvalSpec
from knowlab.core.kinds.train.checks import checkpoint_faults, pretraining_among, scenario_faults
from knowlab.core.kinds.train.report import final, knowledge_curves
from knowlab.core.science.arbitration.outputs import CALIBRATION_SLOPE, KNOWLEDGE_USE
from knowlab.core.specs.base import RunSpec


def _faults(spec: CheckpointEvalSpec, ancestors: Sequence[RunSpec], _: Settings) -> Iterator[Fault]:
    yield from scenario_faults(spec.evaluation, pretraining_among(ancestors))
    yield from checkpoint_faults("/checkpoints", spec.checkpoints, ancestors[0])


KIND = Kind(
    CheckpointEvalSpec,
    f"{__name__}.job:evaluate_checkpoints",
    metrics=(*KNOWLEDGE_USE, report.PROBABILITY, report.ENTROPY, CALIBRATION_SLOPE),
    tables=(report.CONFIDENCE, report.CALIBRATION, report.CALIBRATION_FIT, report.ATTENTION),
    figures=(partial(knowledge_curves, "checkpoint_curves", "at the checkpoints"), final),
    checks=_faults,
    follow_up="Evaluate its checkpoints",
    example="""\
  - {name: base, kind: train, preset: smoke}
  - {kind: checkpoint_eval, model: {run: base}}""",
)
