"""The first release's `science.run` folders open whole, and work goes on from them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from knowlab import science
from tests.release.comparing import (
    ROUNDING,
    attributed,
    differences,
    losses,
    lost_rows,
    rows_by_name,
)

NAMES = ("base", "analysis", "tuned", "published", "probe", "verdicts", "hub-probe")


@pytest.fixture
def then(stored, monkeypatch):
    monkeypatch.chdir(stored / "notebook")  # Its specs name their parents by relative paths.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield json.loads(Path("answers.json").read_bytes())
    torch.set_num_threads(threads)


def weights(folder, step):
    return Path(folder, f"checkpoints/step-{step}/model.safetensors").read_bytes()


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_has_its_numbers_and_its_report(then, name):
    run, old = science.LocalRun(name), then["runs"][name]
    report = {name: item.rows for name, item in run.report().items()}
    assert run.summary == old["summary"] and json.loads(json.dumps(run.series)) == old["series"]
    assert lost_rows(report, rows_by_name(old["report"])) == []


def test_a_finished_runs_call_still_gives_its_result(then, tmp_path):
    old, copy = then["runs"]["base"], shutil.copytree("base", tmp_path / "base")
    assert science.run(old["spec"], copy).summary == old["summary"]
    assert weights(copy, 240) == weights("base", 240)


def test_an_old_checkpoint_is_evaluated_to_the_same_numbers(then, tmp_path):
    old = then["runs"]["analysis"]
    points = {name: value for name, value in old["summary"].items() if "/ci_" not in name}
    assert differences(science.run(old["spec"], tmp_path).summary, points, ROUNDING) == []


def test_an_old_probe_is_a_parent(then, tmp_path):
    old = then["runs"]["verdicts"]
    now = science.run(old["spec"], tmp_path).examples()
    answers = rows_by_name(old["report"])["verdicts"]
    assert differences(now, attributed(answers, then["runs"]["probe"]["summary"])) == []


@pytest.mark.parametrize("name", ["probe", "hub-probe"])
def test_an_old_probe_loads_and_gives_its_verdicts(then, name, hub_model, tmp_path):
    """Alone: beside its run's scores, a probe as weak as these withholds them."""
    (folder,) = Path(name, "probes").iterdir()
    model_folder = "base/checkpoints/step-240"
    if hub_name := then["runs"][name]["spec"]["model"].get("hub"):
        hub_model(hub_name)
        model_folder = None
    probe, model = science.load_probe(shutil.copytree(folder, tmp_path / name), model_folder)
    old = then["verdicts"][name]
    assert differences(probe.attribute(model, [row["prompt"] for row in old]), old, ROUNDING) == []


def test_interrupted_training_ends_with_the_bits_of_an_undisturbed_run(then, tmp_path):
    old, step = then["runs"]["base"], then["interrupted"]["base"]
    resumed = science.run(old["spec"], "interrupted-base")
    undisturbed = science.run(old["spec"], tmp_path / "undisturbed")
    for run, start in ((resumed, step), (undisturbed, 0)):
        wanted = losses(old["series"], start, 10)
        assert losses(run.series, start, 10) == pytest.approx(wanted, rel=ROUNDING)
    if weights(undisturbed.folder, step) != weights("base", step):
        # This processor rounds otherwise than the one that made the first half.
        fork = {"kind": "train", "fork": {"run": "base", "step": step}}
        undisturbed = science.run(fork, tmp_path / "fork")
    assert weights(resumed.folder, 240) == weights(undisturbed.folder, 240)
    assert list(resumed.series["loss"]) == list(range(1, 241))


def test_interrupted_post_training_goes_on_as_the_undisturbed_run_did(then):
    old, step = then["runs"]["tuned"], then["interrupted"]["tuned"]
    before = weights("interrupted-tuned", step)
    resumed = science.run(old["spec"], "interrupted-tuned")
    assert losses(resumed.series, 0) == pytest.approx(losses(old["series"], 0), rel=ROUNDING)
    assert weights(resumed.folder, step) == before
