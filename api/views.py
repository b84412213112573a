"""Stored rows as the API shows them, a page at a time."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Query
from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from knowlab.api.schemas.experiments import Experiment
from knowlab.api.schemas.runs import Run
from knowlab.core.jobs.outputs import label_of
from knowlab.core.jobs.registry import KINDS
from knowlab.core.store import pool, tables

PageCursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,9}$", description="The `next_cursor` of the page before.")
]
PageSize = Annotated[int, Query(ge=1, le=1000, description="Items a page.")]
BINARY: dict[str, Any] = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


def newest_first(
    session: Session,
    query: Select[Any],
    number: InstrumentedAttribute[int],
    cursor: str | None,
    limit: int,
) -> tuple[Sequence[Any], str | None]:
    if cursor:
        query = query.where(number < int(cursor))
    rows = session.scalars(query.order_by(number.desc()).limit(limit + 1)).all()
    return rows[:limit], str(rows[limit - 1].number) if len(rows) > limit else None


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
