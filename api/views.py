"""Stored rows as the API shows them, a page at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Annotated, Any

from fastapi import Query
from pydantic_core import to_json
from sqlalchemy.orm import Session

from knowlab.api.schemas.experiments import Experiment
from knowlab.api.schemas.runs import Run
from knowlab.core.jobs.outputs import label_of
from knowlab.core.jobs.registry import KINDS
from knowlab.core.store import pool, tables

PageCursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,9}$", description="The `next_cursor` of the page before.")
]
PageSize = Annotated[
    int, Query(ge=1, le=1000, description="Items a page, at most. Large items make a shorter page.")
]
PAGE_BYTES = 3_000_000
BINARY: dict[str, Any] = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


def leading(rows: Iterable[dict[str, Any]], limit: int) -> list[dict[str, Any]]:
    """Up to `limit` rows, ending with the one that fills a page."""
    page, size = [], 0
    for row in islice(rows, limit):
        page.append(row)
        if (size := size + len(to_json(row))) > PAGE_BYTES:
            break
    return page


def show_runs(session: Session, runs: Sequence[tables.Run]) -> list[Run]:
    session.flush()
    waits = pool.waits(session, runs)
    stored = Run.model_fields.keys() - {"label", "waiting", "headline"}
    return [
        Run.model_validate(
            {field: getattr(run, field) for field in stored}
            | {"label": label_of(run.name, run.variation), "waiting": waits.get(run.id)}
            | {"headline": _headline(run)}
        )
        for run in runs
    ]


def _headline(run: tables.Run) -> dict[str, str]:
    metrics = KINDS[run.kind].metrics if run.kind in KINDS else ()
    return {
        each.name: each.title for each in metrics if each.is_headline and each.name in run.summary
    }


def show_run(session: Session, run: tables.Run) -> Run:
    return show_runs(session, [run])[0]


def show_experiment(
    session: Session, experiment: tables.Experiment, runs: Sequence[tables.Run]
) -> Experiment:
    stored = {
        field: getattr(experiment, field)
        for field in ("id", "name", "owner", "created_at", "submitted")
    }
    return Experiment(
        **stored, states=Counter(run.state for run in runs), runs=show_runs(session, runs)
    )
