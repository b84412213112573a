"""The wheel and the sdist, built from the files that Docker is given."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, experiment

USERS_OWN = ("core/__init__.py", "api.py", "worker.py", "migrations/__init__.py", "examples.py")


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def copy_checkout(folder):
    given = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)

    def left_out(parent, names):
        return set(names) - set(given) if Path(parent) == ROOT else {"__pycache__"}

    return shutil.copytree(ROOT, folder, symlinks=True, ignore=left_out)


def build(source, kind):
    code = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    subprocess.run([sys.executable, "-c", code], cwd=source, check=True)
    return next((source / "dist").glob({"wheel": "*.whl", "sdist": "*.tar.gz"}[kind]))


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {
            name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name
        }


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """With what work in it leaves behind."""
    folder = copy_checkout(tmp_path_factory.mktemp("package") / "checkout")
    write(folder / "build/lib/core/__init__.py")
    write(folder / "core/__pycache__/stale.pyc")
    write(folder / "examples/plugin/build/lib/outside/__init__.py")
    return folder


@pytest.fixture(scope="module")
def wheel(checkout):
    return build(checkout, "wheel")


def test_the_wheel_has_all_of_knowlab_and_nothing_else(checkout, wheel):
    files = {
        Path(folder, name).relative_to(checkout).as_posix()
        for folder, _, names in os.walk(checkout / "knowlab", followlinks=True)
        for name in names
    }
    wanted = {name for name in files if not re.search("__pycache__|examples/plugin/", name)}
    assert set(contents(wheel)) == wanted > {"knowlab/py.typed", "knowlab/api/dashboard/main.js"}


def test_the_sdist_builds_the_same_wheel(checkout, wheel, tmp_path):
    with tarfile.open(build(checkout, "sdist")) as archive:
        archive.extractall(tmp_path, filter="data")
    (source,) = tmp_path.iterdir()
    assert contents(build(source, "wheel")) == contents(wheel)


def test_the_wheel_migrates_and_runs_a_job_beside_a_users_own_modules(wheel, tmp_path):
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    install = ["--python", python, "install", "--no-deps", "--no-index", "--no-compile", wheel]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([sys.executable, "-m", "pip", *install], env=environment, check=True)
    # This lends the libraries, but not the checkout: a lent folder's own .pth files are not read.
    (site_packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    write(site_packages / "libraries.pth", sysconfig.get_path("purelib"))
    work = tmp_path / "work"
    for name in USERS_OWN:
        write(work / name, f"raise SystemExit('The user\\'s {name} was imported')")
    write(work / "spec.json", json.dumps(experiment()))

    environment |= {"PYTHONPATH": str(work), "KNOWLAB_HOME": str(tmp_path / "home")}
    command = [python.with_name("knowlab"), "run", "spec.json", "--out", "out"]
    subprocess.run(command, cwd=work, env=environment, check=True)
    assert (work / "out/report/curves.png").exists()


def test_a_checkout_without_links_says_so(tmp_path, capfd):
    folder = copy_checkout(tmp_path / "checkout")
    for link in [path for path in (folder / "knowlab").iterdir() if path.is_symlink()]:
        target = link.readlink()
        link.unlink()
        write(link, str(target))
    with pytest.raises(subprocess.CalledProcessError):
        build(folder, "wheel")
    assert "core.symlinks=true" in capfd.readouterr().err
