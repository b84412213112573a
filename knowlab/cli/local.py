"""`knowlab run`: the real service, started for one experiment and driven through its API."""

import secrets
import signal
from pathlib import Path

from knowlab.cli import saving
from knowlab.cli.output import say
from knowlab.cli.spec_files import upload_named_files
from knowlab.cli.watching import watch
from knowlab.client import Client, Json
from knowlab.core.basics.hashing import json_hash
from knowlab.core.basics.settings import Settings
from knowlab.core.store.users import temporary_admin_token
from knowlab.destinations import locked_json
from knowlab.servers import Api, require_job_libraries, running_worker
from knowlab.worker.service import Worker

UNFINISHED_FILE = ".unfinished"


def run_here(
    settings: Settings, spec: Json, spec_folder: Path, out: Path, with_artifacts: bool
) -> tuple[list[Json], list[Path]]:
    """The ended runs, and the report's figures."""
    require_job_libraries()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    settings = settings.without_lab()
    api = Api(settings, is_guest=True)
    with temporary_admin_token(api.database, "knowlab run") as token, api.running():
        client = Client(api.url, token)
        upload_named_files(client, spec, spec_folder)
        experiment_id = _submit_or_resume(client, spec, out)
        path = f"/experiments/{experiment_id}"
        with running_worker(Worker(settings, experiment_id), api) as worker:
            try:
                runs = watch(client, path, worker)
            except KeyboardInterrupt:
                say("Saving checkpoints ...")
                raise
        files = saving.save_experiment(client, experiment_id, runs, out, with_artifacts)
    if all(run["state"] == "succeeded" for run in runs):
        with locked_json(out, UNFINISHED_FILE) as keys:
            keys.pop(json_hash(spec), None)
    return runs, [file for file in files if file.suffix == ".png"]


def _submit_or_resume(client: Client, spec: Json, out: Path) -> str:
    """Each unfinished spec's idempotency key is written first, so no interruption loses a run."""
    client.post("/plans", spec)  # A bad spec leaves nothing behind.
    with locked_json(out, UNFINISHED_FILE) as keys:
        key = keys.setdefault(json_hash(spec), secrets.token_hex(16))
    experiment_id: str = client.submit(spec, key)["id"]
    client.post(f"/experiments/{experiment_id}/retry")
    return experiment_id
