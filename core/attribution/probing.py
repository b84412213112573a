"""A probe for a published model, from facts or from passages.

First comes all that does not depend on the probed model, the quickest checks first. So a mistake
costs no large download, and the model never holds the card while a wiki or a writer is waited for.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from core.attribution.confounds import check_confounds
from core.attribution.encoders import Embedder, Recogniser, Synonyms
from core.attribution.findings import Answered, Findings
from core.attribution.from_facts import prompts_from_facts
from core.attribution.from_passages import Pipeline, Writings
from core.attribution.prompts import Drops, TooFewExamples
from core.attribution.splits import title_ranks
from core.attribution.study import Study
from core.attribution.target import Target
from core.attribution.transfer import check_transfer_sets, run_transfer
from core.attribution.wiki import sample_pages
from core.attribution.writers import open_writer
from core.errors import Invalid
from core.facts import Relation, load_relation
from core.models.checking import check_model
from core.models.hub import Models
from core.models.loading import LanguageModel, weights_hash
from core.models.unloading import release_memory
from core.reporting import Datasets, Replies, Reporter, Row
from core.settings import Settings
from core.specs.base import ModelSource
from core.specs.probe import Passages, ProbeSpec
from core.specs.services import service_faults


@dataclass(frozen=True)
class Material:
    """What the studies of any number of models share. No study changes it."""

    source: Relation | Writings
    embedder: Embedder | None
    datasets: Datasets


def probe_model(
    spec: ProbeSpec, reporter: Reporter, settings: Settings, datasets: Datasets, replies: Replies
) -> None:
    check_inputs(spec, settings, datasets)
    models = Models(settings, reporter)
    check_model(models, spec.model)
    material = prepare(spec, models, reporter, settings, datasets, replies)
    folder, pin = models.folder(spec.model), models.pin(spec.model)
    model = LanguageModel.load(folder, spec.precision)
    target = Target(model, weights_hash(folder), reporter, spec.max_new_tokens)
    pinned = spec.model.model_copy(update={"revision": pin.commit} if pin else {})
    study_model(spec, material, target, pinned, Findings(step=0))


def check_inputs(spec: ProbeSpec, settings: Settings, datasets: Datasets) -> None:
    """The checks that need no network."""
    if faults := list(service_faults(spec, settings)):
        raise Invalid.of(faults)
    if spec.transfer:
        check_transfer_sets(spec.transfer, datasets)


def prepare(
    spec: ProbeSpec,
    models: Models,
    reporter: Reporter,
    settings: Settings,
    datasets: Datasets,
    replies: Replies,
) -> Material:
    if spec.encoder:
        check_model(models, spec.encoder)
    source: Relation | Writings
    if passages := spec.passages:
        check_model(models, passages.entity_model)
        check_model(models, passages.synonym_model)
        with closing(open_writer(passages, settings, models, replies, reporter)) as writer:
            writer.check()
            rows = _passage_rows(passages, spec.seed, reporter, settings, datasets)
            source = Pipeline(
                passages,
                spec.seed,
                reporter,
                Recogniser(models.folder(passages.entity_model)),
                Synonyms(models.folder(passages.synonym_model), passages.synonym_threshold),
                writer,
            ).write(rows)
        release_memory()  # The recogniser's.
    else:
        assert spec.facts
        source = load_relation(spec.facts, datasets, spec.seed)
    embedder = Embedder(models.folder(spec.encoder)) if spec.encoder else None
    return Material(source, embedder, datasets)


def study_model(
    spec: ProbeSpec, material: Material, target: Target, pinned: ModelSource, findings: Findings
) -> None:
    """Train and test one loaded model's probes, and commit the findings."""
    source, drops = material.source, Drops()
    if isinstance(source, Writings):
        target = replace(target, synonyms=source.synonyms)
        prompts, made_by = source.prompts(target, drops), source.made_by
    else:
        target = replace(target, matcher=source.matcher)
        prompts = prompts_from_facts(source, target, spec.seed, drops)
        made_by = "the spec's templates"

    answered = Answered.by(target, [prompt for prompt in prompts if prompt.is_for_training])
    for prompt, answer in zip(answered.prompts, answered.extraction.answers, strict=True):
        drops.add(
            "answers", f"the model did not give the {prompt.source} entity", answer.match is None
        )
    study = Study(spec, target, answered, findings)
    study.describe(drops, made_by)
    try:
        probe = study.train(pinned, material.embedder)
    except TooFewExamples:
        findings.commit(target.reporter)
        raise
    if spec.facts:
        # Dropped titles are held out at the same rate, or wrong answers would count for too much.
        dropped = [prompt for prompt in answered.prompts if prompt.title not in study.ranks]
        check_confounds(
            target, probe, prompts, title_ranks(dropped, spec.seed, 0) | study.ranks, findings
        )
    if spec.transfer:
        run_transfer(spec.transfer, material.datasets, target, probe, spec.seed, findings)
    findings.commit(target.reporter)


def _passage_rows(
    spec: Passages, seed: int, reporter: Reporter, settings: Settings, datasets: Datasets
) -> Sequence[Row]:
    if spec.dataset:
        return datasets[spec.dataset]
    return sample_pages(settings.wikis[str(spec.wiki)], settings.wiki_contact, spec, seed, reporter)
