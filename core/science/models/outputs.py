"""What every job on a published model saves: its revisions, and the rows that it skipped."""

from typing import TypedDict

from knowlab.core.jobs.outputs import Metric, Table


class RevisionRow(TypedDict):
    revision: str
    commit: str | None
    weights: str
    twin_of: str | None


class SkippedRow(TypedDict):
    row: str
    reason: str


REVISIONS = Table(
    "revisions",
    RevisionRow,
    "Revisions",
    "The commit and the weights behind each result. A twin has the same weights as the revision "
    "named. Which twin is the true one can't be known, so the figures and the other tables leave "
    "them all out, unless they are just steps 0 and 1.",
    beside=lambda result, row: {"left_out": row["step"] in result.left_out},
    shows_left_out=True,
)
SKIPPED = Table("skipped", SkippedRow, "Skipped rows", "The rows that were not scored, and why.")
SKIPPED_COUNT = Metric("skipped", "Skipped rows", None)
