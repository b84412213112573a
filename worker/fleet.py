"""Keeping workers submitted to Slurm while runs wait that they could take.

Workers end by themselves, when idle or out of time, so this only ever adds them. Slurm's queue
and the database are its whole state, but for how long it is holding back.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import ceil, inf
from zlib import crc32

from sqlalchemy import func, or_, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from knowlab.core.basics.errors import Unavailable, first_line
from knowlab.core.store import pool
from knowlab.core.store.database import Database, now
from knowlab.core.store.policy import Device, Needs, Pool
from knowlab.core.store.tables import Attempt
from knowlab.worker.allocation import job_of_worker
from knowlab.worker.slurm import BatchJobs

log = logging.getLogger(__name__)
FIRST_PAUSE_SECONDS = 60
LONGEST_PAUSE_SECONDS = 1800
WORKED_SECONDS = 60
"""An attempt that lasts this long shows that its worker is sound."""
RECENT_SECONDS = 3600
LARGEST_CARD_GB = 10_000


@dataclass(frozen=True)
class Shape:
    """What each worker offers: its cards, or if it has none, its CPU."""

    gpus: int
    cores: int
    memory_gb: float
    gpu_memory_gb: float | None = None
    jobs_per_gpu: int = 1

    @property
    def device(self) -> Device:
        if not self.gpus:
            return Device("", "cpu", "CPU", False, self.memory_gb, self.cores)
        size = self.gpu_memory_gb or LARGEST_CARD_GB
        return Device("", "gpu", "GPU", True, size, self.jobs_per_gpu)


def workers_needed(state: Pool, ready: Counter[tuple[str, Needs]], shape: Shape) -> int:
    """To start at once all the ready runs that fit the shape and their owners' quotas."""
    device, slots = shape.device, 0
    started = Counter(run.owner for run in state.running)
    for (owner, needs), count in ready.items():
        if state.suits(needs, device):
            if (quota := state.people[owner].quota) is not None:
                count = min(count, max(quota - started[owner], 0))
            started[owner] += count
            slots += count * device.slots_for(needs)
    return ceil(slots / (device.slots * max(shape.gpus, 1)))


class Fleet:
    """After a worker ends without having worked, one is tried at a time, ever more rarely."""

    def __init__(
        self,
        database: Database,
        jobs: BatchJobs,
        shape: Shape,
        most_workers: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._database, self._jobs, self._shape = database, jobs, shape
        self._most_workers, self._clock = most_workers, clock
        self._known: set[str] = set()
        self._unproven: set[str] = set()
        self._largest_card_gb = 0.0
        self._pause_seconds, self._paused_until = 0, -inf

    def run(self, every_seconds: float, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.top_up()
            except (DBAPIError, Unavailable) as error:
                log.warning("No worker is submitted for now: %s", first_line(error))
            stop.wait(every_seconds)

    def top_up(self) -> None:
        with self._turn() as is_ours:
            if not is_ours:
                return
            jobs = self._jobs.unfinished()
            self._unproven |= jobs - self._known
            self._known = set(jobs)
            with self._database.reading() as session:
                state = pool.read_pool(session)
                ready = pool.count_ready(session, state)
                proven = self._unproven & _jobs_that_worked(session)
            needed = workers_needed(state, ready, self._shape_as_seen(state, jobs))
            self._judge(proven, self._unproven - proven - jobs, is_needed=needed > 0)
            # A job that has no run yet, be it pending or starting, will take those that wait.
            coming = jobs - {job_of_worker(run.worker) for run in state.running}
            count = min(needed - len(coming), self._most_workers - len(jobs))
            if self._pause_seconds:
                count = min(count, not coming and self._clock() >= self._paused_until)
            for _ in range(count):
                self._submit()

    @contextmanager
    def _turn(self) -> Iterator[bool]:
        """Copies on any hosts take turns, so each sees what the other has submitted."""
        with self._database.writing() as session:
            # A busy Slurm can take far longer to answer than other transactions may idle.
            session.execute(text("SET LOCAL idle_in_transaction_session_timeout = '10min'"))
            lock = crc32(f"slurm {self._jobs.name}".encode())
            yield bool(session.scalar(select(func.pg_try_advisory_xact_lock(lock))))

    def _shape_as_seen(self, state: Pool, jobs: set[str]) -> Shape:
        """Unless the operator gave the cards' size, the workers so far tell it."""
        for device in state.devices:
            if device.is_gpu and job_of_worker(device.worker) in jobs:
                self._largest_card_gb = max(self._largest_card_gb, device.memory_gb)
        size = self._shape.gpu_memory_gb or self._largest_card_gb
        return replace(self._shape, gpu_memory_gb=size)

    def _judge(self, proven: set[str], ended_idle: set[str], *, is_needed: bool) -> None:
        self._unproven -= proven | ended_idle
        if proven:
            self._pause_seconds = 0
        if ended_idle and is_needed:
            self._hold_back(f"Job {', '.join(sorted(ended_idle))} did no work; see its log")

    def _submit(self) -> None:
        try:
            job = self._jobs.submit()
        except Unavailable:
            self._hold_back("Slurm did not take a job")
            raise
        self._known.add(job)
        self._unproven.add(job)
        log.info("Submitted job %s", job)

    def _hold_back(self, reason: str) -> None:
        doubled = max(2 * self._pause_seconds, FIRST_PAUSE_SECONDS)
        self._pause_seconds = min(doubled, LONGEST_PAUSE_SECONDS)
        self._paused_until = self._clock() + self._pause_seconds
        log.warning("%s. One more is tried in %d s", reason, self._pause_seconds)


def _jobs_that_worked(session: Session) -> set[str]:
    ended_at = func.coalesce(Attempt.ended_at, now(session))
    workers = session.scalars(
        select(Attempt.worker)
        .distinct()
        .where(
            or_(Attempt.ended_at.is_(None), Attempt.ended_at > now(session) - RECENT_SECONDS),
            or_(
                Attempt.outcome.in_(["succeeded", "failed"]),
                ended_at - Attempt.started_at >= WORKED_SECONDS,
            ),
        )
    )
    return set(filter(None, map(job_of_worker, workers)))
