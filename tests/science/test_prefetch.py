import os
import subprocess

import huggingface_hub
import pytest

from knowlab import science
from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.folders import LocalReporter
from knowlab.core.jobs.resolving import resolve
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.prefetch import prefetch
from tests.support import experiment
from tests.support.service import KNOWLAB
from tests.support.stand_ins import Hub

SWEEP = {
    "kind": "pythia_eval",
    "preset": "smoke",
    "model": {"hub": Hub.REPOSITORY},
    "revisions": "all",
}


@pytest.fixture
def hub(byte_level, tmp_path):
    saved = {"main": 6, "step2": 2, "step4": 4}
    folders = {name: byte_level.folder / f"checkpoints/step-{step}" for name, step in saved.items()}
    with Hub(folders) as hub, hub.as_the_hub(tmp_path / "cache"):
        yield hub


def fetched(tmp_path, *runs, **settings):
    settings = Settings(**settings)
    models = Models(settings, LocalReporter(tmp_path / "pins"))
    found = prefetch(map(resolve, runs), models, settings)
    return {(source.hub, source.revision): folder for source, folder in found}


def test_a_sweep_runs_from_the_filled_cache_as_it_does_from_the_hub(hub, tmp_path, monkeypatch):
    online = science.run(SWEEP, tmp_path / "online" / "run")
    command = subprocess.run(
        [KNOWLAB, "fetch", "-"],
        input=str(experiment(SWEEP | {"sweep": {"seed": [0, 1]}})),
        env=os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert command.returncode == 0, command.stderr
    assert [line.split()[0] for line in command.stdout.splitlines()] == [
        "lab/tiny@step2",
        "lab/tiny@step4",
    ]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    offline = science.run(SWEEP, tmp_path / "offline" / "run")
    assert offline.series == online.series and list(offline.series["acc_pku"]) == [2, 4]
    assert offline.report()["revisions"].rows == online.report()["revisions"].rows
    assert not hub.requests and len(list(tmp_path.glob("cache/*/snapshots/*/*.safetensors"))) == 2


def test_a_sweep_of_a_half_filled_cache_names_what_it_lacks(hub, tmp_path, monkeypatch):
    hub.revisions["step4"] = tmp_path / "empty"
    hub.revisions["step4"].mkdir()
    found = fetched(tmp_path, SWEEP)
    assert [isinstance(each, JobFailed) for each in found.values()] == [False, True]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(JobFailed, match=r"Missing: step4.*knowlab fetch"):
        science.run(SWEEP, tmp_path / "offline")


def test_helper_models_tokenizers_and_local_writers_are_fetched_too(hub, tmp_path):
    probe = {
        "kind": "probe",
        "model": {"folder": "mine", "tokenizer": {"hub": Hub.REPOSITORY, "revision": "step2"}},
        "revisions": "all",
        "encoder": {"hub": Hub.REPOSITORY, "revision": "step4"},
        "passages": {"wiki": "wikipedia", "writer": "own", "entity_model": {"hub": "lab/names"}},
    }
    found = fetched(tmp_path, probe, writers={"own": {"model": Hub.REPOSITORY}})
    assert {repository for repository, _ in found} == {
        Hub.REPOSITORY,
        "lab/names",
        "cross-encoder/stsb-roberta-base",
    }
    assert sorted(hub.downloads()) == ["main", "step4"]
    assert (found[Hub.REPOSITORY, "step2"] / "tokenizer.json").exists()


def test_a_spec_may_build_on_a_run_of_the_lab(embedded):
    (probe,) = embedded.submit(
        {"kind": "probe", "model": {"hub": "lab/absent"}, "encoder": None},
    )
    embedded.environment["HF_HUB_OFFLINE"] = "1"
    spec = experiment({"kind": "attribute", "probe": {"run": probe}, "prompts": ["Paris is in"]})
    command = embedded.command("fetch", "-", input=str(spec))
    assert command.returncode == 1 and "lab/absent@main is not in the cache" in command.stderr
