"""Calls to the hub, which outlast its faults and its rate limit, and can be abandoned."""

import errno
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub as hub
from huggingface_hub.utils import parse_ratelimit_headers, tqdm  # type: ignore[attr-defined]
from tenacity import (
    Retrying,
    before_sleep_log,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
)

from knowlab.core.basics.errors import JobFailed, first_line
from knowlab.core.jobs.reporter import Stopped, retry_after
from knowlab.core.science.models.hub_cache import CachedRepository

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Sizes = dict[str, int | None]
UNTOLD_WAIT_SECONDS = 30
MOST_WAIT_SECONDS = 3600
"""For one call. The hub's windows are five minutes, but a lab's workers share them."""


class MissingModel(JobFailed):
    def __init__(self, message: str) -> None:
        super().__init__("missing_model", message)


def _not_cached(what: str) -> MissingModel:
    return MissingModel(
        f"The hub is switched off, and its cache has no {what}. "
        "`knowlab fetch SPEC` fills it, on a host that reaches the hub"
    )


class _RateLimited(Exception):
    def __init__(self, headers: Any) -> None:
        limit = parse_ratelimit_headers(headers)
        told = (
            retry_after(headers),
            limit.reset_in_seconds if limit and not limit.remaining else None,
        )
        # One more, since the hub rounds down.
        self.seconds = 1 + max((s for s in told if s is not None), default=UNTOLD_WAIT_SECONDS)


_caller: ContextVar["HubClient | None"] = ContextVar("caller", default=None)


def _heed(response: Any) -> None:
    """The library gives up on some 429s, and sleeps through others where nothing can see it."""
    if client := _caller.get():
        client.stop_if_abandoned()
        if response.status_code == 429:
            raise _RateLimited(response.headers)


class HubClient:
    """With the hub switched off, its cache answers."""

    def __init__(self) -> None:
        self.limited_until = 0.0
        """On the monotonic clock, when the rate limit that was last met ends."""
        self._abandoned = threading.Event()
        self._downloaded: set[CachedRepository] = set()

    def revisions(self, repository: str) -> list[str]:
        if hub.constants.HF_HUB_OFFLINE:
            if not (cached := CachedRepository(repository).revisions()):
                raise _not_cached(repository)
            return cached
        refs = self._patiently(lambda: hub.list_repo_refs(repository), repository)
        names = [ref.name for ref in refs.branches + refs.tags]
        CachedRepository(repository).list_revisions(names)
        return names

    def files(self, repository: str, revision: str) -> tuple[str, Sizes]:
        """A revision's commit and files. Some mirrors list no sizes."""
        if hub.constants.HF_HUB_OFFLINE:
            if not (folder := CachedRepository(repository).snapshot(revision)):
                raise _not_cached(f"{repository} at {revision}")
            return folder.name, {file.name: file.stat().st_size for file in folder.iterdir()}
        info = self._patiently(
            lambda: hub.model_info(repository, revision=revision, files_metadata=True, timeout=30),
            f"{repository} at {revision}",
        )
        return str(info.sha), {file.rfilename: file.size for file in info.siblings or []}

    def size(self, repository: str, commit: str, name: str) -> int:
        found = self._patiently(
            lambda: hub.hf_hub_download(repository, name, revision=commit, dry_run=True),
            f"{name} of {repository}",
        )
        return found.file_size or 0

    def download(
        self, repository: str, commit: str, names: Sequence[str], into: Path | None = None
    ) -> Path:
        """The folder that has these files. Unless the cache has them all, it is any `into`."""
        cached = CachedRepository(repository)
        cached.remove_orphans()
        if folder := cached.folder_with(commit, names):
            return folder
        if hub.constants.HF_HUB_OFFLINE:
            raise _not_cached(f"whole copy of {repository} at {commit}")
        stop_if_abandoned = self.stop_if_abandoned

        class Bar(tqdm):
            def update(self, n: float | None = 1) -> None:
                stop_if_abandoned()  # The library's only call to us during a transfer.
                super().update(n)

        def fetch(name: str) -> str:
            return self._patiently(
                lambda: hub.hf_hub_download(
                    repository, name, revision=commit, local_dir=into, tqdm_class=Bar
                ),
                f"{name} of {repository}",
            )

        self._downloaded.add(cached)
        with ThreadPoolExecutor(4) as threads, self.abandoned_on_a_stop():
            paths = list(threads.map(fetch, names))
        return Path(paths[0]).parent

    @contextmanager
    def abandoned_on_a_stop(self) -> Iterator[None]:
        """A job's process ends without waiting for its threads, so they can't tidy up."""
        try:
            yield
        except (Stopped, KeyboardInterrupt):
            self._abandoned.set()
            for cached in list(self._downloaded):
                cached.remove_own_partial_files()
            raise

    def stop_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise Stopped

    def _patiently(self, call: Callable[[], Result], what: str) -> Result:
        retrying = Retrying(
            retry=retry_if_exception(_may_pass),
            stop=stop_after_attempt(6),
            wait=wait_exponential(0.5),
            sleep=self._sleep,
            before_sleep=before_sleep_log(log, logging.WARNING),
            reraise=True,
        )
        try:
            result: Result = retrying(lambda: self._within_rate_limit(call, what))
            return result
        except Exception as error:
            if _may_pass(error):
                raise JobFailed(
                    "hub_unavailable", f"The hub did not give {what}: {first_line(error)}"
                ) from error
            if _status(error):
                raise MissingModel(
                    f"The hub has no {what}, or it needs an HF_TOKEN (status {_status(error)})"
                ) from error
            raise

    def _within_rate_limit(self, call: Callable[[], Result], what: str) -> Result:
        deadline = time.monotonic() + MOST_WAIT_SECONDS
        while True:
            self._sleep(self.limited_until - time.monotonic())
            # The library makes a new session after a lost connection.
            if _heed not in (hooks := hub.get_session().event_hooks["response"]):
                hooks.append(_heed)
            token = _caller.set(self)
            try:
                return call()
            except _RateLimited as limit:
                if (until := time.monotonic() + limit.seconds) > deadline:
                    raise JobFailed(
                        "hub_unavailable",
                        f"The hub's rate limit holds back {what} for over an hour. Retry the run "
                        "later; with an HF_TOKEN the limit is higher",
                    ) from limit
                log.warning("The hub's rate limit is reached; waiting %.0f s", limit.seconds)
                self.limited_until = max(self.limited_until, until)
            finally:
                _caller.reset(token)

    def _sleep(self, seconds: float) -> None:
        self._abandoned.wait(max(seconds, 0))
        self.stop_if_abandoned()


def _status(error: BaseException) -> int:
    return int(getattr(getattr(error, "response", None), "status_code", 0))


def _may_pass(error: BaseException) -> bool:
    return (
        isinstance(error, Exception)
        and not isinstance(error, Stopped | JobFailed)
        and _status(error) not in (401, 403, 404)
        and getattr(error, "errno", None) != errno.ENOSPC
    )
