"""What Compose makes of the file and of `.env`. No container is started."""

import json
import shutil
import subprocess

import pytest

from knowlab.core.basics.settings import Settings
from tests.support import ROOT
from tests.support.servers import program

SECRETS = dict.fromkeys(
    ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET", "KNOWLAB_ADMIN_TOKEN"), "x"
)
OURS = ("api", "worker", "gpu-worker")


@pytest.fixture
def compose(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)

    def services(**settings):
        lines = (f"{name}='{value}'\n" for name, value in (SECRETS | settings).items())
        (tmp_path / ".env").write_text("".join(lines))
        command = [program("docker-compose"), "--profile", "gpu", "config", "--format", "json"]
        done = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, check=True)
        return json.loads(done.stdout)["services"]

    return services


def test_all_services_come_back_after_a_reboot_and_listen_on_loopback(compose):
    services = compose()
    assert {service["restart"] for service in services.values()} == {"unless-stopped"}
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    (cards,) = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert cards["driver"] == "nvidia"


@pytest.mark.parametrize("name", SECRETS)
def test_there_is_no_default_password(compose, name):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        compose(**{name: ""})
    assert name.encode() in refusal.value.stderr


def test_each_setting_reaches_the_containers_but_for_those_that_compose_fixes(compose):
    names = ["HF_TOKEN", *(f"KNOWLAB_{name.upper()}" for name in Settings.model_fields)]
    given = {name: f'/{{"{name}"}} #1' for name in names}
    services = compose(**given)
    fixed = {"HOME", "DATABASE_URL", "REDIS_URL", "S3_BUCKET", "MODEL_FOLDER"}
    assert {
        service: {
            name.removeprefix("KNOWLAB_")
            for name, value in given.items()
            if services[service]["environment"][name] != value
        }
        for service in OURS
    } == {
        "api": fixed,
        "worker": fixed | {"ADMIN_TOKEN"},
        "gpu-worker": fixed | {"ADMIN_TOKEN", "CPU_THREADS"},
    }


def test_the_model_folder_is_mounted_for_reading_where_the_setting_points(compose, tmp_path):
    with_one, without = compose(KNOWLAB_MODEL_FOLDER="./my models"), compose()
    for name in OURS:
        mounts = {mount["target"]: mount for mount in with_one[name]["volumes"]}
        mount = mounts[with_one[name]["environment"]["KNOWLAB_MODEL_FOLDER"]]
        assert (mount["source"], mount["read_only"]) == (str(tmp_path / "my models"), True)
        assert without[name]["environment"]["KNOWLAB_MODEL_FOLDER"] == ""
