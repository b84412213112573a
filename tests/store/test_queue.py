import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text, update

from knowlab.core.basics.errors import Conflict, KnowlabError
from knowlab.core.basics.version import source_hash
from knowlab.core.jobs.reporter import stage_json
from knowlab.core.store import pool, queue
from knowlab.core.store.objects import objects_of
from knowlab.core.store.queue import LeaseLost
from knowlab.core.store.schema import migrate
from knowlab.core.store.tables import Pulse, Run, Table
from knowlab.servers import running_worker
from knowlab.worker.service import Worker
from tests.support import experiment, train, until
from tests.support.service import CPU, Service
from tests.support.stand_ins import StandIn

BASE = train(name="base")
ANALYSIS = {"name": "analysis", "kind": "checkpoint_eval", "model": {"run": "base"}}


def succeed(service, value=0.5):
    lease = service.claim()
    job = service.reporter(lease)
    job.write(lambda _, run: setattr(run, "environment", {"source_hash": source_hash()}))
    job.metrics(1, {"acc_pku": value})
    job.commit(stage_json(job, "cache/result.json", value))
    job.flush()
    service.finish(lease)


def sweeps_left(service):
    with service.database.reading() as session:
        return session.scalar(text("SELECT count(*) FROM sweeps"))


def test_the_migrations_make_the_tables(service):
    with service.database.reading() as session:
        assert (
            compare_metadata(MigrationContext.configure(session.connection()), Table.metadata) == []
        )


def change_schema(service, worker_ended):
    with service.database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    until(worker_ended.done)


def test_another_schema_version_ends_a_worker_and_is_refused(service):
    with (
        pytest.raises(Conflict, match="has schema 9999"),
        running_worker(Worker(service.settings)) as ended,
    ):
        change_schema(service, ended)
    with pytest.raises(Conflict, match="has schema 9999"):
        Worker(service.settings)
    with pytest.raises(Conflict, match="newer knowlab"):
        migrate(service.database)


def test_a_queued_run_says_its_place_and_why_it_waits(service):
    sweep = service.submit(train(sweep={"seed": [0, 1, 2]}), train(priority=1, seed=9))
    assert service.run(sweep[0])["waiting"]["reason"] == "no_worker"
    service.offer(CPU)
    single, needy = service.submit(
        train(), train(resources={"device": "gpu"}), by=service.member("b")
    )
    assert [service.run(id)["waiting"]["place"] for id in (*sweep, single)] == [3, 4, 5, 1, 2]
    assert service.run(needy)["waiting"]["reason"] == "never_fits"
    assert [service.claim().run_id for _ in range(3)] == [sweep[3], single, sweep[0]]


def test_a_run_waits_for_a_gpu_worker_that_is_restarting(service):
    service.offer(CPU)
    service.offer(replace(CPU, worker="gpu host", is_gpu=True))
    with service.database.writing() as session:
        pool.unregister(session, "gpu host")
    (run_id,) = service.submit({"kind": "train"})
    assert service.claim() is None and "GPU" in service.run(run_id)["waiting"]["message"]


def test_a_lost_lease_fences_its_writes_and_rewinds_the_metrics(service):
    (run_id,) = service.submit()
    stale, refused = service.claim(), threading.Event()
    job = service.reporter(stale, lambda error: isinstance(error, LeaseLost) and refused.set())
    job.metrics(1, {"loss": 3})
    job.commit()
    job.metrics(2, {"loss": 2})
    job.flush()
    with service.database.writing() as session:
        session.execute(update(Run).values(lease_expires_at=0))
    until(lambda: service.run(run_id)["state"] == "queued")

    lease = service.claim()
    assert service.run(run_id)["summary"] == {"loss": 3}
    job.metrics(3, {"loss": 99})
    # In a thread: once a write is refused, a job's process ends, and its commit never returns.
    threading.Thread(
        target=job.commit, args=[stage_json(job, "stale.json", 1)], daemon=True
    ).start()
    until(refused.is_set)
    with pytest.raises(LeaseLost):
        service.finish(stale)
    resumed = service.reporter(lease)
    resumed.metrics(2, {"loss": 1, "undefined": float("nan")})
    resumed.flush()
    service.finish(lease)
    assert service.client.metrics(run_id) == {"loss": {1: 3, 2: 1}}
    assert service.client.get(f"/runs/{run_id}/artifacts")["items"] == []
    assert [kind for kind, _ in service.client.events(run_id, "metrics")] == [
        "metrics",
        "rewind",
        "metrics",
    ]


def test_an_upload_that_lands_after_its_attempt_has_ended_is_swept(service):
    (run_id,) = service.submit()
    service.finish(service.claim(), "lost", "killed", "It was killed")
    until(lambda: sweeps_left(service) == 2)
    objects_of(service.settings).put(
        f"runs/{run_id}/1/1/late", service.settings.home / "admin-token"
    )
    with service.database.writing() as session:
        session.execute(text("UPDATE sweeps SET due_at = due_at - 60"))
    until(lambda: not service.objects())


def test_three_losses_fail_a_run_unless_it_commits_something_new_or_was_told_to_stop(service):
    (run_id,) = service.submit()
    lost = ("lost", "killed", "It was killed")
    for ending, files in [
        (lost, {}),
        (lost, {"a.json": 1}),
        (lost, {}),
        (lost, {"a.json": 2}),
        (("preempted",), {}),
        (("drained",), {"a.json": 2}),
        (lost, {}),
    ]:
        job = service.reporter(lease := service.claim())
        job.commit(*(stage_json(job, path, value) for path, value in files.items()))
        job.flush()
        service.finish(lease, *ending)
        assert service.run(run_id)["state"] == "queued"

    service.claim()  # Its worker is killed while the job saves its work.
    with service.database.writing() as session:
        session.execute(update(Run).values(stop_reason="drained", lease_expires_at=0))
    assert until(lambda: service.run(run_id)["state"] != "running")
    service.finish(service.claim(), *lost)
    assert service.run(run_id)["error"] == {
        "code": "killed",
        "message": "It was killed. It was lost 3 times with no new checkpoint",
    }


def test_leases_get_a_grace_period_after_an_outage(tmp_path):
    with Service.running(home=tmp_path, poll_seconds=3600, lease_seconds=3600) as service:
        (run_id,) = service.submit()
        service.claim(lease_seconds=-1)
        with service.database.writing() as session:
            session.merge(Pulse(id=1, checked_at=0))
        queue.reap(service.database, lease_seconds=60)
        assert service.run(run_id)["state"] == "running"


def test_a_failed_parent_ends_its_dependants_and_a_retry_revives_them(service):
    base, analysis = service.submit(BASE, ANALYSIS)
    lease = service.claim()
    assert service.claim() is None and service.run(analysis)["waiting"]["reason"] == "parent"
    service.finish(lease, "failed", "diverged", "It diverged")
    assert service.run(analysis)["error"]["message"].endswith("which failed: It diverged")
    with pytest.raises(KnowlabError, match="retry that one"):
        service.client.post(f"/runs/{analysis}/retry")
    assert service.client.post(f"/runs/{base}/retry")["id"] == base
    succeed(service)
    assert service.claim().run_id == analysis


def test_an_identical_run_reuses_the_result_which_outlives_the_original(service):
    first = service.submit(BASE, ANALYSIS)
    succeed(service, 0.25), succeed(service, 0.75)
    again = service.submit(BASE | {"priority": 5}, ANALYSIS)
    assert [(service.run(id)["state"], service.run(id)["reused_from"]) for id in again] == [
        ("succeeded", id) for id in first
    ]
    for change in ({"fresh": True}, {"seed": 1}):
        assert [service.run(id)["state"] for id in service.submit(BASE | change, ANALYSIS)] == [
            "queued"
        ] * 2

    with pytest.raises(KnowlabError, match="builds on"):
        service.client.request("DELETE", f"/runs/{first[0]}")
    service.client.request("DELETE", f"/experiments/{service.run(first[0])['experiment_id']}")
    until(lambda: not sweeps_left(service))
    assert service.client.metrics(again[1]) == {"acc_pku": {1: 0.75}}
    assert (
        service.client.request("GET", f"/runs/{again[1]}/artifacts/cache/result.json").json()
        == 0.75
    )
    service.client.request("DELETE", f"/experiments/{service.run(again[0])['experiment_id']}")
    until(lambda: not service.objects())


def test_a_result_of_other_code_or_of_a_moving_revision_is_not_reused(service):
    moving = {"kind": "pythia_eval", "model": {"hub": "a/b"}}
    pinned = moving | {"revisions": ["0" * 40]}
    service.submit(moving, pinned)
    succeed(service), succeed(service)
    assert [service.run(id)["state"] for id in service.submit(moving, pinned)] == [
        "queued",
        "succeeded",
    ]
    with service.database.writing() as session:
        session.execute(update(Run).values(environment={"source_hash": "older"}))
    assert service.run(service.submit(pinned)[0])["state"] == "queued"


def test_a_later_run_adopts_cached_files_and_dropped_ones_are_swept(service):
    service.submit(train(sweep={"seed": [0, 1]}))
    succeed(service, 0.25)
    job = service.reporter(service.claim())
    job.adopt("cache")
    job.commit(stage_json(job, "a/old.json", 1), stage_json(job, "a.json", 2))
    job.commit(drop=["a"])
    assert job.saved.paths("") == ["a.json", "cache/result.json"]
    until(lambda: len(service.objects()) == 2)


def test_one_idempotency_key_makes_one_experiment(service):
    with ThreadPoolExecutor(6) as threads:
        first, *others = threads.map(lambda _: service.client.submit(experiment(), "key"), range(6))
    service.claim()
    assert all(answer == first for answer in [*others, service.client.submit(experiment(), "key")])
    assert service.member("b").submit(experiment(), "key")["id"] != first["id"]
    with pytest.raises(KnowlabError, match="another spec") as refusal:
        service.client.submit(experiment(name="other"), "key")
    assert refusal.value.status == 422


def test_the_webhook_hears_of_each_ended_run(tmp_path):
    with StandIn() as hook, Service.running(home=tmp_path, webhook_url=hook.url) as service:
        ended, _ = service.submit(train(sweep={"seed": [0, 1]}))
        service.client.post(f"/runs/{ended}/cancel")
        until(lambda: hook.requests)
    assert [
        (body["id"], body["state"])
        for body in (json.loads(request.body) for request in hook.requests)
    ] == [(ended, "cancelled")]
