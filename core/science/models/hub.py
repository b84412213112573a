"""Finding a model's files: on the hub, pinned to a commit, or in a folder."""

import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.reporter import Reporter, read_json, stage_json, stop_if_asked
from knowlab.core.science.models.hub_cache import CachedRepository
from knowlab.core.science.models.hub_client import HubClient, Result
from knowlab.core.science.models.hub_client import MissingModel as MissingModel
from knowlab.core.specs.base import ModelSource

GIGABYTE = 10**9
PINS = "pins.json"
REVISIONS = "revision-names.json"
SMALL_FILE = re.compile(r"(?!.*\.index\.json)[\w.-]+\.(json|txt|model|jinja)")
WEIGHTS = (
    re.compile(r"model[\w.-]*\.safetensors(\.index\.json)?"),
    re.compile(r"pytorch_model[\w.-]*\.bin(\.index\.json)?"),
)
CONFIG = re.compile(r"config\.json")
TOKENIZER = re.compile(r"tokenizer(_config)?\.json|vocab\.(json|txt)|[\w.-]+\.model")


@dataclass(frozen=True)
class Pin:
    """One revision of a model on the hub, and the files of it that are needed."""

    repository: str
    commit: str
    files: list[str]
    size: int


class Models:
    """A run's models. A name keeps the commit that it had at first use, through any resume.

    The hub is called from other threads, while the job's own reports progress and heeds a stop.
    """

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings, self._reporter = settings, reporter
        self._pins = {name: Pin(**pin) for name, pin in self._saved(PINS).items()}
        self._revisions: dict[str, list[str]] = self._saved(REVISIONS)
        self._hub = HubClient()
        self._downloads, self._look_ups = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def folder(self, source: ModelSource) -> Path:
        """A model that is used alone stays in the hub's cache, for the next run."""
        return self.wait(self.fetch(source), source)

    def tokenizer_folder(self, source: ModelSource) -> Path:
        """The tokenizer's files and any config. No weights are needed, or downloaded."""
        if not source.hub:
            return self._local_folder(source, TOKENIZER, "tokenizer")
        pin = self._pinned(source, [TOKENIZER], "tokenizer")
        folder = self._small_files(pin)
        CachedRepository(pin.repository).name_commit(pin.commit, source.revision)
        return folder

    def other_tokenizer(self, source: ModelSource) -> Path | None:
        """The one named, or else for a bare checkpoint the one that a trainer saved beside it."""
        if named := source.tokenizer_source:
            return self.tokenizer_folder(named)
        for revision in (source.revision, "main") if source.folder else ():
            with suppress(MissingModel):
                return self.tokenizer_folder(source.at(revision))
        return None

    def config_folder(self, source: ModelSource) -> Path:
        """A model's files but for its weights, which must exist and be within the limit."""
        pin = self.pin(source)
        return self._small_files(pin) if pin else self._local_folder(source)

    def revisions(self, source: ModelSource) -> list[str]:
        """A hub model's branches and tags, or a folder's subfolders that hold a model, by name.

        Like a pin, the list stays what it was at first use.
        """
        name = f"hub {source.hub}" if source.hub else f"folder {source.folder}"
        if name not in self._revisions:
            if source.hub:
                found = self._await(self._look_ups.submit(self._hub.revisions, source.hub))
            elif (root := self._local_root(source)).is_dir():
                found = [config.parent.name for config in root.glob("[!.]*/config.json")]
            else:
                raise MissingModel(f"There is no model folder {source.folder}")
            if not found:
                return []
            self._revisions[name] = sorted(set(found))
            self._reporter.commit(stage_json(self._reporter, REVISIONS, self._revisions))
        return self._revisions[name]

    def pin(self, source: ModelSource) -> Pin | None:
        """None for a model in a folder."""
        if not source.hub:
            self._local_folder(source)
            return None
        pin = self._pinned(source, WEIGHTS, "weights")
        if pin.size > (limit := self._settings.max_model_gb) * GIGABYTE:
            raise JobFailed(
                "model_too_large",
                f"{source.hub}@{source.revision} has {pin.size / GIGABYTE:.1f} GB, "
                f"and the operator's limit is {limit:g}",
            )
        return pin

    def fetch(self, source: ModelSource, into: Path | None = None) -> Future[Path]:
        """Start a download in the background, to the hub's cache or to a folder."""
        if pin := self.pin(source):
            return self._downloads.submit(_download, self._hub, pin, source.revision, into)
        return self._downloads.submit(self._local_folder, source)

    def wait(self, download: Future[Path], source: ModelSource, into: Path | None = None) -> Path:
        def report() -> None:
            if pin := self.pin(source):
                done = _megabytes_in(into or CachedRepository(pin.repository).blobs)
                self._reporter.progress(
                    f"downloading {source.revision} (MB)", done, pin.size // 10**6
                )

        return self._await(download, report)

    def _await(self, call: Future[Result], report: Callable[[], None] = lambda: None) -> Result:
        waited = 0
        with self._hub.abandoned_on_a_stop():
            while wait([call], timeout=1).not_done:
                stop_if_asked(self._reporter)
                if (left := round(self._hub.limited_until - time.monotonic())) > 0:
                    waited += 1
                    self._reporter.progress("waiting for the hub (s)", waited, waited + left)
                else:
                    report()
        return call.result()

    def _small_files(self, pin: Pin) -> Path:
        names = list(filter(SMALL_FILE.fullmatch, pin.files))
        if not names:
            raise MissingModel(f"{pin.repository} has weights, but no config.json")
        return self._await(
            self._look_ups.submit(self._hub.download, pin.repository, pin.commit, names)
        )

    def _saved(self, path: str) -> dict[str, Any]:
        saved = self._reporter.saved
        return read_json(saved, path) if saved.paths(path) else {}

    def _pinned(self, source: ModelSource, needed: Iterable[re.Pattern[str]], what: str) -> Pin:
        name = f"{source.hub}@{source.revision}"
        pin = self._pins.get(name) or self._await(
            self._look_ups.submit(_look_up, self._hub, str(source.hub), source.revision)
        )
        _require(pin, source.revision, needed, what)
        if name not in self._pins:
            self._pins[name] = pin
            pins = {name: asdict(pin) for name, pin in self._pins.items()}
            self._reporter.commit(stage_json(self._reporter, PINS, pins))
        return pin

    def _local_root(self, source: ModelSource) -> Path:
        if (given := Path(str(source.folder))).is_absolute():
            return given
        if not (root := self._settings.model_folder):
            raise MissingModel(
                "This worker has no model folder; the operator sets KNOWLAB_MODEL_FOLDER"
            )
        return root / given

    def _local_folder(
        self, source: ModelSource, needed: re.Pattern[str] = CONFIG, what: str = "model"
    ) -> Path:
        folder = self._local_root(source) / source.revision
        if source.revision == "main" and not folder.is_dir():
            folder = folder.parent
        if not any(needed.fullmatch(file.name) for file in folder.glob("*")):
            raise MissingModel(
                f"The model folder {source.folder} has no {what} at the revision {source.revision}"
            )
        return folder


def download(repository: str, revision: str) -> Path:
    """Into the hub's cache."""
    hub = HubClient()
    pin = _look_up(hub, repository, revision)
    _require(pin, revision, WEIGHTS, "weights")
    return _download(hub, pin, revision)


def _look_up(hub: HubClient, repository: str, revision: str) -> Pin:
    commit, sizes = hub.files(repository, revision)
    formats = [list(filter(pattern.fullmatch, sizes)) for pattern in WEIGHTS]
    files = (formats[0] or formats[1]) + list(filter(SMALL_FILE.fullmatch, sizes))
    size = sum(
        hub.size(repository, commit, name) if (listed := sizes[name]) is None else listed
        for name in files
    )
    return Pin(repository, commit, files, size)


def _require(pin: Pin, revision: str, needed: Iterable[re.Pattern[str]], what: str) -> None:
    if not any(pattern.fullmatch(name) for pattern in needed for name in pin.files):
        raise MissingModel(
            f"{pin.repository} has no {what} for transformers at the revision {revision}"
        )


def _download(hub: HubClient, pin: Pin, revision: str, into: Path | None = None) -> Path:
    folder = hub.download(pin.repository, pin.commit, pin.files, into)
    if not into:
        CachedRepository(pin.repository).name_commit(pin.commit, revision)
    return folder


def _megabytes_in(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # It was renamed, being complete.
            total += file.stat().st_size
    return total // 10**6
