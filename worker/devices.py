"""A worker's devices while it runs: which are on offer, and which its tasks hold."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from knowlab.core.store.policy import Device
from knowlab.worker.hardware import CardLock

log = logging.getLogger(__name__)


class Devices:
    """A card is locked only while a task holds it, so an idle one is free for another worker."""

    def __init__(self, devices: list[Device]) -> None:
        self._devices = {device.id: device for device in devices}
        self._locks = {device.id: CardLock(device.id) for device in devices if device.is_gpu}
        self._holders: Counter[str] = Counter()
        self._changed = threading.Condition()
        self._used_at = time.monotonic()
        self.slots = sum(device.slots for device in devices)

    def __str__(self) -> str:
        return ", ".join(f"{each.name} ({each.slots} slots)" for each in self._devices.values())

    @property
    def are_in_use(self) -> bool:
        with self._changed:
            return self._holders.total() > 0

    @property
    def idle_seconds(self) -> float:
        return 0 if self.are_in_use else time.monotonic() - self._used_at

    def on_offer(self) -> list[Device]:
        offered = []
        with self._changed:
            for device in self._devices.values():
                offered.append(replace(device, is_taken=not self._lock(device.id)))
                self._unlock(device.id)
        return offered

    @contextmanager
    def holding(self, device_id: str) -> Iterator[Device | None]:
        """None if it has been withdrawn, or taken by someone else, since it was offered."""
        with self._changed:
            device = self._devices.get(device_id) if self._lock(device_id) else None
            self._holders[device_id] += bool(device)
        try:
            yield device
        finally:
            with self._changed:
                self._holders[device_id] -= bool(device)
                self._unlock(device_id)
                self._used_at = time.monotonic()
                self._changed.notify_all()

    def withdraw(self, device_id: str, reason: str) -> None:
        """Or it would be given each run in the queue, and lose it."""
        log.warning("%s is no longer offered: %s", device_id, reason)
        with self._changed:
            self._devices.pop(device_id, None)

    def wait_until_unused(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.are_in_use)

    def _lock(self, device_id: str) -> bool:
        lock = self._locks.get(device_id)
        return lock is None or self._holders[device_id] > 0 or lock.acquire()

    def _unlock(self, device_id: str) -> None:
        if device_id in self._locks and not self._holders[device_id]:
            self._locks[device_id].release()
