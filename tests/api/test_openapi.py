import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from core.specs.documents import parse_document
from core.specs.examples import example_specs
from tests.support import experiment, missing, train
from tests.support.service import Service

BIN = Path(sys.executable).parent
GENERATED_CLIENTS_STUDY = """
import io, sys
from generated import AuthenticatedClient
from generated.api.artifacts import download_artifact
from generated.api.datasets import upload_dataset
from generated.api.experiments import submit_experiment
from generated.api.metrics import get_metrics
from generated.api.runs import wait_for_run
from generated.models import *
from generated.types import File

client = AuthenticatedClient(sys.argv[1], sys.argv[2])
file = File(io.BytesIO(b"subject,object\\nPeru,Lima"))
assert upload_dataset.sync(client=client, body=file, kind=UploadDatasetKind.FACTS, format_=UploadDatasetFormat.CSV).rows == 1

def submit(noise):
    run = NewTrainSpec(kind="train", preset=NewTrainSpecPreset.SMOKE, corpus=NewCorpus(noise=noise), training=NewTraining())
    return submit_experiment.sync(client=client, body=NewExperiment(runs=[run]))

run = wait_for_run.sync(submit(0.1).runs[0].id, client=client, seconds=300)
assert (run.state, run.spec.training.steps, run.spec.corpus.entities, run.spec.corpus.noise) == ("succeeded", 40, 60, 0.1)
assert next(s for s in get_metrics.sync(run.id, client=client).series if s.name == "acc_pku").steps == [0, 20, 40]
assert download_artifact.sync(run.id, "figures/curves.png", client=client).payload.read(4) == b"\\x89PNG"
problem = submit(5)
assert (problem.status, problem.errors[0].pointer) == (422, "/runs/0/corpus/noise")
"""


@pytest.fixture
def document(embedded, tmp_path):
    (tmp_path / "openapi.json").write_bytes(embedded.http_as(None).get("/openapi.json").content)
    return json.loads((tmp_path / "openapi.json").read_bytes())


def test_every_field_and_parameter_is_described_and_no_preset_is_overridden(document):
    fields = {
        f"{name}.{field}": each
        for name, schema in document["components"]["schemas"].items()
        for field, each in schema.get("properties", {}).items()
    }
    operations = [
        operation for methods in document["paths"].values() for operation in methods.values()
    ]
    parameters = {
        f"{op['operationId']}.{each['name']}": each
        for op in operations
        for each in op.get("parameters", [])
    }
    assert [name for name, each in (fields | parameters).items() if "description" not in each] == []
    with_default = {
        name.split(".")[1]
        for name, each in fields.items()
        if name.startswith("New") and "default" in each
    }
    assert with_default <= {"priority", "fresh", "name", "is_admin", "share", "quota", "owner"}


def test_the_json_schema_takes_the_examples_and_refuses_a_typo(embedded):
    validator = jsonschema_rs.validator_for(embedded.http_as(None).get("/spec.schema.json").json())
    assert all(
        validator.is_valid(parse_document(text.encode())) for text in example_specs().values()
    )
    assert not validator.is_valid(experiment(train(corpus={"noize": 0})))


def test_a_generated_python_client_does_a_whole_study(embedded, document, tmp_path):
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    generate = "generate --path openapi.json --output-path generated --meta none --fail-on-warning --config config.yaml"
    subprocess.run([BIN / "openapi-python-client", *generate.split()], cwd=tmp_path, check=True)
    with embedded.worker():
        subprocess.run(
            [sys.executable, "-c", GENERATED_CLIENTS_STUDY, embedded.url, embedded.token],
            cwd=tmp_path,
            check=True,
        )


def test_generated_typescript_compiles(document, tmp_path):
    if not shutil.which("npm"):
        missing("Node.js and npm")
    (tmp_path / "use.ts").write_text(
        'import type { components } from "./api";\n'
        'export const run: components["schemas"]["NewTrainSpec"] = { kind: "train", corpus: { noise: 0.1 } };\n'
    )
    for command in (
        "npm install --prefix . --no-audit --no-fund --silent openapi-typescript@7 typescript@5",
        "node_modules/.bin/openapi-typescript openapi.json --output api.ts",
        "node_modules/.bin/tsc --strict --noEmit --target es2022 --moduleResolution bundler --module es2022 --skipLibCheck use.ts",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)


def test_schemathesis_finds_no_server_error(postgres, tmp_path):
    with Service.running(home=tmp_path / "home", database_url=postgres.new_database()) as service:
        service.submit()
        # These wait by design, or would revoke the token in use.
        skipped = "wait_for_run|wait_for_experiment|follow_run|revoke_token"
        options = f"--checks not_a_server_error --phases examples,coverage,fuzzing --max-examples 12 --seed 0 --generation-database none --exclude-operation-id-regex {skipped}"
        command = [
            BIN / "schemathesis",
            "run",
            f"{service.url}/openapi.json",
            "-H",
            f"Authorization: Bearer {service.token}",
            *options.split(),
        ]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            env=os.environ | {"NO_COLOR": "1"},
        )
    assert done.returncode == 0, done.stdout[-4000:]
