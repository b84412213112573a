"""`knowlab run` ends with an error when nothing will ever take its run."""

import json
import os
import signal
import subprocess

import pytest

from knowlab.cli.local import run_here
from knowlab.core.basics.settings import Settings
from knowlab.worker.devices import Devices
from tests.support import experiment, train
from tests.support.service import KNOWLAB


def test_a_run_that_needs_a_gpu_is_an_error_on_a_host_with_none(tmp_path):
    (spec := tmp_path / "spec.json").write_text(
        json.dumps(experiment(train(resources={"device": "gpu"})))
    )
    done = subprocess.run(
        [KNOWLAB, "run", spec, "--out", tmp_path / "out"],
        env=os.environ | {"KNOWLAB_HOME": str(tmp_path / "home"), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode and "No worker has a GPU" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("good_reports", [0, 1])
def test_the_death_of_the_workers_thread_is_an_error(good_reports, tmp_path, monkeypatch):
    on_offer, left = Devices.on_offer, [None] * good_reports
    monkeypatch.setattr(Devices, "on_offer", lambda self: left.pop() or on_offer(self))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(IndexError, match="pop from empty"):
        run_here(Settings(home=tmp_path), experiment(), tmp_path, tmp_path / "out", False)
