"""Who runs next, who steps aside, and why a run waits: pure functions of the pool's state.

People are ranked by how much they hold now, and then by how much they have used lately, both
divided by their share. GPUs and CPUs are ranked apart. Priority orders one person's own runs.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from typing import Literal, NamedTuple

from knowlab.core.specs.base import Resources

HALF_LIFE_SECONDS = 24 * 3600

Reason = Literal["parent", "no_worker", "never_fits", "quota", "busy", "starting"]


def decayed(seconds: float, elapsed: float) -> float:
    return float(seconds * 0.5 ** (elapsed / HALF_LIFE_SECONDS))


@dataclass(frozen=True)
class Device:
    worker: str
    id: str
    name: str
    is_gpu: bool
    memory_gb: float
    slots: int
    """A CPU's threads, or the jobs that may share a GPU."""
    is_taken: bool = False
    """Someone is using it outside the queue."""

    def slots_for(self, needs: Resources) -> int:
        if not self.is_gpu:
            return min(needs.cpu_threads or self.slots, self.slots)
        return ceil(self.slots * (needs.gpu_memory_gb or self.memory_gb) / self.memory_gb - 1e-9)

    def weight(self, slots: int) -> float:
        return slots / self.slots if self.is_gpu else slots


class Person(NamedTuple):
    share: float = 1
    quota: int | None = None
    recent_gpu_seconds: float = 0
    recent_cpu_seconds: float = 0


class Waiting(NamedTuple):
    number: int
    owner: str
    needs: Resources
    priority: int = 0


class Running(NamedTuple):
    run_id: str
    owner: str
    worker: str
    device: str
    is_gpu: bool
    slots: int
    weight: float
    seconds: float
    is_stopping: bool = False


@dataclass(frozen=True)
class Pool:
    people: dict[str, Person]
    devices: list[Device]
    running: list[Running]
    waiting: list[Waiting] = field(default_factory=list)
    """Runs that are ready. Of each person's runs with the same needs, the first is enough."""
    recent_gpu_gb: float | None = None
    """The largest GPU of any recent worker. While it restarts, its runs must not fall to a CPU."""

    def suits(self, needs: Resources, device: Device) -> bool:
        """Whether the run belongs on this device, once it is free."""
        if device.is_gpu:
            return needs.device != "cpu" and (needs.gpu_memory_gb or 0) <= device.memory_gb
        return not self.wants_gpu(needs)

    def wants_gpu(self, needs: Resources) -> bool:
        has_one = self._largest_gpu is not None and (needs.gpu_memory_gb or 0) <= self._largest_gpu
        return needs.device == "gpu" or (needs.device == "auto" and has_one)

    def has_room(self, needs: Resources, device: Device) -> bool:
        used = self._used_slots[device.worker, device.id]
        return not device.is_taken and used + device.slots_for(needs) <= device.slots

    def is_within_quota(self, owner: str) -> bool:
        quota = self.people[owner].quota
        return quota is None or self._run_counts[owner] < quota

    def rank(self, owner: str, is_gpu: bool, *, extra: float = 0) -> tuple[float, float]:
        """Lower goes first. `extra` is added to what the person holds."""
        person = self.people[owner]
        held, seconds = self._holdings.get((owner, is_gpu), (0, 0))
        recent = person.recent_gpu_seconds if is_gpu else person.recent_cpu_seconds
        return round((held + extra) / person.share, 9), (recent + seconds) / person.share

    @cached_property
    def _largest_gpu(self) -> float | None:
        sizes = [device.memory_gb for device in self.devices if device.is_gpu]
        return max(filter(None, [*sizes, self.recent_gpu_gb]), default=None)

    @cached_property
    def _run_counts(self) -> Counter[str]:
        return Counter(run.owner for run in self.running)

    @cached_property
    def _used_slots(self) -> Counter[tuple[str, str]]:
        return Counter((run.worker, run.device) for run in self.running for _ in range(run.slots))

    @cached_property
    def _holdings(self) -> dict[tuple[str, bool], tuple[float, float]]:
        holdings: dict[tuple[str, bool], tuple[float, float]] = {}
        for run in self.running:
            held, seconds = holdings.get((run.owner, run.is_gpu), (0, 0))
            holdings[run.owner, run.is_gpu] = held + run.weight, seconds + run.weight * run.seconds
        return holdings


def next_run(pool: Pool, device: Device) -> Waiting | None:
    """A smaller run never passes the first in line, or a large one might wait for ever."""
    first = _first_in_line(pool, device)
    return first if first and pool.has_room(first.needs, device) else None


def run_to_preempt(pool: Pool, min_run_seconds: float) -> Running | None:
    """A run whose owner, even without it, would rank behind someone who waits for its device.

    One run steps aside at a time, so that the next decision sees the room that it made.
    """
    if any(run.is_stopping for run in pool.running):
        return None
    candidates = []
    devices = {(device.worker, device.id): device for device in pool.devices}
    for run in pool.running:
        device = devices.get((run.worker, run.device))
        if run.seconds < min_run_seconds or not device:
            continue
        first = _first_in_line(pool, device)
        if not first or first.owner == run.owner or _can_start(pool, first.needs):
            continue
        held, recent = pool.rank(run.owner, run.is_gpu, extra=-run.weight)
        # The margin keeps two people from trading one device back and forth.
        if pool.rank(first.owner, run.is_gpu) < (held, recent - min_run_seconds):
            candidates.append(((held, recent, -run.seconds), run))
    return max(candidates)[1] if candidates else None


def why_waiting(pool: Pool, owner: str, needs: Resources) -> tuple[Reason, str]:
    if not pool.devices:
        return "no_worker", "No worker is connected"
    if not any(pool.suits(needs, device) for device in pool.devices):
        memory = f" with {needs.gpu_memory_gb:g} GB" if needs.gpu_memory_gb else ""
        lacking = f"a GPU{memory}" if pool.wants_gpu(needs) else "a CPU for jobs"
        return "never_fits", f"No worker has {lacking}, so it can't start until one joins"
    if not pool.is_within_quota(owner):
        return "quota", f"{owner} is at the quota of {pool.people[owner].quota} running at once"
    if _can_start(pool, needs):
        return "starting", "A worker has room, and is taking the next run"
    return "busy", f"Each {'GPU' if pool.wants_gpu(needs) else 'CPU'} that fits it is in use"


def place_in_line(
    pool: Pool, owner: str, own_ahead: int, is_gpu: bool, queued: Counter[str]
) -> int:
    """Its place, from 1, if runs start in turn and none ends. `queued` counts each person's."""
    held, recent = pool.rank(owner, is_gpu, extra=own_ahead)
    ahead = own_ahead
    for other, count in queued.items():
        if other != owner:
            other_held, other_recent = pool.rank(other, is_gpu)
            turns = (held - other_held) * pool.people[other].share
            wins_ties = (other_recent, other) < (recent, owner)
            ahead += min(count, max(0, ceil(turns + (1e-6 if wins_ties else -1e-6))))
    return ahead + 1


def _first_in_line(pool: Pool, device: Device) -> Waiting | None:
    firsts: dict[str, Waiting] = {}
    for run in sorted(pool.waiting, key=lambda run: (-run.priority, run.number)):
        if pool.suits(run.needs, device) and pool.is_within_quota(run.owner):
            firsts.setdefault(run.owner, run)
    return min(
        firsts.values(),
        key=lambda run: (pool.rank(run.owner, device.is_gpu), run.number),
        default=None,
    )


def _can_start(pool: Pool, needs: Resources) -> bool:
    return any(
        pool.suits(needs, device) and pool.has_room(needs, device) for device in pool.devices
    )
