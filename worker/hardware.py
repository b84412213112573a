"""The GPUs and the CPU that a worker offers, and whether someone else is using a GPU."""

import fcntl
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pynvml

from knowlab.core.basics.settings import Settings
from knowlab.core.store.policy import Device
from knowlab.worker import allocation

log = logging.getLogger(__name__)
CHECK_SECONDS = 300
GIGABYTE = 2**30
# More than a desktop or an idle driver holds, and less than any CUDA process with a model.
IN_USE_BYTES = 0.4 * GIGABYTE
# Not the temporary folder of the moment: all of a host's workers must agree on it.
LOCK_FOLDER = Path("/tmp")


class Card(NamedTuple):
    uuid: str
    name: str = ""
    total_bytes: int = 0
    used_bytes: int = 0
    fault: str = ""
    """Why NVML can't describe it. Such a card still has its place among the indices."""
    is_forbidden: bool = False


def read_cards() -> list[Card]:
    """In the order of `nvidia-smi`. Raises `NVMLError` if the driver as a whole is at fault."""
    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return []
    return [_read_card(index) for index in range(pynvml.nvmlDeviceGetCount())]


def _read_card(index: int) -> Card:
    uuid = f"GPU {index}"
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        # The first version of this call counts the driver's own reserve as used.
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
        return Card(uuid, pynvml.nvmlDeviceGetName(handle), memory.total, memory.used)
    except pynvml.NVMLError as error:
        return _unanswered(uuid, error)


def _unanswered(uuid: str, error: Exception) -> Card:
    is_forbidden = isinstance(error, pynvml.NVMLError_NoPermission)
    return Card(uuid, fault=f"NVML answers: {error}", is_forbidden=is_forbidden)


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


def allotted(cards: list[Card]) -> list[Card]:
    """The visible cards. In a Slurm job they are the job's own, whatever else can be seen."""
    setting, granted = os.environ.get("CUDA_VISIBLE_DEVICES"), allocation.slurm_gpus()
    if not allocation.slurm_job():
        return visible(cards, setting)
    if not granted:  # Slurm then leaves the variable unset, which to CUDA means all.
        return visible(cards, setting or "")
    permitted = [card for card in cards if not card.is_forbidden]
    if len(permitted) <= len(granted):
        # A control group keeps the job from the other cards, and its own count from 0.
        return visible(permitted, setting)
    own = visible(cards, ",".join(granted))
    return [card for card in visible(cards, setting) if card in own]


def usable_cards() -> list[Card]:
    """The allotted cards that a job could compute on. The log says why any other is left out."""
    try:
        cards = allotted(read_cards())
    except pynvml.NVMLError as error:
        log.warning("No GPU is offered: NVML answers: %s", error)
        return []
    with ThreadPoolExecutor() as threads:
        faults = list(threads.map(lambda card: card.fault or torch_fault(card.uuid), cards))
    for card, fault in zip(cards, faults, strict=True):
        if fault:
            log.warning("%s is not offered: %s", card.uuid, fault)
    return [card for card, fault in zip(cards, faults, strict=True) if not fault]


def torch_fault(uuid: str) -> str:
    """Why torch can't use a card, or nothing, from a process that sees it as a job would."""
    try:
        return subprocess.check_output(
            [sys.executable, "-P", "-m", "knowlab.worker.cuda_check"],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": uuid},
            text=True,
            timeout=CHECK_SECONDS,
        ).strip()
    except subprocess.SubprocessError as error:
        return str(error)


def find_devices(worker: str, settings: Settings) -> list[Device]:
    devices = [
        Device(
            worker, card.uuid, card.name, True, card.total_bytes / GIGABYTE, settings.jobs_per_gpu
        )
        for card in usable_cards()
    ]
    threads = allocation.cores() if settings.cpu_threads is None else settings.cpu_threads
    if allocation.slurm_job():
        threads = min(threads, allocation.cores())
    if threads:
        memory_gb = allocation.memory_bytes() / GIGABYTE
        devices.append(Device(worker, "cpu", "CPU", False, memory_gb, threads))
    return devices


class CardLock:
    """Keeps two workers of one host off one card. The system frees it when its holder dies."""

    def __init__(self, uuid: str) -> None:
        self._uuid, self._last_fault = uuid, ""
        self._file = _open_for_all(LOCK_FOLDER / f"knowlab-{uuid}.lock")

    def acquire(self) -> bool:
        """False if another worker or an outside process has the card, or it no longer answers."""
        card = self._card()
        if card.fault and card.fault != self._last_fault:
            log.warning("%s is skipped: %s", self._uuid, card.fault)
        self._last_fault = card.fault
        return not card.fault and card.used_bytes <= IN_USE_BYTES and try_lock(self._file)

    def release(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def _card(self) -> Card:
        try:
            cards = {card.uuid: card for card in read_cards()}
        except pynvml.NVMLError as error:
            return _unanswered(self._uuid, error)
        return cards.get(self._uuid, Card(self._uuid, fault="NVML no longer finds it"))


def _open_for_all(file: Path) -> int:
    """On a cluster, a card's next worker may be another user's."""
    with suppress(FileExistsError):  # In /tmp, Linux refuses O_CREAT on another user's file.
        file.touch(exist_ok=False)
        file.chmod(0o644)
    return os.open(file, os.O_RDONLY)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
