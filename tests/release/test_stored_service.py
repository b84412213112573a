"""A home folder and a lab of the first release open whole, and work goes on from them."""

import hashlib
import json
import os
import subprocess
from contextlib import contextmanager, suppress

import boto3
import httpx
import pytest

from knowlab import Client
from tests.release.comparing import (
    ROUNDING,
    attributed,
    differences,
    losses,
    lost_rows,
    rows_by_name,
)
from tests.support import experiment, free_port, until
from tests.support.servers import program
from tests.support.service import KNOWLAB, Lab

WEIGHTS = "checkpoints/step-240/model.safetensors"
SCENARIOS = ("acc_pku", "acc_icku", "pref_pk", "pref_ick")


@contextmanager
def served_home(folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {"KNOWLAB_HOME": str(folder / "home")}

    def is_up():
        assert service.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    with subprocess.Popen([KNOWLAB, "serve", "--port", str(port)], env=environment) as service:
        try:
            until(is_up)
            yield url
        finally:
            service.terminate()


@contextmanager
def restored_lab(folder, postgres, redis, s3):
    # The killed worker's run may get one more lease, as after any outage.
    lab = Lab(folder, postgres, redis, s3, lease_seconds=15)
    restore = [program("psql"), "--set=ON_ERROR_STOP=1", f"--file={folder}/database.sql"]
    subprocess.run([*restore, lab.settings["database_url"]], check=True, stdout=subprocess.DEVNULL)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3.environment.items():
            patch.setenv(name, value)
        bucket = boto3.Session().resource("s3").create_bucket(Bucket=lab.bucket)
    for file in (folder / "objects").rglob("*"):
        if file.is_file():
            key = file.relative_to(folder / "objects").as_posix()
            bucket.put_object(Key=key, Body=file.read_bytes())
    with lab:
        lab.start("worker", "worker")
        yield lab.client.url


class Upgraded:
    """Today's service on the old data, as the member who made the runs sees it."""

    def __init__(self, url, then):
        self.client, self.then = Client(url, then["token"]), then
        self.ids = {run["name"]: run["id"] for run in then["submit"]["answer"]["runs"]}
        self.specs = {run["name"]: run for run in then["submit"]["spec"]["runs"]}

    def artifact(self, run_id, path):
        return self.client.request("GET", f"/runs/{run_id}/artifacts/{path}").content


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def upgraded(request, stored):
    folder = stored / request.param
    if request.param == "sqlite":
        service = served_home(folder)
    else:
        service = restored_lab(folder, *map(request.getfixturevalue, ("postgres", "redis", "s3")))
    with service as url:
        yield Upgraded(url, json.loads((folder / "answers.json").read_bytes()))


@pytest.fixture(scope="module")
def new_runs(upgraded):
    """The interrupted run, and runs on the old ones, all ended, by name."""
    ids, interrupted = upgraded.ids, upgraded.then["interrupted"]
    spec = experiment(
        {
            "name": "fork",
            "kind": "train",
            "fork": {"run": ids["base"], "step": interrupted["step"]},
        },
        {"name": "analysis", "kind": "checkpoint_eval", "model": {"run": ids["tuned"]}},
        upgraded.specs["verdicts"] | {"probe": {"run": ids["probe"]}},
    )
    new = {run["name"]: run["id"] for run in upgraded.client.submit(spec)["runs"]}
    runs = {
        name: upgraded.client.get(f"/runs/{run_id}/wait", seconds=110)
        for name, run_id in ({"resumed": interrupted["id"]} | new).items()
    }
    assert [(run["state"], run["error"]) for run in runs.values()] == [("succeeded", None)] * 4
    return runs


def test_every_answer_is_as_it_was(upgraded):
    found = []
    for path, then in upgraded.then["got"].items():
        now = upgraded.client.get(path)
        if path.endswith("/report"):
            found += lost_rows(rows_by_name(now["items"]), rows_by_name(then["items"]))
        else:
            found += differences(now, then, place=path)
    assert not found, "\n".join(found)


def test_lists_have_the_old_entries_in_order(upgraded):
    for path, ids in upgraded.then["lists"].items():
        assert [each["id"] for each in upgraded.client.each(path)][-len(ids) :] == ids
    (found,) = upgraded.client.each("/runs", where="corpus.noise>0.4")
    assert found["id"] == upgraded.ids["tuned"]


def test_every_artifact_has_its_bytes(upgraded):
    for run_id in set(upgraded.then["lists"]["/runs"]) - {upgraded.then["interrupted"]["id"]}:
        items = upgraded.client.get(f"/runs/{run_id}/artifacts")["items"]
        assert items
        for item in items:
            content = upgraded.artifact(run_id, item["path"])
            assert hashlib.sha256(content).hexdigest() == item["sha256"]


@pytest.mark.parametrize("upgraded", ["sqlite"], indirect=True)
@pytest.mark.long
def test_every_figure_is_drawn(upgraded):
    figures = {
        item["name"]: path
        for path in (f"/runs/{run_id}/report" for run_id in upgraded.ids.values())
        for item in upgraded.then["got"][path]["items"]
        if item["chart"]
    }
    assert "curves" in figures
    for name, path in figures.items():
        assert "<svg" in upgraded.client.request("GET", f"{path}/{name}.svg").text


def test_a_submit_with_an_old_key_gets_its_first_answer(upgraded):
    first = upgraded.then["submit"]
    assert differences(upgraded.client.submit(first["spec"], first["key"]), first["answer"]) == []


def test_an_old_result_is_not_reused(upgraded):
    (planned,) = upgraded.client.post("/plans", experiment(upgraded.specs["base"]))["runs"]
    assert planned["reused_from"] is None


def test_an_old_checkpoint_is_evaluated_to_its_runs_numbers(upgraded, new_runs):
    then, now = upgraded.then["got"][f"/runs/{upgraded.ids['tuned']}"], new_runs["analysis"]
    assert [now["summary"][name] for name in SCENARIOS] == [
        then["summary"][name] for name in SCENARIOS
    ]


def test_an_old_probe_is_applied(upgraded, new_runs):
    then = upgraded.then["got"][f"/runs/{upgraded.ids['verdicts']}/examples"]["items"]
    now = upgraded.client.get(f"/runs/{new_runs['verdicts']['id']}/examples")["items"]
    summary = upgraded.then["got"][f"/runs/{upgraded.ids['probe']}"]["summary"]
    assert then and differences(now, attributed(then, summary)) == []


def test_the_interrupted_run_and_a_fork_go_on_as_the_undisturbed_run_did(upgraded, new_runs):
    """The fork starts from the undisturbed run's state at the step of the interruption."""
    step, resumed, fork = (
        upgraded.then["interrupted"]["step"],
        *(new_runs[name]["id"] for name in ("resumed", "fork")),
    )
    assert upgraded.artifact(resumed, WEIGHTS) == upgraded.artifact(fork, WEIGHTS)
    now, then = map(upgraded.client.metrics, (resumed, upgraded.ids["base"]))
    assert losses(now, step) == losses(upgraded.client.metrics(fork), step)
    assert losses(now, 0, step) == losses(then, 0, step)
    assert losses(now, step, 10) == pytest.approx(losses(then, step, 10), rel=ROUNDING)
    (points,) = upgraded.client.get(f"/runs/{resumed}/metrics", name="loss")["series"]
    assert points["steps"] == list(range(1, 241)) and new_runs["resumed"]["attempt"] == 2
