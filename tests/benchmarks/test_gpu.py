import json
import math
import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import psutil
import pytest

from benchmarks import budget, gpu
from benchmarks.budget import Records, Runner, work_through
from knowlab.core.jobs.folders import LocalReporter, stopping_when
from knowlab.core.jobs.reporter import Stopped, stop_if_asked
from tests.support import ROOT, until


def gives_its_process():
    yield {"process": os.getpid()}


def raises():
    yield from gives_its_process()
    raise RuntimeError("CUDA error")


def crashes():
    os._exit(9)


def hangs():
    yield {"compiler": subprocess.Popen(["sleep", "600"]).pid}
    time.sleep(600)


def saves_when_asked(folder):
    reporter = LocalReporter(folder)
    until(reporter.should_stop)
    yield {"saved": True}
    stop_if_asked(reporter)


def call(parts, *files, runner=None, **options):
    with closing(runner or Runner(math.inf)) as runner:
        work_through(parts, runner, Records(*files), **options)
    return json.loads(files[0].read_bytes())


def states(records):
    return [record["state"] for record in records.values()]


def test_a_failed_part_is_recorded_and_the_others_go_on_in_a_new_process(tmp_path):
    parts = {"a": gives_its_process, "b": raises, "c": gives_its_process, "d": crashes}
    found = call(parts | {"e": gives_its_process}, tmp_path / "out.json")
    assert states(found) == ["done", "failed", "done", "failed", "done"]
    assert "CUDA error" in found["b"]["error"] and "status 9" in found["d"]["error"]
    assert found["a"]["results"] == found["b"]["results"] != found["c"]["results"]


@pytest.mark.parametrize("lost", ["out.json", "work.json"])
def test_a_later_call_goes_on_from_either_file_and_tries_failed_parts_last(lost, tmp_path):
    files = tmp_path / "out.json", tmp_path / "work.json"
    first = call({"a": gives_its_process, "b": raises}, *files)
    (tmp_path / lost).unlink()
    second = call({"a": crashes, "b": gives_its_process, "c": gives_its_process}, *files)
    assert states(second) == ["done"] * 3 and second["a"] == first["a"]
    assert second["c"]["written_at"] < second["b"]["written_at"] and "error" not in second["b"]
    assert states(call({"a": crashes}, *files, again=True)) == ["failed", "done", "done"]


def test_at_the_deadline_a_part_is_killed_with_all_it_started_and_its_results_stay(
    tmp_path, monkeypatch
):
    file = tmp_path / "out.json"

    class Clock:
        """The time is up as soon as the first result has been written."""

        time = time.time

        def monotonic():
            return 1000 * (file.exists() and "compiler" in file.read_text())

    monkeypatch.setattr(budget, "time", Clock)
    found = call({"a": hangs, "b": gives_its_process}, file, runner=Runner(100))
    assert states(found) == ["unfinished"]
    compiler = found["a"]["results"]["compiler"]
    until(
        lambda: (
            compiler
            not in {p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"}
        )
    )


def test_before_the_deadline_a_job_is_asked_to_save(tmp_path):
    runner = Runner(math.inf)
    runner._stop_at = 0
    with closing(runner):
        results = runner.start(partial(saves_when_asked, tmp_path))
        assert next(results) == {"saved": True}
        with pytest.raises(Stopped):
            next(results)


def test_a_stopped_run_gives_its_numbers_so_far_and_then_goes_on(tmp_path, caplog):
    part = partial(gpu.paper, "noise", gpu.paper_runs("smoke"))
    caplog.set_level("INFO", "knowlab")
    with stopping_when(lambda: "step 0:" in caplog.text):  # Once the first evaluation is done.
        stopped = part(tmp_path / "stopped")
        assert next(stopped)["step"] == 1
        with pytest.raises(Stopped):
            next(stopped)
    assert (tmp_path / "stopped/noise/checkpoints/step-1").exists()
    assert list(part(tmp_path / "stopped")) == list(part(tmp_path / "whole"))


@pytest.mark.parametrize(
    "wrong",
    [
        {"metrics": {"loss": 2.2}},
        {"metrics": {"loss": math.nan}},
        {"metrics": {}},
        {"examples": [("Rome",)]},
    ],
)
def test_a_device_that_differs_from_the_cpu_fails_its_part(wrong):
    on_cpu = {"metrics": {"loss": 2.0}, "examples": [("Paris",)]}
    (close,) = gpu.compared(on_cpu | {"metrics": {"loss": 2.01}}, on_cpu, trains=False)
    assert close["same_examples"] == [1, 1]
    with pytest.raises(ValueError, match=r"differ|examples"):
        list(gpu.compared(on_cpu | wrong, on_cpu, trains=False))


@pytest.mark.long
def test_the_gpu_benchmark_needs_none_of_the_services_libraries():
    absent = "alembic boto3 celery fastapi openai pynvml pytest sqlalchemy uvicorn vl_convert"
    code = (
        f"import sys; sys.modules |= dict.fromkeys({absent.split()}); import benchmarks.gpu; "
        "assert 'torch' not in sys.modules; "
        "import benchmarks.training, benchmarks.attribution, knowlab.science"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
