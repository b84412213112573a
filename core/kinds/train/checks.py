"""Checks of a spec that need its tokenizer, or the runs that it builds on."""

from collections.abc import Iterator, Sequence
from typing import Any

from knowlab.core.basics.errors import Fault
from knowlab.core.basics.settings import Settings
from knowlab.core.kinds.train.spec import TrainSpec
from knowlab.core.science.biographies.settings import Scenarios
from knowlab.core.science.biographies.vocabulary import measures_of
from knowlab.core.specs.base import RunSpec

WORLD_FIELDS = ("entities", "unknown_entities", "world_seed", "pools", "vocabulary")


def training_faults(spec: TrainSpec, ancestors: Sequence[Any], _: Settings) -> Iterator[Fault]:
    yield from _document_faults(spec)
    yield from scenario_faults(spec.evaluation, spec)
    if spec.fork:
        yield from checkpoint_faults("/fork/step", spec.fork.step, ancestors[0])
        yield from _fork_faults(spec, ancestors[0])


def pretraining_among(ancestors: Sequence[RunSpec]) -> TrainSpec:
    return next(spec for spec in ancestors if isinstance(spec, TrainSpec))


def checkpoint_faults(pointer: str, chosen: object, parent: Any) -> Iterator[Fault]:
    """`chosen` is a step or a list of them. Anything else, such as `all`, can't be wrong."""
    saved = parent.checkpoints
    for step in chosen if isinstance(chosen, list) else [chosen]:
        if isinstance(step, int) and step not in saved:
            yield Fault(pointer, f"That run has no checkpoint at step {step}; it has {saved[:40]}")


def scenario_faults(scenarios: Scenarios, pretraining: TrainSpec) -> Iterator[Fault]:
    sentences, context = _longest_sentences(pretraining), pretraining.architecture.context
    longest = sum(sentences) * (scenarios.distractors + 1) + max(sentences)
    if longest > context:
        yield Fault(
            "/evaluation/distractors",
            f"An in-context question can have {longest} tokens, and the context holds {context}; "
            "lower this, or raise the training run's architecture.context",
        )
    if scenarios.distractors >= pretraining.corpus.unknown_entities:
        yield Fault("/evaluation/distractors", "Use fewer than corpus.unknown_entities")


def _longest_sentences(spec: TrainSpec) -> list[int]:
    return [int(length) for length in measures_of(spec.corpus).longest_sentences]


def _document_faults(spec: TrainSpec) -> Iterator[Fault]:
    corpus, context = spec.corpus, spec.architecture.context
    longest = sum(_longest_sentences(spec)) * corpus.mentions * corpus.entities_per_document
    if longest > context:
        yield Fault(
            "/architecture/context",
            f"A document can have {longest} tokens, and the context holds {context}; raise it to "
            f"{longest}, or lower corpus.entities_per_document",
        )
    if spec.training.batch_unit == "tokens" and spec.training.batch_size < longest:
        yield Fault(
            "/training/batch_size",
            f"A document can have {longest} tokens; use at least that, or batch_unit: documents",
        )
    if spec.training.batch_unit == "documents" and spec.training.batch_size > 16_384:
        yield Fault(
            "/training/batch_size",
            "A step has 16384 documents at most; is batch_unit meant to be tokens?",
        )


def _fork_faults(spec: TrainSpec, parent: TrainSpec) -> Iterator[Fault]:
    assert spec.fork
    step, kept = spec.fork.step, parent.training.keep_optimizer
    fixed = [("corpus", field) for field in WORLD_FIELDS] + [("training", "optimizer")]
    fixed += [("architecture", field) for field, _ in spec.architecture]
    for section, field in fixed:
        if getattr(getattr(spec, section), field) != getattr(getattr(parent, section), field):
            yield Fault(f"/{section}/{field}", "A fork can't change this; leave it out")
    if step is None or step >= spec.training.steps:
        yield Fault("/fork/step", "Give a checkpoint's step, and a training.steps above it")
    elif (
        step != parent.training.steps
        and kept != "all"
        and step not in (kept if isinstance(kept, list) else [])
    ):
        yield Fault(
            "/fork/step",
            f"That run did not keep its optimizer state at step {step}; submit it again with "
            f"training.keep_optimizer: [{step}], or in one experiment with its fork",
        )
