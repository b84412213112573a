"""A published model, revision by revision (Figure 7)."""

import logging

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.reporter import Datasets, Reporter, Row, stage_examples, stage_table, tracked
from knowlab.core.kinds.pythia_eval.spec import PythiaEvalSpec
from knowlab.core.science.arbitration.real_facts import FactEvaluator, metrics_of, wordings_table
from knowlab.core.science.asking.facts import load_relation
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import LanguageModel
from knowlab.core.science.models.revisions import RevisionSweep

log = logging.getLogger(__name__)


def evaluate_revisions(
    spec: PythiaEvalSpec, reporter: Reporter, settings: Settings, datasets: Datasets
) -> None:
    evaluator = FactEvaluator(
        load_relation(spec.facts, datasets, spec.seed), spec.prompt, spec.invented_facts, spec.seed
    )
    models = Models(settings, reporter)
    sweep = RevisionSweep(
        models, reporter, settings, spec.model, spec.revisions, spec.revision_steps
    )
    for revision in sweep:
        rows, skipped = _answers(evaluator, revision.load(spec.precision), reporter, sweep)
        metrics = metrics_of(rows) | {"skipped": len(skipped)}
        log.info(
            "%s: %s",
            revision.name,
            ", ".join(f"{name} {value:.3g}" for name, value in metrics.items() if "/" not in name),
        )
        tables = {
            "revisions": [revision.record],
            "wordings": wordings_table(rows, spec.prompt.templates),
            "skipped": skipped,
        }
        reporter.metrics(revision.step, metrics)
        reporter.commit(
            *(stage_table(reporter, name, own, revision.step) for name, own in tables.items()),
            stage_examples(reporter, rows, revision.step),
        )


def _answers(
    evaluator: FactEvaluator, model: LanguageModel, reporter: Reporter, sweep: RevisionSweep
) -> tuple[list[Row], list[Row]]:
    """A row for each question, and one for each trial that can't be asked."""
    asker = evaluator.asker(model)
    asked, skipped = evaluator.questions(asker)
    if not asked:
        raise JobFailed("prompt_too_long", f"No question can be asked. {skipped[0]['reason']}")
    answers = asker.each([each.question for each in asked])
    total, before = (count * len(asked) for count in (sweep.size, sweep.done))
    rows = {
        index: evaluator.row(asked[index], answer)
        for index, answer in tracked(reporter, "questions", answers, total, before)
    }
    return [rows[index] for index in range(len(asked))], skipped
