"""Saving results to a folder."""

import json
import re
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from knowlab.client import Client, Json


def save_results(client: Client, runs: list[Json], folder: Path) -> None:
    results = [run | client.get(f"/runs/{run['id']}/metrics") for run in runs]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps({"runs": results}), "utf-8")


def save_report(client: Client, path: str, folder: Path, formats: list[str]) -> list[Path]:
    """Each item in each of the formats that it has."""
    files = []
    for item in client.get(f"{path}/report")["items"]:
        for format in formats:
            if item["chart"] or format not in ("png", "svg", "pdf"):
                files.append(folder / f"{_file_name(item['name'])}.{format}")
                folder.mkdir(parents=True, exist_ok=True)
                files[-1].write_bytes(
                    client.request("GET", f"{path}/report/{files[-1].name}").content
                )
    return files


def save_artifacts(
    client: Client, runs: list[Json], folder: Path, under: str = "", *, nested: bool
) -> int:
    """How many there were. Cached hidden states are large, and come only when asked for."""
    wanted = [
        (run, artifact)
        for run in runs
        for artifact in client.get(f"/runs/{run['id']}/artifacts", under=under)["items"]
        if under or not artifact["path"].startswith("cache/")
    ]
    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        DownloadColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        bar = progress.add_task(
            "Downloading", total=sum(artifact["size"] for _, artifact in wanted)
        )
        for run, artifact in wanted:
            target = folder / _file_name(f"{run['label'][:80]}-{run['id']}") if nested else folder
            client.download_artifact(run["id"], artifact, target)
            progress.advance(bar, artifact["size"])
    return len(wanted)


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=.]+", "-", text).strip("-.")
