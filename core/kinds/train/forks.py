"""What a fork takes from the run that it goes on from."""

import math

from knowlab.core.kinds.train.spec import TrainSpec
from knowlab.core.science.training.settings import Training
from knowlab.core.specs.overlays import Overlay

INHERITED = {"seed", "corpus", "architecture", "training", "evaluation"}
SCHEDULE = ("steps", "learning_rate", "warmup_fraction")
# A run may start with no warm-up, but a fork's change of rate always has one.
LEAST_WARMUP_FRACTION = 0.01
LEAST_WARMUP_STEPS = 10


def inherited_by_fork(given: Overlay, parent: TrainSpec) -> Overlay:
    """The parent's settings, but for those that follow from a setting that the fork changes."""
    inherited = parent.model_dump(include=INHERITED)
    if given.get("corpus", {}).get("variant", parent.corpus.variant) != parent.corpus.variant:
        del inherited["corpus"]["entities_per_document"]
    changes, step = given.get("training", {}), given["fork"].get("step")
    own = parent.training.model_copy(update=changes)
    is_rescheduled = any(getattr(own, name) != getattr(parent.training, name) for name in SCHEDULE)
    if step and step <= parent.training.steps and (is_rescheduled or changes.get("fork_warmup")):
        inherited["training"]["fork_warmup"] = {
            "from_step": step,
            "from_rate": parent.training.rate_at(step),
            "steps": _warmup_steps(own, step),
        }
    return inherited


def _warmup_steps(training: Training, step: int) -> int:
    usual = math.ceil(max(training.warmup_fraction, LEAST_WARMUP_FRACTION) * training.steps)
    return max(1, min(max(usual, LEAST_WARMUP_STEPS), training.steps - step))
