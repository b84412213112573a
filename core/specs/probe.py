"""The specs of training an attribution probe, and of applying one."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field

from core.errors import Fault
from core.specs.base import (
    Checkpoints,
    DatasetUse,
    Fraction,
    ModelSource,
    Name,
    Precision,
    Preset,
    RunSource,
    RunSpec,
    Section,
    Text,
)
from core.specs.facts import Facts
from core.specs.overlays import Overlay
from core.specs.prompts import Wordings
from core.specs.revisions import Revisions, RevisionSteps, listed, step_faults

Position = Literal["ftg", "lte"]
Classifier = Literal["final_lr", "layer_lr", "layer_mlp"]
CLASSIFIERS: tuple[Classifier, ...] = get_args(Classifier)
Limit = Annotated[int, Field(ge=1, le=500_000)]


class Passages(Section):
    """The AttriWiki pipeline. Give exactly one of `dataset` and `wiki`."""

    dataset: Name | None = None
    """The id of an uploaded dataset of passages."""
    wiki: Name | None = None
    """A MediaWiki site that the operator has named, such as `wikipedia`, to sample pages from."""
    limit: Limit = 20_000
    """Passages to use, at most."""
    min_characters: int = Field(300, ge=0, le=100_000)
    """Shorter passages are dropped."""
    writer: Name | None = None
    """A writer that the operator has named. Null is the rule-based one."""
    max_writer_calls: int = Field(300_000, ge=0, le=10_000_000)
    """The budget of new calls. A passage takes up to 13, and stored replies are free."""
    entity_model: ModelSource = ModelSource(hub="dslim/bert-base-NER")
    """The named-entity recogniser, a token classifier."""
    synonym_model: ModelSource = ModelSource(hub="cross-encoder/stsb-roberta-base")
    """The cross-encoder that scores two names' similarity."""
    synonym_threshold: Fraction = 0.6
    """Names more similar than this are synonyms."""
    test_temperature: float = Field(0, ge=0, le=5)
    """Of the knowledge tests. 0 is greedy; above it, sampling is seeded, with top-p 0.9."""


class Biographies(Section):
    """Prompts about a training run's own world."""

    entities: int = Field(2000, ge=10, le=100_000)
    """Trained entities to ask about, and as many unknown ones."""


class Transfer(Section):
    """Out-of-domain tests and ablations (sections 4.2 and 4.4)."""

    squad: Name | None = None
    """The id of a `qa` dataset whose questions have contexts."""
    webquestions: Name | None = None
    """The id of a `qa` dataset whose questions are answered from memory."""
    limit: Limit = 2000
    """A seeded sample of this many questions from each."""


class Probes(Section):
    """The classifiers and their grid search (appendix A.2)."""

    splits: int = Field(5, ge=1, le=20)
    """Title-disjoint 64/16/20 splits. Scores are their mean; the first split's probes are saved."""
    dropouts: list[Annotated[float, Field(ge=0, lt=1)]] = Field(
        [0, 0.1, 0.2], min_length=1, max_length=6
    )
    """The grid's dropout rates."""
    weight_decays: list[Fraction] = Field([0, 5e-4, 1e-3, 2e-3], min_length=1, max_length=6)
    """The grid's weight decays."""
    learning_rates: list[Annotated[float, Field(gt=0, le=1)]] = Field(
        [5e-4, 1e-3, 2e-3], min_length=1, max_length=6
    )
    """The grid's learning rates."""
    bottlenecks: list[Annotated[int, Field(ge=1, le=512)]] = Field(
        [64, 128], min_length=1, max_length=3
    )
    """The grid's hidden sizes, for Layer-MLP."""
    batch_size: int = Field(64, ge=1, le=4096)
    """Examples a step."""
    search_epochs: int = Field(10, ge=1, le=1000)
    """Epochs of the grid search."""
    max_epochs: int = Field(100, ge=1, le=10_000)
    """Epochs of the final fit, at most."""
    patience: int = Field(3, ge=1, le=1000)
    """Epochs without a better validation score before a fit stops."""
    search_epoch_steps: int = Field(15, ge=1, le=10_000)
    """In the grid search, a small dataset is repeated until an epoch has this many steps."""
    final_epoch_steps: int = Field(270, ge=1, le=10_000)
    """The same for the final fit. The paper's epochs have about 270, and its rates need them."""
    min_class_size: int = Field(20, ge=5, le=100_000)
    """With fewer examples of either source, there is no score."""


class ProbeSpec(RunSpec):
    """Train probes that tell whether an answer came from the context or from the weights."""

    presets: ClassVar[dict[Preset, Overlay]] = {
        "laptop": {
            "biographies": {"entities": 600},
            "transfer": {"limit": 300},
            "passages": {"limit": 300},
        },
        "smoke": {
            "biographies": {"entities": 100},
            "transfer": {"limit": 16},
            "passages": {"limit": 40},
            "facts": {"limit": 120},
            "encoder": None,
            "probes": {
                "splits": 1,
                "dropouts": [0.1],
                "weight_decays": [1e-3],
                "learning_rates": [1e-3, 2e-3],
                "bottlenecks": [64],
                "search_epochs": 2,
                "max_epochs": 5,
                "final_epoch_steps": 40,
                "min_class_size": 5,
            },
        },
    }

    kind: Literal["probe"] = "probe"
    """The job kind."""
    model: ModelSource
    """The model to probe."""
    checkpoints: Checkpoints = "last"
    """For a run's model, which checkpoints. Several give attribution over training."""
    revisions: Revisions | None = None
    """The same for a hub or folder model, as in `pythia_eval`. Null is `model.revision` alone."""
    revision_steps: RevisionSteps = {}
    """The training steps of revisions whose names don't give one, as `step1000` does."""
    facts: Facts | None = None
    """Make the prompts from facts."""
    prompt: Wordings = Wordings()
    """How a fact is asked. Facts take the wordings in turn."""
    passages: Passages | None = None
    """Make the prompts from passages."""
    biographies: Biographies | None = None
    """Make the prompts from the model's own world. This is the source for a run's model."""
    transfer: Transfer | None = None
    """Out-of-domain tests and ablations (sections 4.2 and 4.4)."""
    probes: Probes = Probes()
    """The classifiers and their grid search (appendix A.2)."""
    encoder: ModelSource | None = ModelSource(hub="sentence-transformers/all-MiniLM-L6-v2")
    """The text encoder of the embedding control. Null leaves that control out."""
    max_new_tokens: int = Field(10, ge=1, le=256)
    """The answer must come within this many greedy tokens."""
    precision: Precision = "float32"
    """Of the probed model."""

    @classmethod
    def inherited(cls, parent: Overlay) -> Overlay:
        return {"resources": parent["resources"], "biographies": {}, "encoder": None}

    @classmethod
    def implied(cls, given: Overlay) -> Overlay:
        return (
            {} if given.get("passages") is not None or given["model"].get("run") else {"facts": {}}
        )

    @property
    def is_repeatable(self) -> bool:
        model, revisions = self.model, self.revisions
        is_fixed = model.is_fixed_at(listed(revisions)) if revisions else model.is_fixed
        return is_fixed and not self.passages and (not self.encoder or self.encoder.is_fixed)

    def datasets(self) -> Iterator[DatasetUse]:
        if self.facts:
            yield from self.facts.datasets()
        if self.passages and self.passages.dataset:
            yield "/passages/dataset", self.passages.dataset, "passages"
        for field in ("squad", "webquestions"):
            if dataset := getattr(self.transfer, field, None):
                yield f"/transfer/{field}", dataset, "qa"

    def faults(self) -> Iterator[Fault]:
        yield from self.model.faults("/model", allow_run=True)
        if self.encoder:
            yield from self.encoder.faults("/encoder")
        yield from self.prompt.faults(of_facts=True)
        if not self.facts and self.prompt != Wordings():
            yield Fault("/prompt", "Only facts are asked in these wordings; remove this")
        if self.model.run:
            if self.revisions:
                yield Fault("/revisions", "A run's model has checkpoints; choose those instead")
            for field in ("facts", "passages", "transfer"):
                if getattr(self, field):
                    yield Fault(
                        f"/{field}", "A run's model knows only its biographies; remove this"
                    )
            if not self.biographies:
                yield Fault(
                    "/biographies", "A run's model is probed on its biographies; remove the null"
                )
            return
        if self.biographies:
            yield Fault(
                "/biographies", "Only a run's model has these; remove this or give model.run"
            )
        if self.checkpoints != "last":
            yield Fault("/checkpoints", "Only a run's model has these; give revisions, such as all")
        yield from step_faults(self.model, listed(self.revisions or []), self.revision_steps)
        if bool(self.facts) == bool(self.passages):
            yield Fault("/facts", "Give exactly one of facts and passages")
        if self.facts:
            yield from self.facts.faults()
        if self.passages:
            if bool(self.passages.dataset) == bool(self.passages.wiki):
                yield Fault("/passages", "Give exactly one of dataset and wiki")
            yield from self.passages.entity_model.faults("/passages/entity_model")
            yield from self.passages.synonym_model.faults("/passages/synonym_model")


class AttributeSpec(RunSpec):
    """Answer your own prompts, each with the probability that the answer is parametric."""

    parent_field: ClassVar[str] = "probe"
    parent_kinds: ClassVar[tuple[str, ...]] = ("probe",)

    kind: Literal["attribute"] = "attribute"
    """The job kind."""
    probe: RunSource
    """The run that trained the probe."""
    classifier: Classifier = "layer_lr"
    """Which of its probes. All read the first token of generation."""
    prompts: list[Text] = Field([], max_length=10_000)
    """Prompts, each ending where the answer begins."""
    dataset: Name | None = None
    """The id of a `qa` dataset to take the prompts from instead."""
    prompt: Wordings = Wordings()
    """How they are asked: once in each wording. Left out, `chat` is as it was for the probe."""
    model: ModelSource | None = None
    """The model that answers. Null is the probe's own."""
    transfer: bool = False
    """Allow a model other than the probe's own. It must have the same depth and width."""
    max_new_tokens: int = Field(16, ge=1, le=1024)
    """The longest answer."""

    @classmethod
    def inherited(cls, parent: Overlay) -> Overlay:
        return {"resources": parent["resources"], "prompt": {"chat": parent["prompt"]["chat"]}}

    @property
    def is_repeatable(self) -> bool:
        return not self.model or self.model.is_fixed

    def datasets(self) -> Iterator[DatasetUse]:
        if self.dataset:
            yield "/dataset", self.dataset, "qa"

    def faults(self) -> Iterator[Fault]:
        if bool(self.prompts) == bool(self.dataset):
            yield Fault("/prompts", "Give exactly one of prompts and dataset")
        yield from self.prompt.faults(of_facts=False)
        if self.model:
            yield from self.model.faults("/model")
