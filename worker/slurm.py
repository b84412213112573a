"""Submitting and listing this user's Slurm jobs of one name."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from knowlab.core.basics.errors import Unavailable

SCRIPT = Path(__file__).parent / "data" / "worker.sbatch"
COMMAND_SECONDS = 120
# A worker needs no one's token, and must not take this shell's allocation for its own.
NOT_PASSED_ON = (
    "KNOWLAB_ADMIN_TOKEN",
    "KNOWLAB_TOKEN",
    "CUDA_VISIBLE_DEVICES",
    "SLURM_CPUS_",
    "SLURM_JOB_",
    "SLURM_MEM_",
    "SLURM_STEP_",
    "SQUEUE_",  # A user's own filters would hide jobs, which would then be submitted again.
)


@dataclass(frozen=True)
class BatchJobs:
    """Settings reach a job in its environment, which Slurm shows to no other user."""

    name: str
    options: Sequence[str]
    script: Sequence[str]
    """With its arguments."""

    def check(self) -> None:
        self._sbatch("--test-only")

    def submit(self) -> str:
        return self._sbatch("--parsable").strip().partition(";")[0]

    def unfinished(self) -> set[str]:
        own = (f"--user={os.getuid()}", f"--name={self.name}")
        return set(_run("squeue", "--all", "--noheader", "--format=%A", *own).split())

    def _sbatch(self, mode: str) -> str:
        fixed = (f"--job-name={self.name}", "--export=ALL", mode)
        return _run("sbatch", *self.options, *fixed, *self.script)


def _run(*command: str) -> str:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(NOT_PASSED_ON)
    }
    # So that a job's `knowlab` is this one.
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{command[0]} gave no answer in {COMMAND_SECONDS} s") from None
    if done.returncode:
        raise Unavailable(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout
