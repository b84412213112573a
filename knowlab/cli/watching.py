"""Progress bars for runs."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from knowlab.cli.output import Json, plain, say, status
from knowlab.client import ENDED, RECONNECT_SECONDS, Client
from knowlab.core.basics.errors import KnowlabError

MOST_BARS = 20
LINE_SECONDS = 15


def watch(client: Client, path: str) -> list[Json]:
    """The runs at a run's or an experiment's path, once all have ended."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TextColumn("{task.fields[status]}", markup=False),
    )
    bars: dict[str, TaskID] = {}
    said: dict[str, tuple[str, float]] = {}
    with Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    ) as progress:
        while True:
            runs = _read(client, path)
            is_many = len(runs) > MOST_BARS
            for run in runs:
                step = run["progress"] or {"done": 0, "total": 1}
                if run["id"] not in bars:
                    bars[run["id"]] = progress.add_task(plain(run["label"]), status="")
                done = step["total"] if run["state"] == "succeeded" else step["done"]
                is_shown = not is_many or run["state"] == "running"
                progress.update(
                    bars[run["id"]],
                    completed=done,
                    total=step["total"],
                    status=plain(status(run)),
                    visible=is_shown,
                )
                # A log file gets a line for each change of state, and now and then one of progress.
                state, at = said.get(run["id"], ("queued", 0))
                is_due = run["state"] == "running" and time.monotonic() - at > LINE_SECONDS
                if not console.is_terminal and (is_due or state != run["state"]):
                    say(f"{run['label']}: {status(run)}")
                    said[run["id"]] = (run["state"], time.monotonic())
            progress.refresh()
            if all(run["state"] in ENDED for run in runs):
                return runs
            time.sleep(0.5 + len(runs) / 200)


def _read(client: Client, path: str) -> list[Json]:
    """Through a restart of the service."""
    deadline = time.monotonic() + RECONNECT_SECONDS
    while True:
        try:
            found = client.get(path)
            runs: list[Json] = found.get("runs", [found])
            return runs
        except KnowlabError as error:
            if error.status < 502 or time.monotonic() > deadline:
                raise
            time.sleep(1)
