"""The analyses of a run's checkpoints. Each checkpoint's results are committed together."""

from core.arbitration.attention import attention_table
from core.arbitration.confidence import Calibrator, Confidence, slopes
from core.arbitration.examples import example_rows
from core.arbitration.scenarios import Exam
from core.biographies.questions import Examiner
from core.biographies.world import World
from core.models.devices import best_device
from core.models.loading import load_causal_model
from core.reporting import Files, Reporter, has_table, stage_examples, stage_table, tracked
from core.specs.checkpoint_eval import CheckpointEvalSpec
from core.training import checkpoints


def evaluate_checkpoints(spec: CheckpointEvalSpec, reporter: Reporter, run: Files) -> None:
    steps = checkpoints.chosen_steps(run, spec.checkpoints)
    card, device = checkpoints.read_card(run, steps[0]), best_device()
    world = World(card.corpus)
    examiner = Examiner(world, spec.evaluation, left_out=card.post_trained_entities)
    exam, confidence = Exam(examiner, device), Confidence(examiner, device)
    calibrator = (
        Calibrator(examiner, spec.calibration, device) if "calibration" in spec.analyses else None
    )

    for step in tracked(reporter, "checkpoints", steps, len(steps)):
        if has_table(reporter.saved, "confidence", step):
            continue
        with checkpoints.model_folder(run, step) as folder:
            model = load_causal_model(folder)
        all_marks = exam.mark(model)
        metrics = exam.metrics(all_marks, intervals=True)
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
                model, examiner.in_context(exam.unknown_sample), world.vocabulary
            )
        paths = [stage_table(reporter, name, rows, step) for name, rows in tables.items()]
        if "examples" in spec.analyses:
            rows = [
                row
                for marks in all_marks
                for row in example_rows(model, world, marks, exam.samples_of(marks))
            ]
            paths.append(stage_examples(reporter, rows, step))
        reporter.metrics(step, metrics)
        reporter.commit(*paths)
