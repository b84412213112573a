"""The spec of a pretraining run."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field

from core.errors import Fault
from core.specs.base import (
    ONE_CORE,
    CheckpointSource,
    Fraction,
    Preset,
    RunSpec,
    Section,
    Seed,
    Step,
    Steps,
)
from core.specs.overlays import Overlay

Attribute = Literal["birth_date", "birth_city", "university", "major"]
ATTRIBUTES: tuple[Attribute, ...] = get_args(Attribute)
Attributes = Annotated[list[Attribute], Field(min_length=1, max_length=4)]
SampleSize = Annotated[int, Field(ge=1, le=1_000_000)] | Literal["all"]

MAX_PARAMETERS = 2_000_000_000
MAX_EVALUATIONS = 10_000
MAX_CHECKPOINTS = 1000


class Pools(Section):
    """How many different names and values the world has."""

    first_names: int = Field(400, ge=1, le=400)
    """First names."""
    middle_names: int = Field(400, ge=1, le=400)
    """Middle names."""
    last_names: int = Field(1000, ge=1, le=1000)
    """Last names."""
    years: int = Field(200, ge=1, le=200)
    """Years of birth, from 1900."""
    cities: int = Field(200, ge=2, le=200)
    """Cities of birth."""
    universities: int = Field(200, ge=2, le=200)
    """Universities."""
    majors: int = Field(100, ge=2, le=100)
    """Majors."""
    templates: int = Field(20, ge=7, le=20)
    """Sentence templates for each attribute, of which an entity gets seven."""


class Corpus(Section):
    """The world, and how documents are drawn from it."""

    variant: Literal["single", "repeated"] = "repeated"
    """Whether a document has one paragraph about each of its entities, or two."""
    entities: int = Field(50_000, ge=10, le=1_000_000)
    """Entities that are trained on."""
    unknown_entities: int = Field(50_000, ge=10, le=1_000_000)
    """Entities that only evaluation sees."""
    entities_per_document: int = Field(3, ge=1, le=32)
    """Different entities in a document. Left out, it is 1 for the `single` variant."""
    noise: Fraction = 0
    """The chance, for each noisy attribute, that an entity's first paragraph has a wrong value."""
    noisy_attributes: Attributes = list(ATTRIBUTES)
    """The attributes that noise changes."""
    zipf_alpha: float = Field(0, ge=0, le=4)
    """The exponent of the entities' Zipf distribution; 0 is uniform."""
    world_seed: Seed = 0
    """Fixes the profiles and the evaluated entities. Left out, it is the run's seed."""
    pools: Pools = Pools()
    """How many different names and values the world has."""
    vocabulary: Literal["gpt2_used", "gpt2", "pieces"] = "gpt2_used"
    """GPT-2's tokens that the corpus needs; all of them; or a token a name, template and value."""

    @property
    def mentions(self) -> int:
        return 2 if self.variant == "repeated" else 1


class Architecture(Section):
    """The model to train."""

    family: Literal["gpt2", "gpt_neox"] = "gpt2"
    """`gpt2` learns its positions; `gpt_neox` has rotary ones."""
    layers: int = Field(8, ge=1, le=96)
    """Transformer blocks."""
    width: int = Field(512, ge=8, le=8192)
    """The size of the residual stream."""
    heads: int = Field(8, ge=1, le=128)
    """Attention heads; they must divide the width."""
    feedforward_ratio: int = Field(4, ge=1, le=16)
    """The feed-forward size, as a multiple of the width."""
    context: int = Field(512, ge=16, le=8192)
    """The longest sequence, in tokens."""
    dropout: float = Field(0, ge=0, lt=1)
    """Dropout on embeddings, attention and residuals."""
    rotary_fraction: float = Field(0.25, gt=0, le=1)
    """For `gpt_neox`, the part of each head that is rotated."""
    rotary_base: float = Field(10_000, gt=1, le=1e9)
    """For `gpt_neox`, the base of the rotation frequencies."""

    @property
    def block_parameters(self) -> int:
        return self.layers * (4 + 2 * self.feedforward_ratio) * self.width**2


class Schedule(Section):
    """What pretraining and post-training have in common."""

    steps: int = Field(16_000, ge=1, le=10_000_000)
    """Optimizer steps."""
    learning_rate: float = Field(4e-4, gt=0, le=1e6)
    """The peak of a cosine schedule that ends at zero."""
    warmup_fraction: float = Field(0.01, ge=0, lt=1)
    """The part of the steps over which the rate rises."""
    weight_decay: float = Field(0.1, ge=0, le=10)
    """Decoupled decay, on matrices and embeddings."""
    max_gradient_norm: float = Field(1, gt=0, le=1e9)
    """Gradients are clipped to this norm."""
    checkpoint_every: Annotated[int, Field(ge=1, le=10_000_000)] | None = 1000
    """Steps between checkpoints. The last step always has one."""
    checkpoint_steps: Steps = []
    """Further steps that get a checkpoint."""

    def every(self, interval: int | None) -> set[int]:
        return {*range(interval or self.steps, self.steps, interval or self.steps), self.steps}

    @property
    def checkpoints(self) -> list[int]:
        return sorted(self.every(self.checkpoint_every) | set(self.checkpoint_steps))

    def faults(self, evaluate_every: int) -> Iterator[Fault]:
        for pointer, interval, limit in (
            ("/training/checkpoint_every", self.checkpoint_every, MAX_CHECKPOINTS),
            ("/evaluation/every", evaluate_every, MAX_EVALUATIONS),
        ):
            if interval and self.steps / interval > limit:
                least = -(-self.steps // limit)
                yield Fault(pointer, f"That is more than {limit} in a run; use {least} or more")
        if late := [step for step in self.checkpoint_steps if step > self.steps]:
            yield Fault(
                "/training/checkpoint_steps",
                f"Step {late[0]} is past the run's {self.steps} steps; remove it or train longer",
            )


class ForkWarmup(Section):
    """How a fork's rate moves from where its parent's stood to its own schedule."""

    from_step: Step = 0
    """The step of the fork."""
    from_rate: float = Field(0, ge=0, le=1e6)
    """The parent's rate at that step."""
    steps: int = Field(1, ge=1, le=10_000_000)
    """How long it takes. Left out, it is `warmup_fraction` of the steps: at least 1%, and 10."""


class Training(Schedule):
    """The optimisation."""

    batch_size: int = Field(65_536, ge=1, le=4_194_304)
    """The size of a step, in `batch_unit`."""
    batch_unit: Literal["tokens", "documents"] = "tokens"
    """`tokens` takes as many whole documents as fit."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` uses Muon on the blocks' matrices, and AdamW on the rest."""
    tokens_per_pass: Annotated[int, Field(ge=1, le=4_194_304)] | None = None
    """A larger batch is split, which saves memory. Null is 4,096 on a CPU and 65,536 on a GPU."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the matrix products. `auto` is bfloat16 on a device that has it in hardware."""
    keep_optimizer: Literal["newest", "all"] | Steps = "newest"
    """Which checkpoints keep their optimizer state, besides the newest. A fork needs it."""
    fork_warmup: ForkWarmup | None = None
    """Filled in for a fork that changes the schedule. With null, its rate jumps to the new one."""

    def rate_at(self, step: int) -> float:
        """The rate of the update that leads to `step`, counted from 1."""
        rate, warmup = self._scheduled_rate(step), self.fork_warmup
        if warmup and (done := (step - warmup.from_step) / warmup.steps) < 1:
            return warmup.from_rate + (rate - warmup.from_rate) * max(done, 0)
        return rate

    def _scheduled_rate(self, step: int) -> float:
        warmup = math.ceil(self.warmup_fraction * self.steps)
        if step <= warmup:
            return self.learning_rate * step / warmup
        done = (step - 1 - warmup) / (self.steps - warmup)
        return self.learning_rate * (1 + math.cos(math.pi * done)) / 2


class Scenarios(Section):
    """The three scenarios."""

    k: SampleSize = 200
    """Entities for each scenario and each frequency tenth; all of them where there are fewer."""
    distractors: int = Field(2, ge=0, le=31)
    """Other entities' paragraphs in the in-context test."""
    conflict_attributes: Attributes = ["birth_date", "university"]
    """The attributes that a conflicting context changes."""


class Evaluation(Scenarios):
    """Evaluation during training."""

    every: Step = Field(200, ge=1)
    """Steps between evaluations. The first step, the last and each checkpoint have one too."""


def scenarios_of(parent: Overlay) -> Overlay:
    """A run on another's checkpoints asks the same questions, unless it says otherwise."""
    return {"evaluation": {field: parent["evaluation"][field] for field in Scenarios.model_fields}}


def _small_pools(names: int, values: int) -> dict[str, int]:
    return {
        **dict.fromkeys(("first_names", "middle_names", "last_names"), names),
        **dict.fromkeys(("years", "cities", "universities", "majors"), values),
    }


_SMALL_CORPUS: Overlay = {"entities_per_document": 1, "vocabulary": "pieces"}
_SMALL_MODEL: Overlay = {
    "family": "gpt_neox",
    "layers": 2,
    "heads": 2,
    "context": 192,
    "rotary_base": 20,
}
_SMALL_TRAINING: Overlay = {
    "batch_unit": "documents",
    "optimizer": "muon",
    "precision": "float32",
    "learning_rate": 0.008,
    "warmup_fraction": 0.04,
    "weight_decay": 0.05,
}


class TrainSpec(RunSpec):
    """Train a language model from scratch on synthetic biographies."""

    parent_field: ClassVar[str] = "fork"
    parent_kinds: ClassVar[tuple[str, ...]] = ("train",)
    presets: ClassVar[dict[Preset, Overlay]] = {
        "paper_strict": {
            "corpus": {"vocabulary": "gpt2"},
            "architecture": {"dropout": 0.1},
            "training": {"warmup_fraction": 0},
        },
        "laptop": {
            **ONE_CORE,
            "corpus": {
                **_SMALL_CORPUS,
                "entities": 1000,
                "unknown_entities": 1000,
                "pools": _small_pools(names=60, values=50),
            },
            "architecture": {**_SMALL_MODEL, "width": 64, "heads": 4},
            "training": {
                **_SMALL_TRAINING,
                "steps": 1200,
                "batch_size": 64,
                "checkpoint_every": 120,
            },
            "evaluation": {"every": 120, "k": 300, "distractors": 0},
        },
        "smoke": {
            **ONE_CORE,
            "corpus": {
                **_SMALL_CORPUS,
                "entities": 60,
                "unknown_entities": 60,
                "pools": _small_pools(names=12, values=8),
            },
            "architecture": {**_SMALL_MODEL, "width": 32},
            "training": {**_SMALL_TRAINING, "steps": 40, "batch_size": 8, "checkpoint_every": 20},
            "evaluation": {"every": 20, "k": 16, "distractors": 0},
        },
    }

    kind: Literal["train"] = "train"
    """The job kind."""
    corpus: Corpus = Corpus()
    """The world, and how documents are drawn from it."""
    architecture: Architecture = Architecture()
    """The model to train."""
    training: Training = Training()
    """The optimisation."""
    evaluation: Evaluation = Evaluation()
    """Evaluation during training."""
    fork: CheckpointSource | None = None
    """Go on from this checkpoint. What the spec leaves out is then as in that run."""

    @classmethod
    def implied(cls, given: Overlay) -> Overlay:
        corpus: Overlay = {}
        if given.get("corpus", {}).get("variant") == "single":
            corpus["entities_per_document"] = 1
        if "seed" in given and not given.get("fork"):
            corpus["world_seed"] = given["seed"]
        return {"corpus": corpus}

    def faults(self) -> Iterator[Fault]:
        corpus, pools, model = self.corpus, self.corpus.pools, self.architecture
        names = pools.first_names * pools.middle_names * pools.last_names
        if (people := corpus.entities + corpus.unknown_entities) > names:
            yield Fault(
                "/corpus/entities",
                f"{people} trained and unknown entities need as many names, and the pools make "
                f"{names}; lower entities or unknown_entities, or enlarge corpus.pools",
            )
        if corpus.entities_per_document > corpus.entities:
            yield Fault("/corpus/entities_per_document", f"Use at most {corpus.entities}")
        if model.width % model.heads:
            divisors = [n for n in range(1, 33) if model.width % n == 0]
            yield Fault(
                "/architecture/heads",
                f"{model.heads} heads don't divide the width {model.width}; use one of {divisors}",
            )
        rotated = int(model.width // model.heads * model.rotary_fraction)
        if model.family == "gpt_neox" and (rotated < 2 or rotated % 2):
            yield Fault(
                "/architecture/rotary_fraction",
                f"It rotates {rotated} dimensions of a head, which must be even and at least 2; "
                "change it, the heads or the width",
            )
        if model.block_parameters > MAX_PARAMETERS:
            yield Fault(
                "/architecture",
                f"{model.block_parameters:,} parameters are past the limit of "
                f"{MAX_PARAMETERS:,}; lower the width or the layers",
            )
        if self.training.fork_warmup and not self.fork:
            yield Fault("/training/fork_warmup", "Only a fork has this; use warmup_fraction")
        yield from self.training.faults(self.evaluation.every)
