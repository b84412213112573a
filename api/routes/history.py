"""A run's metrics and log: whole, or as they come."""

import asyncio
from collections.abc import AsyncIterable, Sequence
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import select

from knowlab.api.context import Service
from knowlab.api.schemas.runs import Log, Metrics, Series
from knowlab.api.views import BINARY, PageCursor
from knowlab.core.basics.errors import NotFound
from knowlab.core.reports.tidy import tidy_metrics
from knowlab.core.store import events, experiments, runs
from knowlab.core.store.tables import ENDED, Event, EventType, Run

router = APIRouter(tags=["metrics"])
POLL_SECONDS = 0.5
EVENTS_PER_READ = 500


def existing_run(service: Service, run_id: str) -> str:
    with service.database.reading() as session:
        if session.scalar(select(Run.id).where(Run.id == run_id)) is None:
            raise NotFound(f"No run has the id {run_id!r}")
    return run_id


ExistingRun = Annotated[str, Depends(existing_run)]


@router.get("/runs/{run_id}/metrics")
def get_metrics(
    service: Service,
    run: ExistingRun,
    name: Annotated[list[str] | None, Query(description="Only these metrics.")] = None,
    max_points: Annotated[
        int | None, Query(ge=2, description="Thin each series to this many points.")
    ] = None,
) -> Metrics:
    """Every point of every metric, unless you ask for fewer."""
    with service.database.reading() as session:
        found = events.read_series(session, [run])[run]
    return Metrics(
        series=[
            Series(name=metric, **(events.thinned(points, max_points) if max_points else points))
            for metric, points in found.items()
            if not name or metric in name
        ]
    )


@router.get(
    "/experiments/{experiment_id}/metrics", response_class=Response, responses={200: BINARY}
)
def export_metrics(
    service: Service,
    experiment_id: str,
    format: Annotated[Literal["csv", "parquet"], Query(description="The file's format.")] = "csv",
) -> Response:
    """One tidy table: a row for each run, metric and step, and a column for each swept field."""
    with service.database.reading() as session:
        own = runs.of_experiment(session, experiments.find(session, experiment_id).id)
        series = events.read_series(session, [run.id for run in own])
    labels = [{"run_id": run.id, "run": run.name, "kind": run.kind, **run.variation} for run in own]
    content = tidy_metrics(labels, list(series.values()), format)
    return Response(
        content, media_type="text/csv" if format == "csv" else "application/octet-stream"
    )


@router.get("/runs/{run_id}/logs")
def get_log(service: Service, run: ExistingRun, cursor: PageCursor = None) -> Log:
    """What the run's processes have printed."""
    with service.database.reading() as session:
        page = events.read(session, run, ["log"], int(cursor or 0), EVENTS_PER_READ)
    lines = [line for event in page for line in event.data["lines"]]
    end = str(page[-1].number) if page else cursor or "0"
    return Log(
        lines=lines, next_cursor=end if len(page) == EVENTS_PER_READ else None, end_cursor=end
    )


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def follow_run(
    service: Service,
    run: ExistingRun,
    types: Annotated[
        list[EventType] | None, Query(alias="type", description="Only these types.")
    ] = None,
    last_event_id: Annotated[
        int, Header(alias="Last-Event-ID", ge=0, lt=2**31, description="Go on after this event.")
    ] = 0,
) -> AsyncIterable[ServerSentEvent]:
    """Server-sent events, from the start until the run has ended.

    `state` is `{state, error}`; `log` is `{lines}`; `metrics` is `{name: {steps, values}}`. When
    a run resumes, `rewind` is `{after}`: forget the `metrics` events with a higher id than that.
    """
    wanted = set(types or get_args(EventType))
    if "metrics" in wanted:
        wanted.add("rewind")

    def read(after: int) -> tuple[Sequence[Event], bool]:
        with service.database.reading() as session:
            # The state first: all events up to an ending are there once it can be seen.
            head = session.execute(select(Run.state, Run.last_event).where(Run.id == run)).first()
            has_new = head is not None and head.last_event > after
            page = events.read(session, run, wanted, after, EVENTS_PER_READ) if has_new else []
            return page, head is None or head.state in ENDED

    while True:
        page, has_ended = await run_in_threadpool(read, last_event_id)
        for event in page:
            last_event_id = event.number
            yield ServerSentEvent(id=str(event.number), event=event.type, data=event.data)
        if len(page) < EVENTS_PER_READ:
            if has_ended:
                return
            await asyncio.sleep(POLL_SECONDS)
