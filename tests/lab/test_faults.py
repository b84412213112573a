"""Faults in the middle of jobs' work, on real servers with two workers.

By default each fault strikes once. KNOWLAB_TEST_FAULTS=200 is the long form, in which each fault
meets each job kind two or three times, but for Redis's long absence, which comes once.
"""

import os
import random
import shutil
import signal
import subprocess
import time
import warnings
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import cycle, islice, product

import psutil
import psycopg
import pytest
from redis import Redis

from knowlab.client import ENDED
from knowlab.core.basics.errors import KnowlabError
from tests.support import LEARNER, experiment, train, until
from tests.support.network import NetworkedLab

FAULT_COUNT = int(os.environ.get("KNOWLAB_TEST_FAULTS", 0))
REDIS_AWAY_SECONDS = 60 if FAULT_COUNT else 3
WORKERS = ("first", "second")
SETTINGS = {"lease_seconds": 5, "poll_seconds": 0.3, "cpu_threads": 1, "requests_per_second": 1e6}
# What a run may fail with here, and be retried from.
TRUE_CAUSES = {"killed", "worker_lost", "disk_full"}


def kill_job(lab, worker, run):
    for job in lab.jobs_of(worker):
        with suppress(psutil.NoSuchProcess):
            job.kill()


def kill_worker(lab, worker, run):
    jobs = lab.jobs_of(worker)
    lab.processes[worker].kill()
    lab.processes[worker].wait()
    until(lambda: not any(map(is_alive, jobs)))
    lab.start(worker, "worker")


def kill_api(lab, worker, run):
    lab.processes["api"].kill()
    lab.processes["api"].wait()
    lab.start_api()


def empty_redis(lab, worker, run):
    lab.redis.stop()
    lab.redis.start()


def keep_redis_away(lab, worker, run):
    """The running job goes on, a submit is accepted, and the new run says why it waits."""
    lab.redis.stop()
    back_at = time.monotonic() + REDIS_AWAY_SECONDS
    path = f"/runs/{lab.client.submit(experiment())['runs'][0]['id']}"
    until(lambda: get(lab, path)["waiting"]["reason"] == "unreachable")
    until(lambda: has_moved_on(lab, run) and time.monotonic() > back_at)
    assert get(lab, path)["attempt"] == 0
    lab.client.request("DELETE", path)
    lab.redis.start()


def lose_message(lab, worker, run):
    lab.waylay()


def double_message(lab, worker, run):
    lab.waylay(0, 0, 1)


def delay_message(lab, worker, run):
    lab.waylay(SETTINGS["lease_seconds"])  # Twice as long as an assignment stands.


def cut_link(lab, worker, run):
    for relay in lab.links[worker]:
        relay.cut()
    until(lambda: has_moved_on(lab, run))
    for relay in lab.links[worker]:
        relay.mend()


def restart_postgres(lab, worker, run):
    lab.postgres.stop()
    time.sleep(1)
    lab.postgres.start()


def stop_s3(lab, worker, run):
    lab.s3.stop()
    time.sleep(2)
    lab.s3.start()


def freeze_worker(lab, worker, run):
    frozen = [psutil.Process(lab.processes[worker].pid), *lab.jobs_of(worker)]
    signal_all(frozen, signal.SIGSTOP)
    until(lambda: has_moved_on(lab, run))
    signal_all(frozen, signal.SIGCONT)


def fill_disk(lab, worker, run):
    filler = lab.folder / worker / "filler"
    with filler.open("wb", buffering=0) as file:

        def fill():
            with suppress(OSError):
                while file.write(bytes(2**16)):
                    pass
            return has_moved_on(lab, run)

        until(fill)  # Again and again, because the job frees what it has uploaded.
    filler.unlink()


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def get(lab, path):
    """Through the moment in which the API finds its connections gone."""

    def answer():
        with suppress(KnowlabError):
            return lab.client.get(path)

    return until(answer)


def has_moved_on(lab, run):
    now = get(lab, f"/runs/{run['id']}")
    return (now["state"], now["attempt"]) != ("running", run["attempt"])


def mount_small_disks(lab, stack):
    """False where this user may not mount."""
    for worker in WORKERS:
        (lab.folder / worker).mkdir()
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", lab.folder / worker],
            capture_output=True,
        ).returncode:
            return False
        stack.callback(subprocess.run, ["umount", "--lazy", lab.folder / worker], check=True)
    return True


def specs_of(lab, byte_level):
    """A spec of each kind that works for some seconds, with the runs that they build on."""
    one_core = {"resources": {"device": "cpu", "cpu_threads": 1}}
    specs = {
        "train": train(
            architecture={"dropout": 0.1},
            training={"steps": 600, "checkpoint_every": 40},
            evaluation={"every": 200},
        )
    }
    base = lab.client.wait(
        lab.client.submit(experiment(LEARNER if FAULT_COUNT else specs["train"]))["id"]
    )["runs"][0]["id"]
    specs["checkpoint_eval"] = {
        "kind": "checkpoint_eval",
        "model": {"run": base},
        "evaluation": {"k": "all"},
    }
    if FAULT_COUNT:
        for step in range(12):
            shutil.copytree(
                byte_level.folder / f"checkpoints/step-{2 + step % 3 * 2}",
                lab.folder / "models" / "tiny" / f"step{step}",
            )
        probe = {
            "kind": "probe",
            "preset": "smoke",
            "model": {"run": base},
            "checkpoints": [240, 360],
            "biographies": {"entities": 300},
        }
        probe_id = lab.client.wait(lab.client.submit(experiment(probe))["id"])["runs"][0]["id"]
        specs |= {
            "post_train": {
                "kind": "post_train",
                "model": {"run": base},
                "corpus": {"entities": 100},
                "training": {"steps": 200, "checkpoint_every": 20},
            },
            "pythia_eval": {
                "kind": "pythia_eval",
                "model": {"folder": "tiny"},
                "revisions": [f"step{step}" for step in range(12)],
                "preset": "smoke",
                "facts": {"limit": 100},
                **one_core,
            },
            "probe": probe,
            "attribute": {
                "kind": "attribute",
                "probe": {"run": probe_id},
                "prompts": [" hails from" * (1 + n % 20) for n in range(3000)],
            },
        }
    return {kind: spec | {"name": kind, "fresh": True} for kind, spec in specs.items()}


def result_of(lab, run_id):
    """The trainer's own state files hold times and paths, which differ."""
    files = get(lab, f"/runs/{run_id}/artifacts")["items"]
    hashes = {
        file["path"]: None
        if file["path"].endswith((".pt", ".pth", "_state.json"))
        else file["sha256"]
        for file in files
    }
    series = {each["name"]: each for each in get(lab, f"/runs/{run_id}/metrics")["series"]}
    return series | hashes | {"summary": get(lab, f"/runs/{run_id}")["summary"]}


class Storm:
    def __init__(self, lab, specs):
        self.lab, self.specs, self.run_ids, self._active = lab, specs, [], []

    def targets(self, wanted_kinds):
        """Runs whose jobs are at work, with their workers. Both workers are kept busy."""
        self._active = [
            run
            for run in (get(self.lab, f"/runs/{run['id']}") for run in self._active)
            if run["state"] != "succeeded"
        ]
        for run in self._active:
            if run["state"] in ENDED:
                assert run["error"]["code"] in TRUE_CAUSES, run["error"]
                self.lab.client.post(f"/runs/{run['id']}/retry")
        if wanted_kinds and len(self._active) < len(WORKERS):
            busy = {run["kind"] for run in self._active}
            kind = next((kind for kind in wanted_kinds if kind not in busy), wanted_kinds[0])
            self._active += self.lab.client.submit(experiment(self.specs[kind]))["runs"]
            self.run_ids.append(self._active[-1]["id"])
        at_work = (
            run
            for run in self._active
            if run["state"] == "running"
            and run["progress"]
            and run["progress"]["stage"] != "starting"
        )
        return [(run, worker) for run in at_work if (worker := self._worker_of(run))]

    def settle(self):
        until(lambda: self.targets([]) is None or not self._active, seconds=600)

    def _worker_of(self, run):
        return next(
            (
                worker
                for worker in WORKERS
                if list(self.lab.folder.glob(f"{worker}/scratch/*/{run['id']}-{run['attempt']}"))
            ),
            None,
        )


@pytest.mark.long
def test_every_run_ends_once_and_as_an_undisturbed_one_does(postgres, redis, s3, tmp_path, request):
    with ExitStack() as stack:
        settings = SETTINGS | {"model_folder": tmp_path / "models"}
        lab = NetworkedLab(tmp_path, postgres, redis, s3, workers=WORKERS, **settings)
        faults = [
            kill_job,
            kill_worker,
            kill_api,
            empty_redis,
            restart_postgres,
            stop_s3,
            freeze_worker,
            cut_link,
            lose_message,
            double_message,
            delay_message,
        ]
        if mount_small_disks(lab, stack):
            faults.append(fill_disk)
        else:
            warnings.warn("The full disk is left out, as this user may not mount one", stacklevel=1)
        stack.enter_context(lab)
        for worker in WORKERS:
            lab.start(worker, "worker")
        specs = specs_of(lab, FAULT_COUNT and request.getfixturevalue("byte_level"))
        undisturbed = lab.client.wait(lab.client.submit(experiment(*specs.values()))["id"])["runs"]
        expected = {run["kind"]: result_of(lab, run["id"]) for run in undisturbed}
        assert [run["error"] for run in undisturbed] == [None] * len(specs)

        pairs = cycle(product(faults, specs)) if FAULT_COUNT else zip(faults, cycle(specs))
        plan = [(keep_redis_away, "train"), *islice(pairs, (FAULT_COUNT or 1000) - 1)]
        random.Random(0).shuffle(plan)
        storm = Storm(lab, specs)

        def next_strike():
            targets = storm.targets([kind for _, kind in plan])
            return next(
                (
                    (fault, run, worker)
                    for fault, kind in plan
                    for run, worker in targets
                    if run["kind"] == kind
                ),
                None,
            )

        while plan:
            fault, run, worker = until(next_strike)
            plan.remove((fault, run["kind"]))
            print(
                f"{len(plan)} left: {fault.__name__} in {run['kind']}, "
                f"at {run['progress']['stage']} {run['progress']['done']}",
                flush=True,
            )
            fault(lab, worker, run)
        until(lambda: not lab.has_traps or storm.targets(["checkpoint_eval"]) is None)
        storm.settle()
        lab.wait_for_deliveries()

        outcomes = Counter()
        for run_id in storm.run_ids:
            assert result_of(lab, run_id) == expected[get(lab, f"/runs/{run_id}")["kind"]]
            attempts = [
                attempt["outcome"] for attempt in get(lab, f"/runs/{run_id}/attempts")["items"]
            ]
            assert attempts.index("succeeded") == len(attempts) - 1 and None not in attempts
            outcomes.update(attempts)
        print(f"{len(storm.run_ids)} runs; attempts: {dict(outcomes)}")
        assert outcomes["lost"]
        until(
            lambda: (
                not any(lab.jobs_of(worker) for worker in WORKERS)
                and not list(tmp_path.glob("*/scratch/*/*"))
            )
        )
        with psycopg.connect(lab.settings["database_url"], autocommit=True) as database:
            named = {key for (key,) in database.execute("SELECT key FROM artifacts")}
            assert not database.execute("SELECT 1 FROM runs WHERE assigned_until > 0").fetchall()
        with Redis.from_url(redis.url) as broker:
            assert -1 not in map(broker.ttl, broker.keys("knowlab.worker.*")), "It never expires"
        until(lambda: s3.keys(lab.bucket) == named)
