"""MLflow's side of `tracking.py`.

It runs in MLflow's own environment, and does what each line names.
"""

import json
import sys

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

client = MlflowClient(sys.argv[1])
orders = json.loads(sys.stdin.readline())
listed, other = client.create_experiment("listed"), client.create_experiment("other")
params = [Param(name, str(value)) for name, value in orders["settings"].items()]
summary = [Metric(name, 0.5, 0, 0) for name in orders["metrics"]]
for _ in range(orders["runs"]):
    client.log_batch(client.create_run(listed).info.run_id, summary, params)

print("ready", flush=True)
for action in map(str.strip, sys.stdin):
    if action == "write":
        run_id = client.create_run(other).info.run_id
        client.log_batch(
            run_id, [Metric("loss", 1 / (step + 3), 0, step) for step in range(orders["points"])]
        )
    elif action == "read":
        assert len(client.get_metric_history(run_id, "loss")) == orders["points"]
    elif action == "list":
        assert len(client.search_runs([listed], max_results=100)) == 100
    else:
        client.create_run(other)
    print("done", flush=True)
