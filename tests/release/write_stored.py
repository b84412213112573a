"""Writes `stored.tar.xz`: what a user of the first release has on disk, and what it told them.

It runs on that release's code, and is not meant to be run again: later code is held to its output.

    git worktree add ../first c27d156 && ln -s "$PWD/.servers" ../first/
    PYTHONPATH=../first OMP_NUM_THREADS=1 .venv/bin/python tests/release/write_stored.py

| In the archive                   | Is                                                       |
|----------------------------------|----------------------------------------------------------|
| `sqlite/home`                    | A home folder. A run was stopped in order, and is queued |
| `postgres/database.sql, objects` | A lab. A worker was killed, and its run is still running |
| `notebook/*`                     | Folders of `science.run`, two of them interrupted        |
| `*/answers.json`                 | What that release answered about them                    |
"""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path
from unittest.mock import patch

import psycopg
from core.local import LocalReporter
from core.settings import Settings

from knowlab import Client, science
from knowlab.servers import Api, running_worker
from tests.support import QUIET, until
from tests.support.servers import S3, Postgres, program
from worker.service import Worker

ARCHIVE = Path(__file__).resolve().with_name("stored.tar.xz")
ADMIN_TOKEN = "the-admin-of-a-test"
FACTS = "subject,object\nPeru,Lima\nChad,N'Djamena\nIceland,Reykjavík\nNorway,Oslo\n"
TRAIN = {
    "kind": "train",
    "preset": "smoke",
    "corpus": {"noise": 0.1, "zipf_alpha": 1},
    "architecture": {"feedforward_ratio": 1, "dropout": 0.02},
    "training": {
        "steps": 240,
        "batch_size": 32,
        "learning_rate": 0.02,
        "checkpoint_every": None,
        "checkpoint_steps": [120],
    },
    "evaluation": {"every": 120},
}
PUBLISHED = {
    "kind": "train",
    "preset": "smoke",
    "corpus": {"vocabulary": "gpt2_used"},
    "architecture": {"family": "gpt2", "width": 8, "context": 512},
    "training": {"steps": 2, "checkpoint_every": 1},
}
HUB_PROBE = {
    "kind": "probe",
    "preset": "smoke",
    "model": {"hub": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "facts": {"limit": 60},
    "probes": {"bottlenecks": [4]},
}
PROMPTS = [" hails from", " was born on"]


def study(facts, interrupted_at):
    """A run of each kind. `base` is the interrupted run undisturbed, and forks where it stopped."""
    kept = {"checkpoint_steps": sorted({120, interrupted_at}), "keep_optimizer": [interrupted_at]}
    on_base = {"model": {"run": "base"}}
    return {
        "base": TRAIN | {"training": TRAIN["training"] | kept},
        "analysis": {"kind": "checkpoint_eval", **on_base, "checkpoints": [120, 240]},
        "tuned": {"kind": "post_train", **on_base, "corpus": {"noise": 0.5}},
        "published": {
            "kind": "pythia_eval",
            "preset": "smoke",
            "model": {"folder": "tiny"},
            "revisions": ["step1", "step2"],
            "facts": {
                "dataset": facts,
                "question": "Which city governs {subject}?",
                "statement": "{subject} is governed from {object}.",
            },
        },
        "probe": {"kind": "probe", **on_base, "probes": {"bottlenecks": [4]}},
        "verdicts": {"kind": "attribute", "probe": {"run": "probe"}, "prompts": PROMPTS},
    }


def interrupt(client, stop_signal):
    """Start a training run, and signal its worker soon after the first checkpoint."""
    run_id = client.submit({"name": "interrupted", "runs": [TRAIN]})["runs"][0]["id"]
    code = "import socket, knowlab.cli as c; socket.gethostname = lambda: 'old-host'; c.main()"
    with subprocess.Popen([sys.executable, "-c", code, "worker"]) as worker:
        until(lambda: max(client.metrics(run_id).get("loss", [0])) > 120, 900)
        worker.send_signal(stop_signal)
    paths = [each["path"] for each in client.get(f"/runs/{run_id}/artifacts")["items"]]
    (state,) = (path for path in paths if path.endswith("training_state.pt"))
    step = int(state.split("/")[1].removeprefix("step-"))
    assert step < 220, "It was stopped too late; try again"
    return {"id": run_id, "step": step}


def finish(settings, client, spec, key=None):
    first_answer = client.submit(spec, key)
    with running_worker(Worker(settings, first_answer["id"])):
        runs = client.wait(first_answer["id"])["runs"]
    assert {run["state"] for run in runs} == {"succeeded"}, [run["error"] for run in runs]
    return first_answer


def use_service(folder, stop_signal):
    settings = Settings()
    api = Api(settings)
    with api.running():
        token = Client(api.url, ADMIN_TOKEN).post("/users", {"name": "ada", "quota": 4})["token"]
        client = Client(api.url, token)
        interrupted = interrupt(client, stop_signal)
        dataset = client.upload("notebook/facts.csv", "facts")["id"]
        named = study(dataset, interrupted["step"])
        spec = {"name": "study", "runs": [run | {"name": name} for name, run in named.items()]}
        first_answer = finish(settings, client, spec, "study-1")
        again = finish(settings, client, {"name": "again", "runs": [named["base"]]})
        assert again["runs"][0]["reused_from"]
        seeds = PUBLISHED | {"corpus": {}, "sweep": {"seed": [0, 1]}}
        swept = finish(settings, client, {"name": "seeds", "runs": [seeds]})

        paths = ["/me", "/tokens", "/datasets", f"/datasets/{dataset}/rows"]
        for experiment in (first_answer, again, swept):
            paths += [f"/experiments/{experiment['id']}{part}" for part in ("", "/report")]
            parts = ("", "/metrics", "/logs", "/artifacts", "/examples", "/attempts", "/report")
            paths += [f"/runs/{run['id']}{part}" for run in experiment["runs"] for part in parts]
        answers = {
            "token": token,
            "interrupted": interrupted,
            "submit": {"spec": spec, "key": "study-1", "answer": first_answer},
            "lists": {
                path: [each["id"] for each in client.each(path)]
                for path in ("/runs", "/experiments")
            },
            "got": {path: client.get(path) for path in paths},
        }
    (folder / "answers.json").write_text(json.dumps(answers))


def write_home():
    home = Path("sqlite/home").absolute()
    home.mkdir(parents=True)
    (home / "admin-token").write_text(ADMIN_TOKEN)
    with patch.dict(os.environ, KNOWLAB_HOME=str(home)):
        use_service(home.parent, signal.SIGTERM)
    with closing(sqlite3.connect(home / "knowlab.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def write_lab():
    folder = Path("postgres")
    folder.mkdir()
    with Postgres() as postgres, S3() as s3:
        url = postgres.new_database()
        lab = {"DATABASE_URL": url, "S3_BUCKET": "knowlab", "ADMIN_TOKEN": ADMIN_TOKEN}
        settings = {f"KNOWLAB_{name}": value for name, value in lab.items()}
        with patch.dict(os.environ, settings | s3.environment):
            use_service(folder, signal.SIGKILL)
        # The killed worker's time has run out, whatever the clock of the reader says.
        with psycopg.connect(url) as database:
            database.execute("UPDATE runs SET lease_expires_at = 0 WHERE state = 'running'")
            database.execute("UPDATE workers SET expires_at = 0")
        dump = [program("pg_dump"), "--no-owner", f"--file={folder}/database.sql", url]
        subprocess.run(dump, check=True)
        for key in s3.keys("knowlab"):
            (file := folder / "objects" / key).parent.mkdir(parents=True, exist_ok=True)
            s3.client.download_file("knowlab", key, str(file))


def write_notebook():
    specs = study("facts.csv", 120) | {"hub-probe": HUB_PROBE}
    answers = {"runs": {}, "interrupted": {}}
    for name, spec in specs.items():
        run = science.run(spec, name)
        report = [{"name": item.name, "rows": item.rows} for item in run.report().values()]
        answers["runs"][name] = {
            "spec": spec,
            "summary": run.summary,
            "series": run.series,
            "report": report,
        }
    shutil.rmtree("hub-probe/cache")  # Tens of megabytes.

    for name, saved_step in (("base", 120), ("tuned", 5)):

        def press_ctrl_c(_reporter, _stage, done, _total, saved_step=saved_step):
            if done == saved_step + 3:
                raise KeyboardInterrupt

        with patch.object(LocalReporter, "progress", press_ctrl_c), suppress(KeyboardInterrupt):
            science.run(specs[name], f"interrupted-{name}")
        answers["interrupted"][name] = saved_step

    own = science.load_probe("probe/probes/step-240", "base/checkpoints/step-240")
    from_hub = science.load_probe("hub-probe/probes/step-0")
    answers["verdicts"] = {
        "probe": own[0].attribute(own[1], PROMPTS),
        "hub-probe": from_hub[0].attribute(from_hub[1], ["The capital of France is the city of"]),
    }
    Path("answers.json").write_text(json.dumps(answers))


def pack():
    """With nothing about the writer's machine. Logs quote the libraries' paths in warnings."""
    prefix = sys.prefix.encode()
    no_owner = {"uid": 0, "gid": 0, "uname": "", "gname": "", "mtime": 0, "deep": False}
    for model_card in Path("notebook").glob("*/.staging/trainer/README.md"):
        model_card.write_text("")
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for folder in ("sqlite", "postgres", "notebook"):
            for file in filter(Path.is_file, Path(folder).rglob("*")):
                # Of the same length, which SQLite's pages need.
                file.write_bytes(file.read_bytes().replace(prefix, b"." * len(prefix)))
            archive.add(folder, filter=lambda member: member.replace(**no_owner))


def main():
    first_release = Path(science.__file__).resolve().parents[1]
    with tempfile.TemporaryDirectory(prefix="knowlab-") as scratch, chdir(scratch):
        os.environ |= QUIET | {
            "PYTHONPATH": str(first_release),
            "KNOWLAB_HOME": f"{scratch}/home",
            "KNOWLAB_MODEL_FOLDER": f"{scratch}/models",
            "KNOWLAB_CPU_THREADS": "1",
            "KNOWLAB_LEASE_SECONDS": "3600",
        }
        science.run(PUBLISHED, "published")
        for step in (1, 2):
            shutil.copytree(f"published/checkpoints/step-{step}", f"models/tiny/step{step}")
        Path("notebook").mkdir()
        Path("notebook/facts.csv").write_text(FACTS, "utf-8")
        with chdir("notebook"):
            write_notebook()
        with patch.object(socket, "gethostname", lambda: "old-host"):
            write_home()
            write_lab()
        pack()


if __name__ == "__main__":
    main()
