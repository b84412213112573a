"""A probe for a published model, from facts or from passages.

First comes all that does not depend on the probed model, the quickest checks first. So a mistake
costs no large download, and the model never holds the card while a wiki or a writer is waited for.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from knowlab.core.basics.errors import Invalid
from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.kind import Inputs
from knowlab.core.jobs.reporter import Datasets, Replies, Reporter, Row
from knowlab.core.kinds.probe.checks import service_faults
from knowlab.core.kinds.probe.over_training import probe_checkpoints
from knowlab.core.kinds.probe.spec import ProbeSpec
from knowlab.core.science.asking.facts import Relation, load_relation
from knowlab.core.science.attribution.evidence.confounds import check_confounds
from knowlab.core.science.attribution.evidence.findings import (
    Answered,
    Findings,
    recorded,
    require_a_probe,
)
from knowlab.core.science.attribution.evidence.study import Study
from knowlab.core.science.attribution.evidence.transfer import check_transfer_sets, run_transfer
from knowlab.core.science.attribution.probes.probe import probed_steps
from knowlab.core.science.attribution.probes.splits import title_ranks
from knowlab.core.science.attribution.prompts.from_facts import TEMPLATE, prompts_from_facts
from knowlab.core.science.attribution.prompts.from_passages import Pipeline, Writings
from knowlab.core.science.attribution.prompts.labelled import Drops
from knowlab.core.science.attribution.prompts.wiki import sample_pages
from knowlab.core.science.attribution.prompts.writers.choosing import open_writer
from knowlab.core.science.attribution.settings import Passages
from knowlab.core.science.attribution.states.encoders import Embedder, Recogniser, Synonyms
from knowlab.core.science.attribution.states.target import Target
from knowlab.core.science.models.checking import check_model
from knowlab.core.science.models.devices import release_memory
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.revisions import Revision, RevisionSweep


@dataclass(frozen=True)
class Material:
    """What the studies of any number of models share. No study changes it."""

    source: Relation | Writings
    embedder: Embedder | None
    datasets: Datasets


def probe(spec: ProbeSpec, reporter: Reporter, inputs: Inputs) -> None:
    if spec.model.run:
        probe_checkpoints(spec, reporter, inputs.ancestors[0], inputs.settings)
    else:
        probe_model(spec, reporter, inputs.settings, inputs.datasets, inputs.replies)


def probe_model(
    spec: ProbeSpec, reporter: Reporter, settings: Settings, datasets: Datasets, replies: Replies
) -> None:
    check_inputs(spec, settings, datasets)
    models, own = Models(settings, reporter), spec.model.revision
    if not spec.revisions:
        models.pin(spec.model)
    revisions, steps = (
        (spec.revisions, spec.revision_steps) if spec.revisions else ([own], {own: 0})
    )
    sweep = RevisionSweep(models, reporter, settings, spec.model, revisions, steps)
    if len(probed_steps(reporter.saved)) == sweep.size:
        return
    material = prepare(spec, models, reporter, settings, datasets, replies)
    for revision in sweep:
        with recorded(revision.step, reporter, may_be_gap=sweep.size > 1) as findings:
            findings.tables["revisions"] = [dict(revision.record)]
            study_model(spec, material, revision, reporter, findings)
    require_a_probe(reporter, "revision", "Use more rows, or a model that knows more of them")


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
    spec: ProbeSpec, material: Material, revision: Revision, reporter: Reporter, findings: Findings
) -> None:
    """Train and test one revision's probes."""
    model, chat = revision.load(spec.precision), spec.prompt.chat
    target = Target(model, revision.weights, reporter, spec.max_new_tokens, chat=chat)
    source, drops = material.source, Drops()
    if isinstance(source, Writings):
        target = replace(target, synonyms=source.synonyms)
        prompts, made_by = source.prompts(target, drops), source.made_by
    else:
        target = replace(target, matcher=source.matcher)
        prompts = prompts_from_facts(
            source, spec.prompt.templates or [TEMPLATE], target, spec.seed, drops
        )
        made_by = "the spec's templates"

    answered = Answered.by(target, [prompt for prompt in prompts if prompt.is_for_training])
    for prompt, answer in zip(answered.prompts, answered.extraction.answers, strict=True):
        drops.add(
            "answers", f"the model did not give the {prompt.source} entity", answer.match is None
        )
    study = Study(spec, target, answered, findings)
    study.describe(drops, made_by)
    probe = study.train(revision.pinned, material.embedder)
    if spec.facts:
        # Dropped titles are held out at the same rate, or wrong answers would count for too much.
        dropped = [prompt for prompt in answered.prompts if prompt.title not in study.ranks]
        check_confounds(
            target, probe, prompts, title_ranks(dropped, spec.seed, 0) | study.ranks, findings
        )
    if spec.transfer:
        run_transfer(spec.transfer, material.datasets, target, probe, spec.seed, findings)


def _passage_rows(
    spec: Passages, seed: int, reporter: Reporter, settings: Settings, datasets: Datasets
) -> Sequence[Row]:
    if spec.dataset:
        return datasets[spec.dataset]
    return sample_pages(settings.wikis[str(spec.wiki)], settings.wiki_contact, spec, seed, reporter)
