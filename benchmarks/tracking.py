"""Metrics, lists and submitting, beside an MLflow server on the same PostgreSQL.

Each side goes by the path that its jobs and its clients use. MLflow lives in an environment of its
own, which is made on first use.
"""

import json
import os
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.serving import knowlab_on, process
from benchmarks.timing import OUT, interleaved, result
from knowlab.core.jobs.resolving import resolve
from knowlab.core.specs.overlays import flattened
from knowlab.core.store import events
from knowlab.core.store.queue import fenced
from tests.support import experiment, free_port, train
from tests.support.servers import Postgres

POINTS, RUNS = 100_000, 1000
METRICS = ["loss", "acc_pku", "acc_icku", "pref_pk", "pref_ick"]
BIN = OUT / "mlflow" / "bin"


def install_mlflow():
    if not (BIN / "mlflow").exists():
        subprocess.run([sys.executable, "-m", "venv", BIN.parent], check=True)
        subprocess.run(
            [BIN / "pip", "install", "--quiet", "mlflow==3.19.*", "psycopg2-binary"],
            check=True,
            capture_output=True,
        )


def finish_next(service):
    lease = service.claim()
    with service.database.writing() as session:
        events.append_metrics(
            session,
            fenced(session, lease),
            {name: {"steps": [0], "values": [0.5]} for name in METRICS},
        )
    service.finish(lease)


def measure():
    install_mlflow()
    url = f"http://127.0.0.1:{(port := free_port())}"
    with Postgres() as postgres, knowlab_on(postgres, "--no-worker") as service:
        store = postgres.new_database().replace("postgresql:", "postgresql+psycopg2:")
        server = [
            BIN / "mlflow",
            "server",
            "--backend-store-uri",
            store,
            "--port",
            str(port),
            "--workers",
            "1",
            "--no-serve-artifacts",
        ]
        environment = os.environ | {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            process(server, f"{url}/health", cwd=service.settings.home, env=environment),
            subprocess.Popen(
                [BIN / "python", "-P", Path(__file__).with_name("mlflow_client.py"), url], **pipes
            ) as client,
        ):

            def theirs(line):
                print(line, file=client.stdin, flush=True)
                assert client.stdout.readline()

            # Their runs get the same settings as parameters, and the same last metrics.
            theirs(
                json.dumps(
                    {
                        "runs": RUNS,
                        "points": POINTS,
                        "metrics": METRICS,
                        "settings": dict(flattened(resolve(train()).model_dump())),
                    }
                )
            )
            service.submit(train(sweep={"seed": list(range(RUNS))}))
            for _ in range(RUNS):
                finish_next(service)
            yield from race(service, theirs)


def race(service, theirs):
    seeds, written = count(RUNS), []

    def submit():
        return service.client.submit(experiment(train(seed=next(seeds))))

    def write():
        submit()
        job = service.reporter(lease := service.claim())
        for step in range(POINTS):
            job.metrics(step, {"loss": 1 / (step + 3)})
        job.flush()
        written.append(lease.run_id)

    def read():
        assert len(service.client.metrics(written[-1])["loss"]) == POINTS

    for name, ours, action, work, unit, rounds in (
        ("list_runs", partial(service.client.get, "/runs", limit=100), "list", 1, "lists/s", 21),
        ("metrics_write", write, "write", POINTS, "points/s", 3),
        ("metrics_read", read, "read", POINTS, "points/s", 3),
        ("submit", submit, "create", 1, "runs/s", 101),
    ):
        seconds = interleaved(ours, partial(theirs, action), rounds=rounds)
        yield result(f"{name}_vs_mlflow", *(work / each for each in seconds), unit)
