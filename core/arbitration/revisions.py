"""A published model, revision by revision (Figure 7).

Each revision's results are committed together, so a resumed run starts at the first unfinished
one. The next revision downloads while this one is scored, if both fit the operator's disk bound.
"""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

from core.arbitration.real_facts import FactExam, metrics_of
from core.errors import JobFailed
from core.facts import load_relation
from core.models.generation import Decoder
from core.models.hub import GIGABYTE, MissingModel, Models, Pin
from core.models.loading import LanguageModel, weights_hash
from core.reporting import (
    Datasets,
    Reporter,
    Row,
    has_table,
    read_json,
    stage_examples,
    stage_table,
    tracked,
)
from core.settings import Settings
from core.specs.base import ModelSource
from core.specs.pythia_eval import PythiaEvalSpec

log = logging.getLogger(__name__)


def evaluate_revisions(
    spec: PythiaEvalSpec, reporter: Reporter, settings: Settings, datasets: Datasets
) -> None:
    exam = FactExam(spec, load_relation(spec.facts, datasets, spec.seed))
    models = Models(settings, reporter)
    steps = {revision: spec.step_of(revision) or 0 for revision in spec.revision_names}
    left = [
        revision
        for revision in sorted(steps, key=steps.__getitem__)
        if not has_table(reporter.saved, "revisions", steps[revision])
    ]
    pins: dict[ModelSource, Pin | None] = {}
    missing = {}
    for revision in tracked(reporter, "finding revisions", left, len(left)):
        source = spec.model.model_copy(update={"revision": revision})
        try:
            pins[source] = models.pin(source)
        except MissingModel as error:
            missing[revision] = error

    finished = [
        row
        for path in reporter.saved.paths("tables/revisions")
        for row in read_json(reporter.saved, path)
    ]
    scratch = reporter.folder / "revisions" if len(steps) > 1 else None
    for source, folder in _folders(models, pins, scratch, settings.revision_disk_gb):
        step, pin = steps[source.revision], pins[source]
        rows = _sit(exam, LanguageModel.load(folder, spec.precision), spec, reporter, len(finished))
        record = {
            "revision": source.revision,
            "commit": pin and pin.commit,
            "weights": weights_hash(folder),
        }
        record["twin_of"] = next(
            (row["revision"] for row in finished if row["weights"] == record["weights"]), None
        )
        if record["twin_of"]:
            log.warning("%s has the same weights as %s", source.revision, record["twin_of"])
        metrics = metrics_of(rows)
        log.info(
            "%s: %s",
            source.revision,
            ", ".join(f"{name} {value:.3f}" for name, value in metrics.items() if "/" not in name),
        )
        reporter.metrics(step, metrics)
        reporter.commit(
            stage_table(reporter, "revisions", [record], step), stage_examples(reporter, rows, step)
        )
        finished.append(record)
    if missing:
        cause = next(iter(missing.values()))
        raise JobFailed(
            "missing_revision",
            f"Missing: {', '.join(missing)}. {cause}. The other {len(finished)} are kept",
        )


def _sit(
    exam: FactExam,
    model: LanguageModel,
    spec: PythiaEvalSpec,
    reporter: Reporter,
    revisions_done: int,
) -> list[Row]:
    prompts = exam.prompts(model)
    produced = [""] * len(prompts)
    completions = Decoder(model.network, spec.prompt.max_new_tokens).each(model.encode(prompts))
    before, total = revisions_done * len(prompts), len(spec.revision_names) * len(prompts)
    for index, completion in tracked(reporter, "questions", completions, total, before):
        produced[index] = model.decode(completion.tokens)
    return exam.rows(prompts, produced)


def _folders(
    models: Models, pins: dict[ModelSource, Pin | None], scratch: Path | None, disk_gb: float
) -> Iterator[tuple[ModelSource, Path]]:
    """Each revision's folder, which is removed when the next is asked for.

    With no `scratch`, the hub's cache has it.
    """
    sources = list(pins)
    sizes = [pin.size / GIGABYTE if pin else 0 for pin in pins.values()]
    places = [scratch and scratch / str(index) for index in range(len(sources))]
    if scratch and max(sizes, default=0) > disk_gb:
        raise JobFailed(
            "model_too_large",
            f"A revision has {max(sizes):.1f} GB, and the operator's KNOWLAB_REVISION_DISK_GB "
            f"is {disk_gb:g}",
        )
    ahead = None
    for index, (source, place) in enumerate(zip(sources, places, strict=True)):
        folder = models.wait(ahead or models.fetch(source, place), source, place)
        has_room = index + 1 < len(sources) and sum(sizes[index : index + 2]) <= disk_gb
        ahead = models.fetch(sources[index + 1], places[index + 1]) if has_room else None
        yield source, folder
        if place:
            shutil.rmtree(place, ignore_errors=True)
