"""The analyses of a run's checkpoints. Each checkpoint's results are committed together."""

from knowlab.core.jobs.reporter import (
    Files,
    Reporter,
    has_table,
    stage_examples,
    stage_table,
    tracked,
)
from knowlab.core.kinds.checkpoint_eval.spec import CheckpointEvalSpec
from knowlab.core.science.arbitration.attention import attention_table
from knowlab.core.science.arbitration.confidence import Calibrator, Confidence, slopes
from knowlab.core.science.arbitration.examples import example_rows
from knowlab.core.science.arbitration.scenarios import Evaluator
from knowlab.core.science.biographies.questions import QuestionSampler
from knowlab.core.science.biographies.world import World
from knowlab.core.science.models.devices import best_device
from knowlab.core.science.models.loading import load_causal_model
from knowlab.core.science.training import checkpoints


def evaluate_checkpoints(spec: CheckpointEvalSpec, reporter: Reporter, run: Files) -> None:
    steps = checkpoints.chosen_steps(run, spec.checkpoints)
    card, device = checkpoints.read_card(run, steps[0]), best_device()
    world = World(card.corpus)
    sampler = QuestionSampler(world, spec.evaluation, left_out=card.post_trained_entities)
    evaluator, confidence = Evaluator(sampler, device), Confidence(sampler, device)
    calibrator = (
        Calibrator(sampler, spec.calibration, device) if "calibration" in spec.analyses else None
    )

    for step in tracked(reporter, "checkpoints", steps, len(steps)):
        if has_table(reporter.saved, "confidence", step):
            continue
        with checkpoints.model_folder(run, step) as folder:
            model = load_causal_model(folder)
        all_scored = evaluator.score(model)
        metrics = evaluator.metrics(all_scored, intervals=True)
        tables = {"confidence": confidence.table(model)}
        for row in tables["confidence"]:
            metrics |= {
                f"{column}/{row['entities']}": row[column] for column in ("probability", "entropy")
            }
        if calibrator:
            tables |= calibrator.tables(model)
            metrics |= slopes(tables)
        if "attention" in spec.analyses:
            tables["attention"] = attention_table(
                model, sampler.in_context(evaluator.unknown_sample), world.vocabulary
            )
        paths = [stage_table(reporter, name, rows, step) for name, rows in tables.items()]
        if "examples" in spec.analyses:
            rows = [
                row
                for scored in all_scored
                for row in example_rows(model, world, scored, evaluator.samples_of(scored))
            ]
            paths.append(stage_examples(reporter, rows, step))
        reporter.metrics(step, metrics)
        reporter.commit(*paths)
