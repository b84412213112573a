"""A probe for a published model, from facts or from passages."""

from collections.abc import Sequence
from dataclasses import replace

from core.attribution.confounds import check_confounds
from core.attribution.encoders import Embedder, Recogniser, Synonyms
from core.attribution.findings import Answered, Findings
from core.attribution.from_facts import prompts_from_facts
from core.attribution.from_passages import Pipeline
from core.attribution.prompts import Drops, TooFewExamples
from core.attribution.splits import title_ranks
from core.attribution.study import Study
from core.attribution.target import Target
from core.attribution.transfer import run_transfer
from core.attribution.wiki import sample_pages
from core.attribution.writers import open_writer
from core.errors import JobFailed
from core.facts import load_relation
from core.models.hub import Models
from core.models.loading import LanguageModel, weights_hash
from core.reporting import Datasets, Replies, Reporter, Row
from core.settings import Settings
from core.specs.probe import Passages, ProbeSpec


def probe_model(
    spec: ProbeSpec, reporter: Reporter, settings: Settings, datasets: Datasets, replies: Replies
) -> None:
    models = Models(settings, reporter)
    folder, pin = models.folder(spec.model), models.pin(spec.model)
    embedder = Embedder(models.folder(spec.encoder)) if spec.encoder else None
    target = Target(
        LanguageModel.load(folder, spec.precision),
        weights_hash(folder),
        reporter,
        spec.max_new_tokens,
    )
    drops = Drops()
    if passages := spec.passages:
        synonyms = Synonyms(models.folder(passages.synonym_model), passages.synonym_threshold)
        target = replace(target, synonyms=synonyms)
        writer = open_writer(passages, settings, models, replies, reporter)
        pipeline = Pipeline(
            passages,
            spec.seed,
            target,
            Recogniser(models.folder(passages.entity_model)),
            synonyms,
            writer,
            drops,
        )
        prompts = pipeline.prompts(_passage_rows(passages, spec.seed, reporter, settings, datasets))
        made_by = writer.name
    else:
        assert spec.facts
        relation = load_relation(spec.facts, datasets, spec.seed)
        target = replace(target, matcher=relation.matcher)
        prompts = prompts_from_facts(relation, target, spec.seed, drops)
        made_by = "the spec's templates"

    answered = Answered.by(target, [prompt for prompt in prompts if prompt.is_for_training])
    for prompt, answer in zip(answered.prompts, answered.extraction.answers, strict=True):
        drops.add(
            "answers", f"the model did not give the {prompt.source} entity", answer.match is None
        )
    findings = Findings(step=0)
    study = Study(spec, target, answered, findings)
    study.describe(drops, made_by)
    try:
        probe = study.train(
            spec.model.model_copy(update={"revision": pin.commit} if pin else {}), embedder
        )
    except TooFewExamples:
        findings.commit(reporter)
        raise
    if spec.facts:
        # Dropped titles are held out at the same rate, or wrong answers would count for too much.
        dropped = [prompt for prompt in answered.prompts if prompt.title not in study.ranks]
        check_confounds(
            target, probe, prompts, title_ranks(dropped, spec.seed, 0) | study.ranks, findings
        )
    if spec.transfer:
        run_transfer(spec.transfer, datasets, target, probe, spec.seed, findings)
    findings.commit(reporter)


def _passage_rows(
    spec: Passages, seed: int, reporter: Reporter, settings: Settings, datasets: Datasets
) -> Sequence[Row]:
    if spec.dataset:
        return datasets[spec.dataset]
    if spec.wiki not in settings.wikis:
        raise JobFailed("no_wiki", f"This worker's KNOWLAB_WIKIS has no {spec.wiki!r}")
    return sample_pages(settings.wikis[spec.wiki], settings.wiki_contact, spec, seed, reporter)
