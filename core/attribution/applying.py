"""A trained probe on a user's own prompts."""

from core.attribution.probe import Probe, path_of
from core.attribution.transfer import question_prompt
from core.models.hub import Models
from core.reporting import Datasets, Files, Reporter, stage_examples, stage_table, tracked
from core.settings import Settings
from core.specs.probe import AttributeSpec
from core.training import checkpoints

ROWS_IN_REPORT = 100


def attribute(
    spec: AttributeSpec,
    reporter: Reporter,
    settings: Settings,
    datasets: Datasets,
    probe_run: Files,
    probed_run: Files | None = None,
) -> None:
    """`probed_run` has the checkpoints, if the probe is of a run's model.

    Of several probes, the last is used.
    """
    step = max(int(path.split("/")[1].removeprefix("step-")) for path in probe_run.paths("probes"))
    with probe_run.open(path_of(step)) as folder:
        probe = Probe.load(folder)
    if probed_run and not spec.model:
        with checkpoints.model_folder(probed_run, step) as folder:
            model = probe.open_model(folder)
    else:
        model = probe.open_model(
            Models(settings, reporter).folder(spec.model or probe.card.model),
            transfer=spec.transfer,
        )
    prompts = (
        [question_prompt(row, row.get("context")) for row in datasets[spec.dataset]]
        if spec.dataset
        else spec.prompts
    )
    found = dict(
        tracked(
            reporter,
            "answering",
            probe.attribute_each(model, prompts, spec.classifier, spec.max_new_tokens),
            len(prompts),
        )
    )
    rows = [found[index] for index in range(len(prompts))]
    reporter.metrics(
        step,
        {"parametric_fraction": sum(row["verdict"] == "parametric" for row in rows) / len(rows)},
    )
    reporter.commit(
        stage_examples(reporter, rows, step),
        stage_table(reporter, "verdicts", rows[:ROWS_IN_REPORT], step),
    )
