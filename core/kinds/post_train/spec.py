"""The spec of a post-training run."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field

from knowlab.core.basics.errors import Fault
from knowlab.core.kinds.train.spec import TRAINED, Evaluation, scenarios_of
from knowlab.core.science.arbitration.settings import Calibration
from knowlab.core.science.training.settings import Schedule
from knowlab.core.specs.base import ONE_CORE, CheckpointSource, Fraction, Preset, RunSpec, Section
from knowlab.core.specs.overlays import Overlay


class AnswerCorpus(Section):
    """Examples of a paragraph, a cue and the true answer."""

    entities: int = Field(1000, ge=1, le=1_000_000)
    """Trained entities to post-train on. Evaluation leaves them out."""
    noise: Fraction = 0
    """The chance that the paragraph has a wrong value for the attribute that is asked."""


class PostTraining(Schedule):
    """The optimisation, with AdamW."""

    batch_size: int = Field(128, ge=1, le=8192)
    """Examples a step."""


class PostTrainSpec(RunSpec):
    """Fine-tune a checkpoint with a loss on the answers alone."""

    parent_kinds: ClassVar = TRAINED
    presets: ClassVar[dict[Preset, Overlay]] = {
        "laptop": {
            **ONE_CORE,
            "corpus": {"entities": 400},
            "training": {"batch_size": 32, "learning_rate": 1e-3},
        },
        "smoke": {
            **ONE_CORE,
            "corpus": {"entities": 10},
            "training": {"steps": 10, "batch_size": 8, "checkpoint_every": 5},
            "evaluation": {"every": 5},
        },
    }

    kind: Literal["post_train"] = "post_train"
    """The job kind."""
    model: CheckpointSource
    """The checkpoint to start from."""
    corpus: AnswerCorpus = AnswerCorpus()
    """Examples of a paragraph, a cue and the true answer."""
    training: PostTraining = PostTraining(steps=500, learning_rate=1e-4, checkpoint_every=250)
    """The optimisation, with AdamW."""
    evaluation: Evaluation = Evaluation(every=50)
    """Evaluation before, during and after. The scenarios left out are the parent run's."""
    calibration: Calibration = Calibration()
    """Preference against confidence, before and after (Figure 8)."""

    @property
    def checkpoints(self) -> list[int]:
        return self.training.checkpoints

    @classmethod
    def inherited(cls, parent: Any, given: Overlay) -> Overlay:
        return scenarios_of(parent)

    def faults(self) -> Iterator[Fault]:
        yield from self.training.faults(self.evaluation.every)
