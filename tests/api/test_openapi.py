import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from knowlab.core.jobs.registry import example_specs
from knowlab.core.specs.documents import parse_document
from tests.support import experiment, missing, train
from tests.support.service import Service

BIN = Path(sys.executable).parent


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
    assert [name for name, each in fields.items() if "default" in each] == []


def test_every_call_refuses_a_query_parameter_that_it_does_not_have(embedded, document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            known = [p["name"] for p in operation.get("parameters", []) if p["in"] == "query"]
            query = dict.fromkeys([*known, "dry_run"], "1")
            answer = embedded.http.request(method, re.sub(r"{\w+}", "x", path), params=query)
            assert answer.status_code == 422 and "422" in operation["responses"], path
            assert [error["pointer"] for error in answer.json()["errors"]] == ["/dry_run"], path


def test_a_misspelt_query_parameter_queues_nothing_and_gets_the_nearest_name(embedded):
    embedded.http.post("/v1/experiments?dry_run=true", json=experiment())
    assert embedded.client.get("/runs")["items"] == []
    assert "'ownr'; did you mean 'owner'?" in embedded.http.get("/v1/runs?ownr=a").json()["detail"]


def test_the_json_schema_takes_the_examples_and_refuses_a_typo(embedded):
    validator = jsonschema_rs.validator_for(embedded.http_as(None).get("/spec.schema.json").json())
    assert all(
        validator.is_valid(parse_document(text.encode())) for text in example_specs().values()
    )
    assert not validator.is_valid(experiment(train(corpus={"noize": 0})))


def test_a_generated_python_client_does_a_whole_study(embedded, document, tmp_path):
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    generate = (
        "generate --path openapi.json --output-path generated --meta none --fail-on-warning "
        "--config config.yaml"
    )
    subprocess.run([BIN / "openapi-python-client", *generate.split()], cwd=tmp_path, check=True)
    study = Path(__file__).with_name("generated_study.py").read_text()
    with embedded.worker():
        subprocess.run(
            [sys.executable, "-c", study, embedded.url, embedded.token],
            cwd=tmp_path,
            check=True,
        )


def test_generated_typescript_compiles(document, tmp_path):
    if not shutil.which("npm"):
        missing("Node.js and npm")
    (tmp_path / "use.ts").write_text(
        'import type { components } from "./api";\n'
        'export const run: components["schemas"]["NewTrainSpec"] = { kind: "train", corpus: '
        "{ noise: 0.1 } };\n"
    )
    for command in (
        "npm install --prefix . --no-audit --no-fund --silent openapi-typescript@7 typescript@5",
        "node_modules/.bin/openapi-typescript openapi.json --output api.ts",
        "node_modules/.bin/tsc --strict --noEmit --target es2022 --moduleResolution bundler "
        "--module es2022 --skipLibCheck use.ts",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)


@pytest.mark.long
def test_schemathesis_finds_no_server_error(postgres, tmp_path):
    with Service.running(home=tmp_path / "home", database_url=postgres.new_database()) as service:
        service.submit()
        # These wait by design, or would revoke the token in use.
        skipped = "wait_for_run|wait_for_experiment|follow_run|revoke_token"
        options = (
            "--checks not_a_server_error --phases examples,coverage,fuzzing --max-examples 12 "
            f"--seed 0 --generation-database none --exclude-operation-id-regex {skipped}"
        )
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
