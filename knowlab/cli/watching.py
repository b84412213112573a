"""Progress bars for runs."""

import time
from concurrent.futures import Future

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from knowlab.cli.output import Json, plain, say, status
from knowlab.client import ENDED, RECONNECT_SECONDS, Client
from knowlab.core.basics.errors import Conflict, KnowlabError, Unavailable

MOST_BARS = 20
LINE_SECONDS = 15
WAITS_FOR_A_WORKER = ("no_worker", "never_fits", "unreachable")
MOST_HOPELESS_LOOKS = 6
"""After a laptop has slept, its worker is out of the pool for a moment."""


def watch(client: Client, path: str, only_worker: Future[None] | None = None) -> list[Json]:
    """The runs at a run's or an experiment's path, once all have ended.

    `only_worker` is the end of the one worker that will ever take them, if there is such a one.
    """
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TextColumn("{task.fields[status]}", markup=False),
    )
    bars: dict[str, TaskID] = {}
    said: dict[str, tuple[str, float]] = {}
    hopeless_looks = 0
    with Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    ) as progress:
        while True:
            runs = _read(client, path)
            if only_worker:
                hopeless_looks = _require_hope(runs, only_worker, hopeless_looks)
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
                if not console.is_terminal and (is_due or state != _state_of(run)):
                    say(f"{run['label']}: {status(run)}")
                    said[run["id"]] = (_state_of(run), time.monotonic())
            progress.refresh()
            if all(run["state"] in ENDED for run in runs):
                return runs
            time.sleep(0.5 + len(runs) / 200)


def _state_of(run: Json) -> str:
    """A wait that no turn in the line will end is a state of its own."""
    reason = run["waiting"] and run["waiting"]["reason"]
    return str(reason if reason in WAITS_FOR_A_WORKER else run["state"])


def _require_hope(runs: list[Json], only_worker: Future[None], hopeless_looks: int) -> int:
    """Counts the looks in a row that have found a run with no worker for it."""
    if only_worker.done():
        only_worker.result()
        raise Unavailable("The worker has ended before the runs")
    stuck = next((run for run in runs if _state_of(run) in WAITS_FOR_A_WORKER), None)
    if stuck and hopeless_looks >= MOST_HOPELESS_LOOKS:
        raise Conflict(f"{stuck['label']} can't run on this host: {stuck['waiting']['message']}")
    return hopeless_looks + 1 if stuck else 0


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
