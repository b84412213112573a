"""The service under load: `python -m benchmarks.load`. It writes benchmarks/out/load.json."""

import asyncio
import json
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import numpy as np
from sqlalchemy import func, insert, literal, select, update

from benchmarks.serving import knowlab_on
from benchmarks.timing import save, seconds_of, start_as_a_job
from knowlab.core.store import events
from knowlab.core.store.queue import fenced
from knowlab.core.store.tables import Attempt, Event, Run, User
from tests.support import train, until
from tests.support.servers import Postgres
from tests.support.service import CPU
from tests.support.simulation import simulate

PEOPLE, RUNS_EACH, QUOTA, CLAIMERS, FOLLOWERS = 20, 500, 3, 50, 50
FOUR = ("acc_pku", "acc_icku", "pref_pk", "pref_ick")


def milliseconds(seconds):
    return {f"p{percent}": round(1000 * np.percentile(seconds, percent), 1) for percent in (50, 95)}


def fairness():
    (hours, waits, preemptions), (_, first_in_waits, _) = simulate(48), simulate(48, fair=False)
    return {
        "largest deviation from an equal share": np.abs(np.array(hours) / np.mean(hours) - 1).max(),
        "a newcomer's longest wait, minutes": max(waits) / 60,
        "the median with first in, first out, hours": np.median(first_in_waits) / 3600,
        "preemptions for each GPU and day": preemptions / 16 / 2,
    }


def claims(service):
    """Alone; 50 claimers that each hold a run for a second or two; and 50 with no pause at all."""
    most_held = []

    def claimer(number, pause):
        random, times = np.random.default_rng(number), []
        for _ in range(8):
            time.sleep(pause * random.random())
            start = time.perf_counter()
            lease = service.claim(replace(CPU, worker=str(number)))
            times.append(time.perf_counter() - start)
            with service.database.reading() as session:
                held = (
                    select(Attempt.owner, func.count())
                    .where(Attempt.ended_at.is_(None))
                    .group_by(Attempt.owner)
                )
                most_held.extend(count for _, count in session.execute(held))
            time.sleep(pause * random.random())
            if lease:
                service.finish(lease)
        return times

    found = {"one claimer": milliseconds(claimer(0, 0) + claimer(0, 0))}
    with ThreadPoolExecutor(CLAIMERS) as threads:
        for name, pause in (("50 claimers, a run each 3 s", 3), ("50 claimers, no pause", 0)):
            found[name] = milliseconds(
                list(threads.map(claimer, range(CLAIMERS), [pause] * CLAIMERS))
            )
        assert max(most_held) <= QUOTA
        # With a quota of 1, the claimers want more than twice what the people may hold.
        with service.database.writing() as session:
            session.execute(update(User).values(quota=1))
        most_held.clear()
        list(threads.map(claimer, range(CLAIMERS), [0.2] * CLAIMERS))
        assert max(most_held) == 1
    return found


def add_points(service):
    """A thousand for each run: a loss at each of 900 steps, and four metrics at 25."""
    batch = {
        "loss": {
            "steps": list(range(1, 901)),
            "values": np.random.default_rng(0).random(900).tolist(),
        }
    }
    batch |= {name: {"steps": list(range(0, 900, 36)), "values": [0.5] * 25} for name in FOUR}
    with service.database.writing() as session:
        rows = select(
            Run.id, Run.last_event + 1, literal("metrics"), literal(batch, Event.data.type)
        )
        session.execute(insert(Event).from_select(["run_id", "number", "type", "data"], rows))
        session.execute(
            update(Run).values(last_event=Run.last_event + 1, summary=dict.fromkeys(batch, 0.5))
        )


def follow(url, token, run_ids):
    async def all_of_them():
        async with httpx.AsyncClient(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=None
        ) as client:
            await asyncio.gather(*(client.get(f"/v1/runs/{run_id}/events") for run_id in run_ids))

    asyncio.run(all_of_them())


def pages(service):
    """While 50 clients follow 16 runs, each of which reports twice a second."""
    small = service.run(service.submit(train(priority=1, sweep={"seed": [0, 1, 2, 3]}))[0])[
        "experiment_id"
    ]
    add_points(service)
    leases = [service.claim() for _ in range(16)]
    followed = [leases[number % 16].run_id for number in range(FOLLOWERS)]
    clients = multiprocessing.get_context("spawn").Process(
        target=follow, args=(service.url, service.token, followed)
    )
    clients.start()
    stop = threading.Event()

    def report():
        for step in range(1000, 10_000):
            for lease in leases:
                with service.database.writing() as session:
                    events.append_metrics(
                        session,
                        fenced(session, lease),
                        {"loss": {"steps": [step], "values": [1.0]}},
                    )
            if stop.wait(0.5):
                return

    run, large = leases[-1].run_id, service.run(leases[-1].run_id)["experiment_id"]
    paths = {
        "100 runs": "/runs",
        "runs, filtered by a spec field": "/runs?where=seed=7",
        "experiments": "/experiments",
        "a run": f"/runs/{run}",
        "a run's metrics": f"/runs/{run}/metrics",
        "a run's report": f"/runs/{run}/report",
        "the pool": "/pool",
        "usage": "/users",
        "an experiment of 4 runs": f"/experiments/{small}",
        "its report": f"/experiments/{small}/report",
        "an experiment of 500 runs": f"/experiments/{large}",
        "its report, of 500 runs": f"/experiments/{large}/report",
    }
    with ThreadPoolExecutor(1) as thread:
        thread.submit(report)
        time.sleep(5)
        found = {
            name: milliseconds(
                [
                    seconds_of(lambda path=path: service.http.get(f"/v1{path}").raise_for_status())
                    for _ in range(11)
                ]
            )
            for name, path in paths.items()
        }
        stop.set()
    for lease in leases:
        service.finish(lease)
    clients.join()
    assert clients.exitcode == 0
    return found


def start_of_a_run(postgres):
    with knowlab_on(postgres) as service:
        until(lambda: service.client.get("/pool")["workers"])
        start = time.perf_counter()
        (run_id,) = service.submit(train(preset="laptop"))
        until(lambda: service.run(run_id)["state"] == "running")
        running = time.perf_counter() - start
        until(lambda: service.run(run_id)["summary"])
        return {
            "seconds until it runs": running,
            "seconds until its first metric": time.perf_counter() - start,
        }


def main():
    found = {"fair share": fairness()}
    with Postgres() as postgres:
        found["start"] = start_of_a_run(postgres)
        with knowlab_on(postgres, "--no-worker") as service:
            members = [service.member(f"person {number}", quota=QUOTA) for number in range(PEOPLE)]
            sweep = train(sweep={"seed": list(range(RUNS_EACH))})
            found["submitting 500 runs, ms"] = milliseconds(
                [seconds_of(lambda by=by: service.submit(sweep, by=by)) for by in members]
            )
            found["claims, ms"] = claims(service)
            found["answers, ms"] = pages(service)
    save("load.json", found)
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    start_as_a_job()
    main()
