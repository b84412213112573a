"""This host's GPUs and CPU, and whether someone else is using a GPU."""

import fcntl
import os
from pathlib import Path
from typing import NamedTuple

import psutil
import pynvml

from core.settings import Settings
from core.store.policy import Device

GIGABYTE = 2**30
# More than a desktop or an idle driver holds, and less than any CUDA process with a model.
IN_USE_BYTES = 0.4 * GIGABYTE
# Not the temporary folder of the moment: all of a host's workers must agree on it.
LOCK_FOLDER = Path("/tmp")


class Card(NamedTuple):
    uuid: str
    name: str
    total_bytes: int
    used_bytes: int


def read_cards() -> list[Card]:
    """In the order of `nvidia-smi`."""
    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return []
    cards = []
    for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
        # The first version of this call counts the driver's own reserve as used.
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
        cards.append(
            Card(
                pynvml.nvmlDeviceGetUUID(handle),
                pynvml.nvmlDeviceGetName(handle),
                memory.total,
                memory.used,
            )
        )
    return cards


def visible(cards: list[Card], setting: str | None) -> list[Card]:
    """As CUDA reads `CUDA_VISIBLE_DEVICES`: indices or starts of UUIDs, up to the first bad one."""
    if setting is None:
        return cards
    chosen = []
    for entry in map(str.strip, setting.split(",")):
        named = [
            card
            for index, card in enumerate(cards)
            if entry == str(index) or (entry.startswith("GPU-") and card.uuid.startswith(entry))
        ]
        if len(named) != 1:
            break
        chosen += named
    return list(dict.fromkeys(chosen))


def find_devices(worker: str, settings: Settings) -> list[Device]:
    devices = [
        Device(
            worker, card.uuid, card.name, True, card.total_bytes / GIGABYTE, settings.jobs_per_gpu
        )
        for card in visible(read_cards(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    ]
    if threads := _cores() if settings.cpu_threads is None else settings.cpu_threads:
        devices.append(
            Device(worker, "cpu", "CPU", False, psutil.virtual_memory().total / GIGABYTE, threads)
        )
    return devices


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed or 1


class CardLock:
    """Keeps two workers of one host off one card. The system frees it when its holder dies."""

    def __init__(self, uuid: str) -> None:
        self._uuid = uuid
        self._file = os.open(LOCK_FOLDER / f"knowlab-{uuid}.lock", os.O_RDONLY | os.O_CREAT, 0o644)

    def acquire(self) -> bool:
        """False if another worker has the card, or a process outside the queue is using it."""
        if any(card.uuid == self._uuid and card.used_bytes > IN_USE_BYTES for card in read_cards()):
            return False
        return try_lock(self._file)

    def release(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
