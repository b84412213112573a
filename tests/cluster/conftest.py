"""`make test-slurm` and `make test-hosts` run these, in namespaces that end all that they start."""

import os
import subprocess

import psutil
import pytest

collect_ignore_glob = [] if os.environ.get("KNOWLAB_TEST_CLUSTER") else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def _own_network():
    assert not psutil.net_if_stats()["lo"].isup, "This must have a network of its own; use make"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
