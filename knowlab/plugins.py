"""All that a package which adds a job kind needs. It imports no torch. See docs/plugins.md."""

from knowlab.core.basics.errors import Fault, JobFailed
from knowlab.core.jobs.kind import Cost, Inputs, Kind
from knowlab.core.jobs.outputs import Item, Metric, Result, Table
from knowlab.core.jobs.reporter import Files, Reporter, stage_examples, staged, tracked
from knowlab.core.specs.base import ModelSource, RunSource, RunSpec, Section

__all__ = [
    "Cost",
    "Fault",
    "Files",
    "Inputs",
    "Item",
    "JobFailed",
    "Kind",
    "Metric",
    "ModelSource",
    "Reporter",
    "Result",
    "RunSource",
    "RunSpec",
    "Section",
    "Table",
    "stage_examples",
    "staged",
    "tracked",
]
