"""A published model, revision by revision (Figure 7)."""

import logging

from knowlab.core.basics.errors import JobFailed
from knowlab.core.jobs.kind import Inputs
from knowlab.core.jobs.reporter import Reporter, Row, stage_examples, tracked
from knowlab.core.kinds.pythia_eval.report import WORDINGS
from knowlab.core.kinds.pythia_eval.spec import PythiaEvalSpec
from knowlab.core.science.arbitration.real_facts import FactEvaluator, metrics_of, wordings_table
from knowlab.core.science.asking.facts import load_relation
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import LanguageModel
from knowlab.core.science.models.outputs import REVISIONS, SKIPPED, SKIPPED_COUNT, SkippedRow
from knowlab.core.science.models.revisions import RevisionSweep

log = logging.getLogger(__name__)


def evaluate_revisions(spec: PythiaEvalSpec, reporter: Reporter, inputs: Inputs) -> None:
    settings = inputs.settings
    evaluator = FactEvaluator(
        load_relation(spec.facts, inputs.datasets, spec.seed),
        spec.prompt,
        spec.invented_facts,
        spec.seed,
    )
    models = Models(settings, reporter)
    sweep = RevisionSweep(
        models, reporter, settings, spec.model, spec.revisions, spec.revision_steps
    )
    for revision in sweep:
        rows, skipped = _answers(evaluator, revision.load(spec.precision), reporter, sweep)
        metrics = metrics_of(rows) | {SKIPPED_COUNT.name: len(skipped)}
        log.info(
            "%s: %s",
            revision.name,
            ", ".join(f"{name} {value:.3g}" for name, value in metrics.items() if "/" not in name),
        )
        reporter.metrics(revision.step, metrics)
        reporter.commit(
            REVISIONS.stage(reporter, [revision.record], revision.step),
            WORDINGS.stage(reporter, wordings_table(rows, spec.prompt.templates), revision.step),
            SKIPPED.stage(reporter, skipped, revision.step),
            stage_examples(reporter, rows, revision.step),
        )


def _answers(
    evaluator: FactEvaluator, model: LanguageModel, reporter: Reporter, sweep: RevisionSweep
) -> tuple[list[Row], list[SkippedRow]]:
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
