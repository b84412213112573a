"""Storage quotas, dropped checkpoints, members who leave, and what may be built on."""

import json

import pytest

from knowlab.core.basics.errors import KnowlabError
from knowlab.core.jobs.reporter import stage_json
from knowlab.core.science.training.settings import Schedule
from tests.support import experiment, train, until

BASE = train(name="base")


def analysis_of(run, kind="checkpoint_eval", **fields):
    return {"kind": kind, "model": {"run": run}, **fields}


def refusal(call, *arguments, **options):
    with pytest.raises(KnowlabError) as refused:
        call(*arguments, **options)
    return str(refused.value)


def delete(client, path):
    client.request("DELETE", path)


def end(service, *ending, paths=("checkpoints/step-40/weights", "figures/a.json")):
    """Plays the next run's job, which saves 1,000 bytes in each file."""
    job = service.reporter(lease := service.claim())
    source_hash = service.client.get(f"/runs/{lease.run_id}/attempts")["items"][-1]["source_hash"]
    job.write(lambda _, run: setattr(run, "environment", {"source_hash": source_hash}))
    job.metrics(40, {"acc_pku": 0.5})
    job.commit(*(stage_json(job, path, "x" * 998) for path in paths))
    job.flush()
    service.finish(lease, *ending)


def set_quota(service, name, gigabytes):
    service.client.request("PATCH", f"/users/{name}", json={"storage_gb": gigabytes})


@pytest.mark.parametrize(
    ("every", "listed", "evaluate_every", "fault"),
    [
        (100, [100, 200], 1000, None),
        (100, [0], 1000, "1001 checkpoints"),
        (100, list(range(1, 100_000, 100)), 1000, "2000 checkpoints"),
        (None, [0, 10], 10, None),
        (None, [5], 10, "10001 evaluations"),
        (50_001, [], 10, "10001 evaluations"),
        (99, [], 1000, "use 100 or more"),
    ],
)
def test_the_limits_count_steps_from_every_source(every, listed, evaluate_every, fault):
    schedule = Schedule(steps=100_000, checkpoint_every=every, checkpoint_steps=listed)
    messages = [message for _, message in schedule.faults(evaluate_every)]
    assert [fault in message for message in messages] == ([True] if fault else [])


def test_the_default_quota_refuses_terabytes_at_submit(embedded):
    huge = {
        "kind": "train",
        "architecture": {"layers": 8, "width": 4096},
        "training": {"checkpoint_every": 16},
    }
    assert "may store 1000 GB" in refusal(embedded.submit, huge, by=embedded.member("member"))
    assert not embedded.client.get("/experiments")["items"]
    assert embedded.submit(huge, by=embedded.member("trusted", storage_gb=None))


def test_runs_that_wait_count_against_the_quota_at_submit(service):
    size = service.client.post("/plans", experiment())["runs"][0]["storage_bytes"]
    member = service.member("member", storage_gb=2.5 * size / 1e9)
    first, _ = service.submit(train(sweep={"seed": [0, 1]}), by=member)
    assert member.get("/users/member/storage")["expected_gb"] == 2 * size / 1e9
    assert "would add about" in refusal(service.submit, train(seed=2), by=member)
    member.post(f"/runs/{first}/cancel")
    assert service.submit(train(seed=2), by=member)


def test_a_run_past_the_quota_stops_at_a_checkpoint_and_goes_on_from_it(embedded):
    spec = train(training={"steps": 300, "checkpoint_every": 100}, evaluation={"every": 300})
    (run_id,) = embedded.submit(spec)
    set_quota(embedded, "admin", 1e-5)  # Enough for the run's record.
    with embedded.worker():
        assert embedded.wait(run_id)["error"]["code"] == "storage_quota"
        assert embedded.client.get(f"/runs/{run_id}/artifacts", under="checkpoints/step-100")[
            "items"
        ]
        assert "may store" in refusal(embedded.client.post, f"/runs/{run_id}/retry")
        set_quota(embedded, "admin", None)
        embedded.client.post(f"/runs/{run_id}/retry")
        assert embedded.wait(run_id)["state"] == "succeeded"
    assert "from step 100" in "".join(embedded.client.each(f"/runs/{run_id}/logs", "lines"))
    assert list(embedded.client.metrics(run_id)["loss"]) == list(range(1, 301))


def test_shared_files_count_once_for_each_person_who_keeps_them(service):
    member = service.member("member")
    service.submit(BASE)
    end(service)
    service.submit(BASE), service.submit(BASE, by=member)
    assert [user["stored_gb"] for user in service.client.each("/users")] == [2e-6, 2e-6]
    own = service.client.get("/users/admin/storage")
    assert own["stored_gb"] == 2e-6 and [run["stored_gb"] for run in own["runs"]] == [2e-6] * 2


def test_dropped_checkpoints_leave_the_numbers_and_nothing_builds_on_them(service):
    base, cancelled = service.submit(BASE, analysis_of("base"))
    path = f"/runs/{base}/checkpoints"
    assert "needs its checkpoints" in refusal(delete, service.client, path)
    end(service)
    assert f"Run {cancelled}, of admin, is queued" in refusal(delete, service.client, path)
    service.client.post(f"/runs/{cancelled}/cancel")
    delete(service.client, path)

    until(lambda: [file.name for file in service.objects()] == ["a.json"])
    assert service.client.metrics(base) == {"acc_pku": {40: 0.5}}
    assert service.run(base)["state"] == "succeeded" and service.run(base)["checkpoints_dropped_at"]
    cause = f"checkpoints of run {base} were dropped"
    assert cause in refusal(service.submit, analysis_of(base))
    assert cause in refusal(
        service.client.get, f"/runs/{base}/artifacts/checkpoints/step-40/weights"
    )
    assert cause in refusal(service.client.post, f"/runs/{cancelled}/retry")
    assert service.run(service.submit(BASE)[0])["state"] == "queued"


def test_a_run_needs_the_nearest_checkpoints_above_it(embedded):
    base, tuned, probe = embedded.submit(
        BASE, analysis_of("base", "post_train"), analysis_of("base", "probe")
    )
    end(embedded), end(embedded), end(embedded, paths=["probes/step-40/probe.json"])
    attribute = {"kind": "attribute", "probe": {"run": probe}, "prompts": ["A"]}
    reader, _ = embedded.submit(attribute, analysis_of(tuned))
    assert reader in refusal(delete, embedded.client, f"/runs/{base}/checkpoints")
    embedded.client.post(f"/runs/{reader}/cancel")
    delete(embedded.client, f"/runs/{base}/checkpoints")
    assert "were dropped" in refusal(embedded.submit, attribute)
    assert embedded.submit(analysis_of(tuned, seed=1))


def test_a_run_whose_own_checkpoints_were_dropped_is_not_resumed(embedded):
    (run_id,) = embedded.submit()
    end(embedded, "failed", "diverged", "It diverged")
    delete(embedded.client, f"/experiments/{embedded.run(run_id)['experiment_id']}/checkpoints")
    assert "submit it again" in refusal(embedded.client.post, f"/runs/{run_id}/retry")


def test_a_spec_that_builds_on_a_run_with_no_result_is_refused(service):
    failed, stopping, cancelled = service.submit(train(sweep={"seed": [0, 1, 2]}))
    end(service, "failed", "diverged", "It diverged")
    service.claim()
    for run_id in (stopping, cancelled):
        service.client.post(f"/runs/{run_id}/cancel")
    for run_id, cause in ((failed, "failed"), (stopping, "cancelled"), (cancelled, "cancelled")):
        for path in ("/plans", "/experiments"):
            message = refusal(service.client.post, path, experiment(analysis_of(run_id)))
            assert message.startswith("/runs/0/model/run: ") and cause in message


def test_one_call_disables_a_member_and_cancels_their_runs(service):
    leaver = service.member("leaver")
    running, queued = service.submit(BASE, analysis_of("base"), by=leaver)
    lease = service.claim()
    (others,) = service.submit(train(seed=1))
    assert set(service.client.post("/users/leaver/disable")["cancelled"]) == {running, queued}
    assert service.run(running)["stop_reason"] == "cancelled"
    service.finish(lease, "cancelled")
    states = [service.run(run_id)["state"] for run_id in (running, queued, others)]
    assert states == ["cancelled", "cancelled", "queued"]

    assert "revoked" in refusal(leaver.get, "/me")
    assert "disabled" in refusal(service.client.post, "/tokens", {"name": "a", "owner": "leaver"})
    assert "disabled" in refusal(service.client.post, f"/runs/{running}/retry")
    assert "first admin" in refusal(service.client.post, "/users/admin/disable")
    token = service.client.post("/users/leaver/enable")["token"]
    assert service.http_as(token).post(f"/v1/runs/{running}/retry").is_success
    assert "revoked" in refusal(leaver.get, "/me")


def test_an_ended_run_with_no_result_blocks_no_delete_and_keeps_what_it_has(service):
    (base,) = service.submit(BASE)
    end(service)
    (tuned,) = service.submit(analysis_of(base, "post_train"), by=service.member("leaver"))
    assert "builds on" in refusal(delete, service.client, f"/runs/{base}")
    end(service, "failed", "diverged", "It diverged")
    report = service.client.get(f"/runs/{tuned}/report")
    delete(service.client, f"/experiments/{service.run(base)['experiment_id']}")
    assert report["items"] and service.client.get(f"/runs/{tuned}/report") == report
    assert "was deleted" in refusal(service.client.post, f"/runs/{tuned}/retry")


def test_a_cancelled_run_does_not_keep_a_dataset(embedded):
    facts = {"params": {"kind": "facts", "format": "csv"}, "content": b"subject,object\nPeru,Lima"}
    dataset = embedded.client.post("/datasets", **facts)["id"]
    facts = {"dataset": dataset, "question": "{subject}?", "statement": "{subject}: {object}"}
    (run_id,) = embedded.submit({"kind": "pythia_eval", "model": {"hub": "a/b"}, "facts": facts})
    assert "reads this dataset" in refusal(delete, embedded.client, f"/datasets/{dataset}")
    embedded.client.post(f"/runs/{run_id}/cancel")
    delete(embedded.client, f"/datasets/{dataset}")
    assert not embedded.client.get("/datasets")["items"]


def test_the_commands_for_storage_and_for_a_member_who_leaves(embedded):
    def output(*arguments):
        done = embedded.command(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run_id, queued = embedded.submit(train(sweep={"seed": [0, 1]}), by=embedded.member("member"))
    end(embedded)
    output("users", "set", "member", "--storage-gb", 2.5)
    output("drop-checkpoints", run_id, "--yes")
    assert "were dropped" in embedded.command("download", run_id, "checkpoints").stderr
    assert json.loads(output("users", "disable", "member", "--json"))["cancelled"] == [queued]
    assert {"1e-06", "2.500", run_id} <= set(output("usage", "member").split())
