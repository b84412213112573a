import tarfile
from pathlib import Path

import pytest


def unpacked(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """What `write_stored.py` wrote with the first release."""
    return unpacked("stored", tmp_path_factory)


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """`git archive c27d156 docs/api.md 'examples/*.yaml' | xz`"""
    return unpacked("documented", tmp_path_factory)
