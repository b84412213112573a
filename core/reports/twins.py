"""Revisions with the same weights. At most one is what its name says, and which is unknown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from knowlab.core.jobs.reporter import Row
from knowlab.core.reports.results import Result

BY_DESIGN = {0, 1}
"""The first update of a run that warms up has a rate of 0."""
REVISION_FIELDS = ("revisions", "model.revision")


def with_twins_marked(results: Sequence[Result]) -> list[Result]:
    steps: dict[tuple[str, str], set[int]] = defaultdict(set)
    for result in results:
        for row in result.revisions:
            steps[_key(result, row)].add(row["step"])
    suspect = {key for key, same in steps.items() if len(same) > 1 and same != BY_DESIGN}

    def marked(result: Result) -> Result:
        twins = {r["step"]: r["revision"] for r in result.revisions if _key(result, r) in suspect}
        return replace(result, twins=twins) if twins else result

    return list(map(marked, results))


def twin_notes(results: Iterable[Result]) -> list[str]:
    notes = (
        f"{result.condition}: left out, for having the same weights as another revision: "
        f"{', '.join(result.twins.values())}."
        for result in results
        if result.twins
    )
    return list(dict.fromkeys(notes))


def _key(result: Result, row: Row) -> tuple[str, str]:
    """A revision is compared with those of its run, or of its sweep over revisions."""
    is_swept = any(field in result.variation for field in REVISION_FIELDS)
    return result.condition_without(*REVISION_FIELDS) if is_swept else result.id, row["weights"]
