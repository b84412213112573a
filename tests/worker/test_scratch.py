"""Only what knowlab made is ever removed."""

import subprocess
import sys

import pytest

from knowlab.core.jobs.folders import LocalReporter, stopping_when
from knowlab.core.jobs.reporter import stage_json
from knowlab.worker.scratch import scratch_folder


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def write(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("theirs")
    return file


def leave_behind(root, name):
    code = (
        "import os, pathlib, sys; from knowlab.worker.scratch import scratch_folder\n"
        "with scratch_folder(pathlib.Path(sys.argv[1]), sys.argv[2]) as folder:\n"
        "    (folder / 'run').mkdir(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, root, name], check=True)


def test_a_dead_workers_scratch_is_removed_and_a_living_ones_is_not(tmp_path):
    leave_behind(tmp_path, "node.lab-dead")
    with scratch_folder(tmp_path, "first"), scratch_folder(tmp_path, "second"):
        assert names(tmp_path) == ["first", "first.knowlab", "second", "second.knowlab"]
    assert not names(tmp_path)


def test_other_files_on_a_linked_scratch_disk_stay(tmp_path):
    paths = ("thesis/results.csv", "thesis.knowlab", "host-ab12/run/x", "a.knowlab/b", "notes")
    files = [write(tmp_path / "disk" / path) for path in paths]
    (tmp_path / "disk/broken.knowlab").symlink_to("nowhere")
    (tmp_path / "scratch").symlink_to(tmp_path / "disk")
    before = names(tmp_path / "disk")
    with scratch_folder(tmp_path / "scratch", "worker"):
        pass
    with pytest.raises(FileExistsError), scratch_folder(tmp_path / "scratch", "host-ab12"):
        pass
    assert names(tmp_path / "disk") == before
    assert all(file.read_text() == "theirs" for file in files)


def test_another_hosts_scratch_stays_though_its_lock_does_not_show_here(tmp_path, monkeypatch):
    leave_behind(tmp_path, "far")
    monkeypatch.setattr("socket.gethostname", lambda: "another-host")
    with scratch_folder(tmp_path, "near"):
        assert (tmp_path / "far/run").exists()


def test_a_local_run_removes_only_its_own_files(tmp_path):
    theirs = [write(tmp_path / path) for path in (".staging/draft", "steps/1/notes")]
    first = LocalReporter(tmp_path)
    first.commit(*(stage_json(first, f"steps/{step}/deep/weights", 0) for step in (1, 2, 10)))
    stage_json(first, "uncommitted", 0)

    second = LocalReporter(tmp_path)
    assert not names(second.folder)
    second.commit(drop=["steps/1", "steps/2"])
    assert second.saved.paths("steps") == ["steps/1/notes", "steps/10/deep/weights"]
    assert names(tmp_path / "steps") == ["1", "10"] and all(file.exists() for file in theirs)


def test_a_local_run_is_asked_to_stop_only_inside_the_block(tmp_path):
    reporter = LocalReporter(tmp_path)
    with stopping_when(lambda: True):
        assert reporter.should_stop()
    assert not reporter.should_stop()
