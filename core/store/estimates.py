"""What a run will take, for a dry run."""

from statistics import median
from typing import NamedTuple

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from knowlab.core.kinds.train.checks import checkpoints_of
from knowlab.core.kinds.train.spec import TrainSpec
from knowlab.core.science.biographies.vocabulary import vocabulary_of
from knowlab.core.specs.base import RunSpec
from knowlab.core.specs.overlays import flattened
from knowlab.core.store.tables import Artifact, Attempt, Object, Run

# Rough rates, for a pool that has not yet run anything alike.
FLOPS_PER_GPU, FLOPS_PER_CPU = 2e14, 6e10
START_SECONDS = 8
SAME_COST = ("seed", "noise", "zipf_alpha", "run")


class Estimate(NamedTuple):
    seconds: float | None
    storage_bytes: int | None
    basis: str


class Estimator:
    def __init__(self, session: Session) -> None:
        self._session = session
        recent = (
            select(Run)
            .where(Run.state == "succeeded", Run.reused_from.is_(None))
            .order_by(Run.number.desc())
        )
        self._alike: dict[str, list[str]] = {}
        for run in session.scalars(recent.limit(500)):
            self._alike.setdefault(_cost_key(run.spec), []).append(run.id)

    def __call__(self, spec: RunSpec, on_gpu: bool) -> Estimate:
        if ids := self._alike.get(_cost_key(spec.model_dump(mode="json"))):
            return self._from_history(ids[:5])
        if isinstance(spec, TrainSpec):
            return _from_arithmetic(spec, on_gpu)
        return Estimate(None, None, "unknown until a run like it has finished")

    def _from_history(self, ids: list[str]) -> Estimate:
        seconds = (
            select(func.sum(Attempt.ended_at - Attempt.started_at))
            .where(Attempt.run_id.in_(ids))
            .group_by(Attempt.run_id)
        )
        sizes = (
            select(func.sum(Artifact.size))
            .where(Artifact.run_id.in_(ids))
            .group_by(Artifact.run_id)
        )
        typical = [
            median(float(value or 0) for value in self._session.scalars(query).all() or [0])
            for query in (seconds, sizes)
        ]
        return Estimate(typical[0], int(typical[1]), f"the median of {len(ids)} like it")


def _cost_key(spec: Object) -> str:
    return str(
        sorted((key, str(value)) for key, value in flattened(spec) if not key.endswith(SAME_COST))
    )


def _from_arithmetic(spec: TrainSpec, on_gpu: bool) -> Estimate:
    corpus, training, vocabulary = spec.corpus, spec.training, vocabulary_of(spec.corpus)
    parameters = spec.architecture.block_parameters + vocabulary.size * spec.architecture.width
    tokens = float(training.batch_size)
    if training.batch_unit == "documents":
        paragraph = np.mean(
            [vocabulary.sentence_lengths(bound).sum() for bound in (np.minimum, np.maximum)]
        )
        tokens *= float(paragraph) * corpus.mentions * corpus.entities_per_document
    steps = training.steps - ((spec.fork.step or 0) if spec.fork else 0)
    saved, kept = len(checkpoints_of(spec)), training.keep_optimizer
    with_state = saved if kept == "all" else 1 + (0 if kept == "newest" else len(kept))
    flops = 6 * parameters * tokens * steps
    return Estimate(
        START_SECONDS + flops / (FLOPS_PER_GPU if on_gpu else FLOPS_PER_CPU),
        4 * parameters * (saved + 2 * with_state),
        f"arithmetic, at a typical {'GPU' if on_gpu else 'CPU'}'s rate",
    )
