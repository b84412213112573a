import os
import threading
import time
from email.utils import formatdate

import huggingface_hub
import pytest
from filelock import FileLock

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.folders import LocalReporter
from knowlab.core.jobs.reporter import Stopped, retry_after
from knowlab.core.science.models.hub import MissingModel, Models
from knowlab.core.science.models.hub_cache import CachedRepository
from knowlab.core.specs.base import ModelSource
from tests.support import until
from tests.support.stand_ins import Hub

TINY = ModelSource(hub=Hub.REPOSITORY)
TOKENIZER, MODEL = {"tokenizer.json"}, {"tokenizer.json", "config.json", "model.safetensors"}


def folder_of(folder, names):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_text(f"{folder.name} {name}")
    return folder


def at(revision, source=TINY):
    return source.model_copy(update={"revision": revision})


def names_in(folder):
    return {file.name for file in folder.iterdir()}


class Watched(LocalReporter):
    def __init__(self, folder, stops=lambda reports: False):
        super().__init__(folder)
        self.reports, self.stops = [], stops

    def progress(self, *report):
        self.reports.append(report)

    def should_stop(self):
        return self.stops(self.reports)


@pytest.fixture
def hub(tmp_path):
    revisions = {name: folder_of(tmp_path / name, MODEL) for name in ("main", "step1", "v1")}
    with Hub(revisions) as hub, hub.as_the_hub(tmp_path / "cache"):
        hub.tags = ["v1"]
        yield hub


@pytest.fixture
def attempt(tmp_path):
    """Each call is another attempt of one run."""
    return lambda **settings: Models(Settings(**settings), LocalReporter(tmp_path / "run"))


def test_a_hub_models_revisions_are_its_branches_and_tags_at_first_use(hub, attempt):
    assert attempt().revisions(TINY) == ["main", "step1", "v1"]
    hub.revisions["step2"] = hub.revisions["main"]
    assert attempt().revisions(TINY) == ["main", "step1", "v1"]
    with pytest.raises(MissingModel, match="no lab/other"):
        attempt().revisions(ModelSource(hub="lab/other"))


def test_what_was_downloaded_is_found_by_its_name_offline(hub, attempt, tmp_path, monkeypatch):
    folders = {name: attempt().folder(at(name)) for name in ("main", "v1")}
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    offline = Models(Settings(), LocalReporter(tmp_path / "another run"))
    assert {name: offline.folder(at(name)) for name in offline.revisions(TINY)} == folders
    with pytest.raises(MissingModel, match="switched off"):
        offline.folder(at("step1"))
    assert not hub.requests


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_folders_revisions_are_the_subfolders_that_hold_a_model(attempt, tmp_path, is_absolute):
    root = folder_of(tmp_path / "tuned", MODEL)
    for name in ("checkpoint-500", "checkpoint-90", ".draft"):
        folder_of(root / name, MODEL)
    folder_of(root / "logs", {"log.txt"})
    source = ModelSource.model_construct(folder=str(root) if is_absolute else "tuned")
    settings = {} if is_absolute else {"model_folder": tmp_path}
    assert attempt(**settings).revisions(source) == ["checkpoint-500", "checkpoint-90"]
    folder_of(root / "checkpoint-900", MODEL)
    models = attempt(**settings)
    assert models.revisions(source) == ["checkpoint-500", "checkpoint-90"]
    assert models.folder(source) == root
    assert models.folder(at("checkpoint-90", source)) == root / "checkpoint-90"
    with pytest.raises(MissingModel, match="no model at the revision logs"):
        models.folder(at("logs", source))


def test_a_tokenizer_comes_without_the_weights_and_from_their_commit(hub, attempt):
    folder = attempt(max_model_gb=1e-9).tokenizer_folder(TINY)
    assert names_in(folder) == MODEL - {"model.safetensors"} and not hub.downloads()
    hub.requests.clear()
    assert attempt().folder(TINY) == folder
    assert not [request for request in hub.requests if request.route.startswith("/api")]


def test_a_tokenizer_needs_no_model_but_must_be_there(hub, attempt, tmp_path):
    hub.revisions["alone"] = folder_of(tmp_path / "alone", TOKENIZER)
    hub.revisions["none"] = folder_of(tmp_path / "none", MODEL - TOKENIZER)
    models = attempt(model_folder=tmp_path)
    for source in (at, lambda name: ModelSource(folder=name)):
        assert names_in(models.tokenizer_folder(source("alone"))) == TOKENIZER
        with pytest.raises(MissingModel, match=r"has no (weights|model)"):
            models.folder(source("alone"))
        with pytest.raises(MissingModel, match="has no tokenizer"):
            models.tokenizer_folder(source("none"))


def is_look_up(request):
    return request.route.startswith("/api")


def is_for_weights(method):
    return lambda request: request.command == method and request.route.endswith(".safetensors")


@pytest.mark.parametrize(
    ("is_limited", "headers"),
    [
        (is_look_up, {"RateLimit": '"api";r=0;t=290'}),
        (is_look_up, {"Retry-After": 290}),
        (is_for_weights("HEAD"), {"RateLimit": '"resolvers";r=0;t=290', "Retry-After": 5}),
        (is_for_weights("GET"), {"RateLimit": '"resolvers";r=9;t=5', "Retry-After": 290}),
    ],
)
def test_a_rate_limit_is_waited_out_in_sight_until_a_stop(hub, tmp_path, is_limited, headers):
    def waits(reports):
        return [report[1:] for report in reports if report[0] == "waiting for the hub (s)"]

    hub.refuse = lambda request: headers if is_limited(request) else None
    reporter = Watched(tmp_path / "run", lambda reports: len(waits(reports)) == 2)
    with pytest.raises(Stopped):
        Models(Settings(), reporter).folder(TINY)
    (first, total), (second, _) = waits(reporter.reports)
    assert first < second and 200 < total < 300  # A job whose progress moves has not stalled.
    assert len(list(filter(is_limited, hub.requests))) == 1
    assert not list(tmp_path.rglob("*.incomplete"))


def test_a_download_goes_on_after_the_rate_limit(hub, attempt):
    limited = [is_look_up, is_for_weights("HEAD"), is_for_weights("GET")]

    def refuse(request):
        if limited and limited[0](request):
            del limited[0]
            return {"Retry-After": 0}
        return None

    hub.refuse = refuse
    assert names_in(attempt().folder(TINY)) == MODEL and not limited


def test_a_wait_of_hours_is_refused_at_once(hub, attempt):
    hub.refuse = lambda request: {"Retry-After": 86_400}
    with pytest.raises(JobFailed, match="rate limit holds back lab/tiny at main"):
        attempt().folder(TINY)
    assert len(hub.requests) == 1


def test_retry_after_may_be_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000)
    asked = (formatdate(1120, usegmt=True), formatdate(0, usegmt=True), "7", "soon", "-1")
    assert [retry_after({"Retry-After": each}) for each in asked] == [120, 0, 7, None, None]


def test_a_stop_removes_our_partial_files_and_no_others(hub, tmp_path):
    blobs = folder_of(CachedRepository(Hub.REPOSITORY).blobs, {"theirs.0123abcd.incomplete"})
    is_downloading, is_over = threading.Event(), threading.Event()
    hub.on_weights = lambda: (is_downloading.set(), is_over.wait())
    reporter = Watched(tmp_path / "run", lambda _: is_downloading.is_set())
    models = Models(Settings(), reporter)
    download = models.fetch(TINY)
    try:
        with pytest.raises(Stopped):
            models.wait(download, TINY)
        assert [file.name for file in blobs.glob("*.incomplete")] == ["theirs.0123abcd.incomplete"]
    finally:
        is_over.set()
    until(download.done)
    assert hub.downloads() == ["main"] and not list(blobs.parent.rglob("model.safetensors"))


def test_a_killed_downloads_files_are_removed_but_not_a_live_ones(hub, attempt, tmp_path):
    cached = CachedRepository(Hub.REPOSITORY)
    killed, locked, recent = (f"{blob}.0123abcd.incomplete" for blob in "abc")
    folder_of(cached.blobs, {killed, locked, recent})
    for name in (killed, locked):
        os.utime(cached.blobs / name, (0, 0))
    with FileLock(tmp_path / "cache/.locks" / cached.root.name / "b.lock"):
        attempt().folder(TINY)
    assert {file.name for file in cached.blobs.glob("*.incomplete")} == {locked, recent}
