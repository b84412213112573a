"""Checks of a resolved spec that need its tokenizer, or the runs that it builds on."""

from collections.abc import Iterator, Sequence

import numpy as np

from knowlab.core.basics.errors import Fault
from knowlab.core.kinds.post_train.spec import PostTrainSpec
from knowlab.core.kinds.train.spec import TrainSpec
from knowlab.core.science.biographies.settings import Scenarios
from knowlab.core.science.biographies.vocabulary import vocabulary_of
from knowlab.core.specs.base import RunSpec

WORLD_FIELDS = ("entities", "unknown_entities", "world_seed", "pools", "vocabulary")


def deep_faults(spec: RunSpec, ancestors: Sequence[RunSpec]) -> Iterator[Fault]:
    """`ancestors` are the parent, its parent, and so on."""
    pretraining = next((run for run in (spec, *ancestors) if isinstance(run, TrainSpec)), None)
    if pretraining is None:
        return
    if isinstance(spec, TrainSpec):
        yield from _document_faults(spec)
    if isinstance(scenarios := getattr(spec, "evaluation", None), Scenarios):
        yield from _scenario_faults(scenarios, pretraining)
    if isinstance(spec, PostTrainSpec):
        yield from _post_training_faults(spec, pretraining)
    if ancestors and isinstance(parent := ancestors[0], TrainSpec | PostTrainSpec):
        yield from _checkpoint_faults(spec, parent)
        if isinstance(spec, TrainSpec) and isinstance(parent, TrainSpec):
            yield from _fork_faults(spec, parent)


def checkpoints_of(spec: TrainSpec | PostTrainSpec) -> list[int]:
    """A fork has only the checkpoints after its start."""
    start = spec.fork.step if isinstance(spec, TrainSpec) and spec.fork else None
    return [step for step in spec.training.checkpoints if start is None or step > start]


def _longest_sentences(spec: TrainSpec) -> list[int]:
    return [int(length) for length in vocabulary_of(spec.corpus).sentence_lengths(np.maximum)]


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


def _scenario_faults(scenarios: Scenarios, pretraining: TrainSpec) -> Iterator[Fault]:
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


def _post_training_faults(spec: PostTrainSpec, pretraining: TrainSpec) -> Iterator[Fault]:
    trained, k = pretraining.corpus.entities, spec.evaluation.k
    evaluated = trained if k == "all" else min(trained, k + 2 * min(k, trained // 10))
    if spec.corpus.entities > trained - evaluated:
        yield Fault(
            "/corpus/entities",
            f"Evaluation takes up to {evaluated} of the {trained} trained entities; use at most "
            f"{trained - evaluated} here, or lower evaluation.k",
        )


def _checkpoint_faults(spec: RunSpec, parent: TrainSpec | PostTrainSpec) -> Iterator[Fault]:
    saved = checkpoints_of(parent)
    listed = getattr(spec, "checkpoints", None)
    wanted = [("/checkpoints", step) for step in listed] if isinstance(listed, list) else []
    if (step := getattr(getattr(spec, spec.parent_field), "step", None)) is not None:
        wanted.append((f"/{spec.parent_field}/step", step))
    for pointer, step in wanted:
        if step not in saved:
            yield Fault(pointer, f"That run has no checkpoint at step {step}; it has {saved[:40]}")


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
