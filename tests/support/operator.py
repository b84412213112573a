"""An operator who starts a lab by the docs' commands, in a home and a checkout of their own."""

import os
import re
import subprocess
import tempfile

from knowlab import Client
from tests.support import ROOT, train, until

AS_ANOTHER_USER = ["unshare", "--map-user=65534", "--map-group=65534"]
LONG_RUN = train(
    architecture={"dropout": 0.1},
    training={"steps": 400, "checkpoint_every": 40},
    evaluation={"every": 200},
    fresh=True,
)


def commands_of(page):
    return re.findall(r"^```sh\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S)


class Operator:
    def __init__(self, home, server):
        self.home, self.checkout = home, home / "knowlab"
        self.checkout.mkdir()
        for name in (".venv", ".servers"):
            (self.checkout / name).symlink_to(ROOT / name)
        self.environment = os.environ | {
            "HOME": str(home),
            "KNOWLAB_HOME": str(home / ".knowlab"),
            "SERVER": server,
        }
        *starting, signing_in = commands_of("operations.md")
        self.run(*starting, under=AS_ANOTHER_USER)
        token = self.run(". ./.env", "echo $KNOWLAB_ADMIN_TOKEN")
        self.run(". .venv/bin/activate", signing_in, input=token)
        self.client = Client("http://127.0.0.1:8000", token.strip())

    def run(self, *commands, under=(), input=""):
        with tempfile.TemporaryFile("w+") as output:  # Daemons would hold a pipe open.
            done = subprocess.run(
                [*under, "bash", "-euo", "pipefail", "-c", "\n".join(commands)],
                cwd=self.checkout,
                env=self.environment,
                input=input,
                stdout=output,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,  # With no terminal, a prompt reads the input.
                timeout=600,
            )
            output.seek(0)
            text = output.read()
        assert done.returncode == 0, text + self.logs()
        return text

    def with_settings(self, *commands):
        return self.run(". .venv/bin/activate", ". ~/lab.env", *commands)

    def logs(self):
        files = [
            *self.home.glob("*.log"),
            *self.home.glob("lab/api.log"),
            *self.home.glob(".*/*/*.log"),
        ]
        return "".join(f"\n{file}:\n{file.read_text()[-1200:]}" for file in files)

    def submit(self, *runs):
        return self.client.submit({"runs": runs})["runs"][0]["id"]

    def attempts(self, run_id):
        return self.client.get(f"/runs/{run_id}/attempts")["items"]

    def wait_for_a_checkpoint(self, run_id):
        until(lambda: self.client.get(f"/runs/{run_id}/artifacts", under="checkpoints")["items"])

    def result(self, run_id):
        """Once it has ended: its numbers, and its weights' hashes."""
        path = f"/runs/{run_id}"
        until(lambda: self.client.get(f"{path}/wait", seconds=5)["finished_at"], seconds=900)
        run, files = self.client.get(path), self.client.get(f"{path}/artifacts")["items"]
        assert run["state"] == "succeeded", run["error"]
        weights = {f["path"]: f["sha256"] for f in files if f["path"].endswith(".safetensors")}
        return run["summary"], self.client.get(f"{path}/metrics")["series"], weights
