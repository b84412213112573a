"""The worker: it offers its devices to the pool, claims runs for them, and supervises each."""

import logging
import math
import secrets
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from knowlab.core.basics.errors import first_line
from knowlab.core.basics.settings import Settings
from knowlab.core.store import housekeeping, pool, queue
from knowlab.core.store.database import Database
from knowlab.core.store.objects import objects_of
from knowlab.core.store.ownership import require_own_store
from knowlab.core.store.policy import Device
from knowlab.core.store.schema import require_current_schema
from knowlab.worker.hardware import CardLock, find_devices
from knowlab.worker.scratch import scratch_folder
from knowlab.worker.supervisor import Supervisor

log = logging.getLogger(__name__)


class Worker:
    """With an `experiment_id`, it takes that experiment's runs alone."""

    def __init__(
        self,
        settings: Settings,
        experiment_id: str | None = None,
        idle_exit_seconds: float = math.inf,
    ) -> None:
        self._idle_exit_seconds = idle_exit_seconds
        self._settings, self._experiment_id = settings, experiment_id
        self._database = Database(settings)
        require_current_schema(self._database)
        require_own_store(self._database, objects_of(settings))
        self.name = f"{socket.gethostname()}-{secrets.token_hex(2)}"
        self._devices = find_devices(self.name, settings)
        self._locks = {device.id: CardLock(device.id) for device in self._devices if device.is_gpu}
        # A thread's device and slots, for as long as its process may be alive.
        self._jobs: dict[threading.Thread, tuple[str, int]] = {}
        self._withdrawn: set[str] = set()
        self._bell, self._draining = threading.Event(), threading.Event()

    def wake(self) -> None:
        self._bell.set()

    def drain(self) -> None:
        """Take no more runs, have the running ones save and go back to the queue, and end."""
        self._draining.set()
        self._bell.set()

    def run(self) -> None:
        settings, stop = self._settings, threading.Event()
        housekeeping.start(self._database, objects_of(settings), settings, stop)
        log.info(
            "Worker %s offers %s",
            self.name,
            ", ".join(f"{d.name} ({d.slots} slots)" for d in self._devices),
        )
        is_connected, busy_at = True, time.monotonic()
        with scratch_folder(settings.home / "scratch", self.name) as scratch:
            while not self._draining.is_set() or self._jobs:
                self._bell.clear()
                try:
                    self._take_work(scratch)
                    is_connected = True
                except DBAPIError as error:
                    if is_connected:
                        log.warning("The database is away: %s", first_line(error))
                    is_connected = False
                if self._jobs:
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > self._idle_exit_seconds:
                    self.drain()
                self._bell.wait(min(settings.poll_seconds, settings.lease_seconds / 4))
        stop.set()
        with suppress(DBAPIError), self._database.writing() as session:
            pool.unregister(session, self.name)

    def _take_work(self, scratch: Path) -> None:
        devices = [
            replace(device, is_taken=not self._hold(device))
            for device in self._devices
            if device.id not in self._withdrawn
        ]
        try:
            with self._database.writing() as session:
                row = pool.register(session, self.name, devices, self._settings.lease_seconds)
                if row.is_draining:
                    self._draining.set()
                row.is_draining = self._draining.is_set()
            for device in devices:
                while self._can_take(device) and (
                    claim := queue.claim(
                        self._database, device, self._settings.lease_seconds, self._experiment_id
                    )
                ):
                    self._start(claim, device, scratch)
        finally:
            for device_id, lock in self._locks.items():
                if not self._slots_in_use(device_id):
                    lock.release()

    def _hold(self, device: Device) -> bool:
        return (
            not device.is_gpu
            or bool(self._slots_in_use(device.id))
            or self._locks[device.id].acquire()
        )

    def _can_take(self, device: Device) -> bool:
        has_room = not device.is_taken and self._slots_in_use(device.id) < device.slots
        is_offered = device.id not in self._withdrawn and not self._draining.is_set()
        return has_room and is_offered and queue.has_ready_runs(self._database)

    def _slots_in_use(self, device_id: str) -> int:
        return sum(slots for used, slots in list(self._jobs.values()) if used == device_id)

    def _withdraw(self, device_id: str, reason: str) -> None:
        """Or it would take each run in the queue, and lose it."""
        log.warning("%s is no longer offered: %s", device_id, reason)
        self._withdrawn.add(device_id)

    def _start(self, claim: queue.Claim, device: Device, scratch: Path) -> None:
        run_id, attempt = claim.lease
        log.info(
            "Run %s, attempt %d: started on %s", run_id, attempt, device.name, extra={"run": run_id}
        )
        folder = scratch / f"{run_id}-{attempt}"
        withdraw = partial(self._withdraw, device.id)
        supervisor = Supervisor(
            self._database, self._settings, claim, device, folder, self._draining, withdraw
        )

        def supervise() -> None:
            try:
                supervisor.run()
            except Exception:
                log.exception("Run %s is left to its lease", run_id, extra={"run": run_id})
            finally:
                del self._jobs[thread]
                self._bell.set()

        thread = threading.Thread(target=supervise, name=run_id, daemon=True)
        self._jobs[thread] = (device.id, claim.slots)
        thread.start()
