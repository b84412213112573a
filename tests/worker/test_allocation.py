import os

import psutil
import pytest

from knowlab.core.basics.settings import Settings
from knowlab.core.store.policy import Device
from knowlab.worker import allocation, hardware
from knowlab.worker.environment import confined_to

GIGABYTE = 2**30


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    """64 cores and 512 GB, in no control group."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    memory = psutil.virtual_memory()._replace(total=512 * GIGABYTE)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(allocation, "PROCESS", tmp_path)
    monkeypatch.setattr(hardware, "read_cards", list)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def offered(**settings):
    (cpu,) = hardware.find_devices("worker", Settings(**settings))
    return cpu.slots, cpu.memory_gb


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (64, 512)),
        ({"CPUS_ON_NODE": "4", "MEM_PER_NODE": "8192"}, (4, 8)),
        ({"CPUS_ON_NODE": "4", "MEM_PER_CPU": "1024"}, (4, 4)),
        ({"CPUS_ON_NODE": "64", "CPUS_PER_TASK": "6", "MEM_PER_NODE": "0"}, (6, 512)),
        ({"JOB_GPUS": "2,5", "MEM_PER_GPU": "10240"}, (64, 20)),
    ],
)
def test_a_slurm_job_offers_what_it_was_granted(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert offered() == (64, 512)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert offered() == offered(cpu_threads=100) == expected
    assert offered(cpu_threads=2)[0] == 2


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "expected"),
    [
        pytest.param(
            "0::/job_7/step_batch/task_0",
            [("/", "v2", "cgroup2", "rw")],
            {
                "v2/job_7/memory.max": 8 * GIGABYTE,
                "v2/job_7/step_batch/task_0/memory.max": "max",
                "v2/job_7/cpu.max": "max 100000",
                "v2/job_8/memory.max": GIGABYTE,
            },
            (64, 8),
            id="a job's limit, above its task",
        ),
        pytest.param(
            "0::/",
            [("/", "v2", "cgroup2", "rw")],
            {"v2/memory.max": 2 * GIGABYTE, "v2/cpu.max": "250000 100000"},
            (2, 2),
            id="a container",
        ),
        pytest.param(
            "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
            [
                ("/docker/abc", "memory", "cgroup", "rw,memory"),
                ("/docker/abc", "cpu", "cgroup", "rw,cpu,cpuacct"),
                ("/docker/other", "other", "cgroup", "rw,memory"),
                ("/", "v2", "cgroup2", "rw"),
            ],
            {
                "memory/memory.limit_in_bytes": 3 * GIGABYTE,
                "other/memory.limit_in_bytes": GIGABYTE,
                "cpu/cpu.cfs_quota_us": 50_000,
                "cpu/cpu.cfs_period_us": 100_000,
            },
            (1, 3),
            id="a container, in version 1",
        ),
        pytest.param(
            "4:memory:/\n2:cpu:/",
            [("/", "memory", "cgroup", "rw,memory"), ("/", "cpu", "cgroup", "rw,cpu")],
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100_000,
            },
            (64, 512),
            id="no limits, in version 1",
        ),
    ],
)
def test_control_groups_limit_what_is_offered(tmp_path, groups, mounts, files, expected):
    mountinfo = "".join(
        f"30 20 0:26 {root} {tmp_path / place} rw shared:4 - {system} none {options}\n"
        for root, place, system, options in mounts
    )
    for name, text in (files | {"cgroup": groups, "mountinfo": mountinfo}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert offered() == expected


def test_a_gpu_job_keeps_to_its_cards_part_of_the_cores(monkeypatch):
    def threads():
        variables = confined_to(Device("worker", "GPU-a", "Card", True, 80, 1), 1)
        return variables["OMP_NUM_THREADS"], variables["TORCHINDUCTOR_COMPILE_THREADS"]

    assert threads() == ("4", "32")
    for name, value in {"JOB_ID": "7", "JOB_GPUS": "2,3", "CPUS_ON_NODE": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert threads() == ("2", "2")


def test_a_workers_name_tells_its_slurm_job(monkeypatch):
    monkeypatch.setattr(allocation.socket, "gethostname", lambda: "gpu-7.jobs.example.org")
    assert allocation.job_of_worker(allocation.new_worker_name()) is None
    monkeypatch.setenv("SLURM_JOB_ID", "1234")
    assert allocation.job_of_worker(allocation.new_worker_name()) == "1234"
