"""Finding a model's files: on the hub, pinned to a commit, or in the operator's folder."""

import errno
import logging
import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

import huggingface_hub as hub
from tenacity import (
    Retrying,
    before_sleep_log,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
)

from core.errors import JobFailed, first_line
from core.reporting import Reporter, read_json, stage_json, stop_if_asked
from core.settings import Settings
from core.specs.base import ModelSource

log = logging.getLogger(__name__)
Result = TypeVar("Result")
GIGABYTE = 10**9
PINS = "pins.json"
SMALL_FILE = re.compile(r"[\w.-]+\.(json|txt|model|jinja)")
WEIGHTS = (
    re.compile(r"model[\w.-]*\.safetensors(\.index\.json)?"),
    re.compile(r"pytorch_model[\w.-]*\.bin(\.index\.json)?"),
)


class MissingModel(JobFailed):
    def __init__(self, message: str) -> None:
        super().__init__("missing_model", message)


@dataclass(frozen=True)
class Pin:
    """One revision of a model on the hub, and the files of it that are needed."""

    repository: str
    commit: str
    files: list[str]
    size: int


class Models:
    """A run's models. A name keeps the commit that it had at first use, through any resume."""

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings, self._reporter = settings, reporter
        saved = read_json(reporter.saved, PINS) if reporter.saved.paths(PINS) else {}
        self._pins = {name: Pin(**pin) for name, pin in saved.items()}
        self._downloads = ThreadPoolExecutor(1)

    def folder(self, source: ModelSource) -> Path:
        """A model that is used alone stays in the hub's cache, for the next run."""
        return self.wait(self.fetch(source), source)

    def pin(self, source: ModelSource) -> Pin | None:
        """None for a model in the operator's folder."""
        if not source.hub:
            self._local_folder(source)
            return None
        name = f"{source.hub}@{source.revision}"
        if name not in self._pins:
            self._pins[name] = _look_up(source.hub, source.revision)
            pins = {name: asdict(pin) for name, pin in self._pins.items()}
            self._reporter.commit(stage_json(self._reporter, PINS, pins))
        pin, limit = self._pins[name], self._settings.max_model_gb
        if pin.size > limit * GIGABYTE:
            raise JobFailed(
                "model_too_large",
                f"{name} has {pin.size / GIGABYTE:.1f} GB, and the operator's limit is {limit:g}",
            )
        return pin

    def fetch(self, source: ModelSource, into: Path | None = None) -> Future[Path]:
        """Start a download in the background, to the hub's cache or to a folder."""
        if pin := self.pin(source):
            return self._downloads.submit(_download, pin, into)
        return self._downloads.submit(self._local_folder, source)

    def wait(self, download: Future[Path], source: ModelSource, into: Path | None = None) -> Path:
        while wait([download], timeout=1).not_done:
            stop_if_asked(self._reporter)
            if pin := self.pin(source):
                folder = into or Path(
                    hub.constants.HF_HUB_CACHE,
                    f"models--{pin.repository.replace('/', '--')}",
                    "blobs",
                )
                self._reporter.progress(
                    f"downloading {source.revision} (MB)", _megabytes_in(folder), pin.size // 10**6
                )
        return download.result()

    def _local_folder(self, source: ModelSource) -> Path:
        if not (root := self._settings.model_folder):
            raise MissingModel(
                "This worker has no model folder; the operator sets KNOWLAB_MODEL_FOLDER"
            )
        folder = root / str(source.folder) / source.revision
        if source.revision == "main" and not folder.is_dir():
            folder = folder.parent
        if not (folder / "config.json").is_file():
            raise MissingModel(
                f"The model folder has no {source.folder} at the revision {source.revision}"
            )
        return folder


def download(repository: str, revision: str) -> Path:
    """Into the hub's cache."""
    return _download(_look_up(repository, revision), None)


def _look_up(repository: str, revision: str) -> Pin:
    if hub.constants.HF_HUB_OFFLINE:
        config = hub.try_to_load_from_cache(repository, "config.json", revision=revision)
        if not isinstance(config, str):
            raise MissingModel(
                f"The hub is switched off, and its cache has no {repository} at {revision}"
            )
        commit = Path(config).parent.name
        sizes: dict[str, int | None]
        sizes = {file.name: file.stat().st_size for file in Path(config).parent.iterdir()}
    else:
        info = _patiently(
            lambda: hub.model_info(repository, revision=revision, files_metadata=True, timeout=30),
            f"{repository} at {revision}",
        )
        commit = str(info.sha)
        sizes = {file.rfilename: file.size for file in info.siblings or []}
    formats = [list(filter(pattern.fullmatch, sizes)) for pattern in WEIGHTS]
    if not (weights := formats[0] or formats[1]):
        raise MissingModel(
            f"{repository} has no weights for transformers at the revision {revision}"
        )
    files = weights + [
        name for name in sizes if SMALL_FILE.fullmatch(name) and not name.endswith(".index.json")
    ]
    size = sum(
        _size_of(repository, commit, name) if (listed := sizes[name]) is None else listed
        for name in files
    )
    return Pin(repository, commit, files, size)


def _size_of(repository: str, commit: str, name: str) -> int:
    """Some mirrors list files without their sizes, which the bounds on disk use need."""
    found = _patiently(
        lambda: hub.hf_hub_download(repository, name, revision=commit, dry_run=True),
        f"{name} of {repository}",
    )
    return found.file_size or 0


def _download(pin: Pin, into: Path | None) -> Path:
    def fetch(name: str) -> str:
        return _patiently(
            lambda: hub.hf_hub_download(pin.repository, name, revision=pin.commit, local_dir=into),
            f"{name} of {pin.repository}",
        )

    with ThreadPoolExecutor(4) as threads:
        paths = list(threads.map(fetch, pin.files))
    return Path(paths[0]).parent


def _status(error: BaseException) -> int:
    return int(getattr(getattr(error, "response", None), "status_code", 0))


def _patiently(call: Callable[[], Result], what: str) -> Result:
    def may_pass(error: BaseException) -> bool:
        return (
            _status(error) not in (401, 403, 404) and getattr(error, "errno", None) != errno.ENOSPC
        )

    retrying = Retrying(
        retry=retry_if_exception(may_pass),
        stop=stop_after_attempt(6),
        wait=wait_exponential(0.5),
        before_sleep=before_sleep_log(log, logging.WARNING),
        reraise=True,
    )
    try:
        return retrying(call)
    except Exception as error:
        if may_pass(error):
            raise JobFailed(
                "hub_unavailable", f"The hub did not give {what}: {first_line(error)}"
            ) from error
        if _status(error):
            raise MissingModel(
                f"The hub has no {what}, or it needs an HF_TOKEN (status {_status(error)})"
            ) from error
        raise


def _megabytes_in(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # It was renamed, being complete.
            total += file.stat().st_size
    return total // 10**6
