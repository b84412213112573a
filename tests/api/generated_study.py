"""A study through the generated client. test_openapi.py runs it, beside that client."""

import io
import sys

from generated import AuthenticatedClient
from generated.api.artifacts import download_artifact
from generated.api.datasets import upload_dataset
from generated.api.experiments import submit_experiment
from generated.api.metrics import get_metrics
from generated.api.runs import wait_for_run
from generated.models import (
    NewCorpus,
    NewExperiment,
    NewTraining,
    NewTrainSpec,
    NewTrainSpecPreset,
    UploadDatasetFormat,
    UploadDatasetKind,
)
from generated.types import File

client = AuthenticatedClient(sys.argv[1], sys.argv[2])
file = File(io.BytesIO(b"subject,object\nPeru,Lima"))
assert (
    upload_dataset.sync(
        client=client, body=file, kind=UploadDatasetKind.FACTS, format_=UploadDatasetFormat.CSV
    ).rows
    == 1
)


def submit(noise):
    run = NewTrainSpec(
        kind="train",
        preset=NewTrainSpecPreset.SMOKE,
        corpus=NewCorpus(noise=noise),
        training=NewTraining(),
    )
    return submit_experiment.sync(client=client, body=NewExperiment(runs=[run]))


run = wait_for_run.sync(submit(0.1).runs[0].id, client=client, seconds=300)
assert (run.state, run.spec.training.steps, run.spec.corpus.entities, run.spec.corpus.noise) == (
    "succeeded",
    40,
    60,
    0.1,
)
assert next(
    s for s in get_metrics.sync(run.id, client=client).series if s.name == "acc_pku"
).steps == [0, 20, 40]
assert (
    download_artifact.sync(run.id, "figures/curves.png", client=client).payload.read(4)
    == b"\x89PNG"
)
problem = submit(5)
assert (problem.status, problem.errors[0].pointer) == (422, "/runs/0/corpus/noise")
