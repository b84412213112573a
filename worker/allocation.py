"""The part of this host that a worker may use, as its Slurm job or its container limits it."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

JOB_MARK = ".job"
MEGABYTE = 2**20
PROCESS = Path("/proc/self")


def slurm_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID") or None


def new_worker_name() -> str:
    """Such as `node7-3fa2`, and in a Slurm job `node7-3fa2.job1234`."""
    job = f"{JOB_MARK}{slurm_job()}" if slurm_job() else ""
    return f"{socket.gethostname()}-{secrets.token_hex(2)}{job}"


def job_of_worker(name: str) -> str | None:
    return name.rpartition("-")[2].partition(JOB_MARK)[2] or None


def slurm_gpus() -> list[str]:
    """The job's cards, by their indices on the whole node."""
    granted = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    return granted.split(",") if granted else []


def cores() -> int:
    """Slurm may grant cores without binding the job to them, and a container has only a quota."""
    bound = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [
        bound or 1,
        _slurm_number("SLURM_CPUS_ON_NODE"),
        _slurm_number("SLURM_CPUS_PER_TASK"),
        *(_quota(group) for group in _control_groups("cpu")),
    ]
    return min(filter(None, limits))


def memory_bytes() -> int:
    limits = [
        psutil.virtual_memory().total,
        MEGABYTE * _slurm_number("SLURM_MEM_PER_NODE"),
        MEGABYTE * _slurm_number("SLURM_MEM_PER_CPU") * _slurm_number("SLURM_CPUS_ON_NODE"),
        MEGABYTE * _slurm_number("SLURM_MEM_PER_GPU") * len(slurm_gpus()),
    ]
    for group in _control_groups("memory"):
        limits += _numbers_in(group, "memory.max", "memory.limit_in_bytes")
    return min(filter(None, limits))


def _slurm_number(name: str) -> int:
    """0 is no limit, as in `--mem=0`."""
    return int(os.environ.get(name) or 0) if slurm_job() else 0


def _quota(group: Path) -> int:
    """In whole cores, since one thread too many has them all throttled. 0 is no limit."""
    match _numbers_in(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        case [quota, period]:
            return max(quota // period, 1)
    return 0


def _numbers_in(group: Path, *names: str) -> list[int]:
    """Each version of control groups has its own files. No limit is written `max` or `-1`."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it: Slurm puts a job's limit some levels up."""
    if not (PROCESS / "cgroup").exists():
        return
    paths: dict[str, PurePosixPath] = {}
    for line in (PROCESS / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    # Version 1 has a hierarchy for each controller, and version 2 a nameless one for all.
    own = paths.get(controller) or paths.get("")
    for line in (PROCESS / "mountinfo").read_text("utf-8", "surrogateescape").splitlines():
        _, _, _, root, mounted_at, *_, system, _, options = line.split(" ")
        has_it = system == "cgroup" and controller in options.split(",")
        if own and own.is_relative_to(root) and (has_it or system == "cgroup2"):
            inner = own.relative_to(root)
            yield from (Path(mounted_at, level) for level in (inner, *inner.parents))
