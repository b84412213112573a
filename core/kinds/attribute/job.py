"""A trained probe on a user's own prompts."""

import logging
from collections.abc import Iterator

from knowlab.core.basics.errors import JobFailed
from knowlab.core.jobs.kind import Inputs
from knowlab.core.jobs.reporter import Datasets, Reporter, stage_examples
from knowlab.core.kinds.attribute.report import PARAMETRIC_FRACTION, VERDICTS
from knowlab.core.kinds.attribute.spec import AttributeSpec
from knowlab.core.science.asking.asker import worded
from knowlab.core.science.attribution.evidence.transfer import question_template
from knowlab.core.science.attribution.probes.probe import Probe, probed_steps
from knowlab.core.science.attribution.rows import VerdictRow
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import LanguageModel
from knowlab.core.science.models.outputs import SKIPPED, SKIPPED_COUNT, SkippedRow
from knowlab.core.science.training import checkpoints

log = logging.getLogger(__name__)
ROWS_IN_REPORT = 100


def attribute(spec: AttributeSpec, reporter: Reporter, inputs: Inputs) -> None:
    """Of several probes, the last is used. That of a run's model has that run as its parent."""
    if reporter.saved.paths("examples"):
        return
    probe_run, *probed = inputs.ancestors
    probe = Probe.of(probe_run, step := probed_steps(probe_run)[-1])
    if probed and not spec.model:
        with checkpoints.model_folder(probed[0], step) as folder:
            model = probe.open_model(folder)
    else:
        models, source = Models(inputs.settings, reporter), spec.model or probe.card.model
        tokenizer = models.other_tokenizer(source)
        model = probe.open_model(models.folder(source), tokenizer, transfer=spec.transfer)
    numbers, prompts = zip(*_prompts(spec, inputs.datasets, model), strict=True)
    found = probe.verdicts(model, prompts, spec.classifier, spec.max_new_tokens, reporter)
    rows: list[VerdictRow] = [{**row, "row": n} for row, n in zip(found, numbers, strict=True)]
    skipped = [
        SkippedRow(row=f"{row['row']}: {row['prompt'][:60]}", reason=str(row["no_verdict"]))
        for row in rows
        if row["produced"] is None
    ]
    if len(skipped) == len(rows):
        raise JobFailed("prompt_too_long", f"No prompt can be asked. {skipped[0]['reason']}")
    metrics: dict[str, float] = {SKIPPED_COUNT.name: len(skipped)}
    if verdicts := [row["verdict"] for row in rows if row["verdict"]]:
        metrics[PARAMETRIC_FRACTION.name] = verdicts.count("parametric") / len(verdicts)
    else:
        log.warning(next(row["no_verdict"] for row in rows if row["produced"] is not None))
    reporter.metrics(step, metrics)
    reporter.commit(
        stage_examples(reporter, rows, step),
        VERDICTS.stage(reporter, rows[:ROWS_IN_REPORT], step),
        SKIPPED.stage(reporter, skipped, step),
    )


def _prompts(
    spec: AttributeSpec, datasets: Datasets, model: LanguageModel
) -> Iterator[tuple[int, str]]:
    """Each row in each wording, with its number."""
    chat = model if spec.prompt.chat else None
    rows = datasets[spec.dataset] if spec.dataset else [{"question": p} for p in spec.prompts]
    for number, row in enumerate(rows, start=1):
        context = row.get("context", "")
        usual = question_template(context) if spec.dataset else "{question}"
        for template in spec.prompt.templates or [usual]:
            yield number, worded(template, row["question"], context, chat=chat)
