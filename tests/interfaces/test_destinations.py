"""One folder never mixes two sources' results, and loses none."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from knowlab.cli.saving import save_experiment, save_report
from knowlab.core.basics.errors import Invalid
from knowlab.core.jobs.reporter import stage_json
from tests.support import experiment, train, until
from tests.support.service import KNOWLAB


def finished(service, seed, *paths):
    (run_id,) = service.submit(train(seed=seed))
    job = service.reporter(lease := service.claim())
    job.metrics(40, {"acc_pku": seed / 10})
    job.commit(*(stage_json(job, path, seed) for path in paths))
    job.flush()
    service.finish(lease)
    return service.run(run_id)


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text()
        for path in folder.rglob("[!.]*")
        if path.is_file()
    }


def ids_in(folder):
    return [run["id"] for run in json.loads((folder / "results.json").read_bytes())["runs"]]


def test_a_second_runs_download_moves_the_firsts_aside(embedded, tmp_path, caplog):
    first = finished(embedded, 1, "model/weights", "tables/only-here")["id"]
    second, out = finished(embedded, 2, "model/weights")["id"], tmp_path / "out"
    for under in ("model", "tables", ""):
        embedded.client.download(first, out, under)
    (out / "notes").write_text("mine")
    assert not (out / "earlier").exists()

    embedded.client.download(second, out)
    assert files_in(out) == {
        "notes": "mine",
        "model/weights": "2",
        f"earlier/{first}/model/weights": "1",
        f"earlier/{first}/tables/only-here": "1",
    }
    assert f"earlier/{first}" in caplog.text and not (out / "tables").exists()


def test_a_file_of_unknown_origin_is_never_replaced(embedded, tmp_path):
    run, out = finished(embedded, 1, "weights"), tmp_path / "out"
    out.mkdir()
    for content in ("theirs", "edited"):
        (out / "weights").write_text(content)
        embedded.client.download(run["id"], out)
    assert sorted(files_in(out).values()) == ["1", "edited", "theirs"]


def test_an_artifact_can_not_land_outside_its_folder(embedded, tmp_path):
    for path in ("../outside", str(tmp_path / "outside")):
        with pytest.raises(Invalid, match="outside"):
            embedded.client.download_artifacts(
                "a", [{"path": path, "sha256": ""}], tmp_path / "out"
            )


def test_downloads_at_once_leave_each_runs_files_together(embedded, tmp_path):
    runs = [finished(embedded, seed, *"abcdef")["id"] for seed in range(3)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda run_id: embedded.client.download(run_id, tmp_path / "out"), runs))
    folders = [tmp_path / "out", *(tmp_path / "out/earlier").iterdir()]
    contents = ["".join((folder / name).read_text() for name in "abcdef") for folder in folders]
    assert sorted(contents) == ["000000", "111111", "222222"]


def test_a_report_stays_beside_its_own_runs_files_alone(embedded, tmp_path):
    first, second = (finished(embedded, seed, "weights") for seed in (1, 2))
    client, out = embedded.client, tmp_path / "out"
    client.download(first["id"], out)
    (table, *_) = save_report(client, f"/runs/{first['id']}", [first], out, ["tex"])
    table.write_text("from when the run was younger")
    save_report(client, f"/runs/{first['id']}", [first], out, ["csv"])
    assert (out / "weights").exists() and "younger" not in table.read_text()
    before = files_in(out)

    save_report(client, f"/runs/{second['id']}", [second], out, ["csv"])
    assert {path.suffix for path in out.glob("[!.]*") if path.is_file()} == {".csv", ".json"}
    assert ids_in(out) == [second["id"]]
    assert sorted(files_in(out / "earlier").values()) == sorted(before.values())


def test_results_that_have_no_record_move_aside_together(embedded, tmp_path):
    run, out = finished(embedded, 1, "weights"), tmp_path / "out"
    old = {"results.json": "old", "report/attention.png": "old", "runs/old/weights": "old"}
    for path in old:
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (out / path).write_text("old")
    for _ in range(2):
        save_experiment(embedded.client, run["experiment_id"], [run], out, with_artifacts=True)
    assert files_in(out / "earlier") == {f"files/{path}": "old" for path in old}
    assert ids_in(out) == [run["id"]] and len(list(out.glob("runs/*/weights"))) == 1


@pytest.mark.long
def test_a_stopped_spec_resumes_after_another_has_finished_in_its_folder(tmp_path):
    def run(name):
        environment = os.environ | {"KNOWLAB_HOME": str(tmp_path / "home")}
        command = [KNOWLAB, "run", f"{name}.json", "--out", "out"]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True)

    long = train(training={"steps": 800, "checkpoint_every": 200}, evaluation={"every": 400})
    for name, spec in (("long", long), ("short", train())):
        (tmp_path / f"{name}.json").write_text(json.dumps(experiment(spec)))
    first, out = run("long"), tmp_path / "out"
    until(lambda: list(tmp_path.glob("home/artifacts/runs/*/*/*/checkpoints")))
    os.killpg(first.pid, signal.SIGINT)
    assert first.wait() == 130
    assert [process.wait() for process in (run("short"), run("short"))] == [0, 0]
    (short,) = ids_in(out)

    assert run("long").wait() == 0
    (result,) = json.loads((out / "results.json").read_bytes())["runs"]
    assert (result["state"], result["attempt"]) == ("succeeded", 2)
    (losses,) = (series for series in result["series"] if series["name"] == "loss")
    assert losses["steps"] == list(range(1, 801))
    (folder,) = (out / "runs").iterdir()
    assert (folder / "checkpoints/step-800/config.json").exists()
    (earlier,) = (each for each in (out / "earlier").iterdir() if ids_in(each) == [short])
    assert all((each / "report/curves.png").exists() for each in (out, earlier))
    assert not (out / ".unfinished").exists()
