"""Finding runs, waiting for them, and changing their state."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from knowlab.api.context import Caller, Context, Service, require_owner
from knowlab.api.schemas.runs import Attempts, Run, RunPage
from knowlab.api.views import PageCursor, PageSize, newest_first, show_run, show_runs
from knowlab.core.store import runs, tables
from knowlab.core.store.tables import ENDED, State

router = APIRouter(tags=["runs"])
POLL_SECONDS = 0.3
WaitSeconds = Annotated[float, Query(ge=0, le=600, description="How long to wait, at most.")]


@router.get("/runs")
def list_runs(
    service: Service,
    state: Annotated[
        list[State] | None, Query(description="Only runs in one of these states.")
    ] = None,
    owner: Annotated[str | None, Query(description="Only this person's.")] = None,
    kind: Annotated[str | None, Query(description="Only this job kind.")] = None,
    experiment_id: Annotated[str | None, Query(description="Only this experiment's.")] = None,
    name: Annotated[str | None, Query(description="Only those with this in their name.")] = None,
    where: Annotated[
        list[str] | None,
        Query(max_length=20, description="Conditions on the spec, such as `corpus.noise>=0.05`."),
    ] = None,
    cursor: PageCursor = None,
    limit: PageSize = 100,
) -> RunPage:
    """The lab's runs."""
    equal = {"owner": owner, "kind": kind, "experiment_id": experiment_id}
    query = select(tables.Run).filter_by(
        **{field: value for field, value in equal.items() if value}
    )
    if state:
        query = query.where(tables.Run.state.in_(state))
    if name:
        query = query.where(tables.Run.name.icontains(name, autoescape=True))
    with service.database.reading() as session:
        query = query.where(*(runs.spec_condition(session, text) for text in where or []))
        page, next_cursor = newest_first(session, query, tables.Run.number, cursor, limit)
        return RunPage(items=show_runs(session, page), next_cursor=next_cursor)


@router.get("/runs/{run_id}")
def get_run(service: Service, run_id: str) -> Run:
    """A run's state, progress, spec and summary."""
    with service.database.reading() as session:
        return show_run(session, runs.find(session, run_id))


@router.get("/runs/{run_id}/wait")
async def wait_for_run(service: Service, run_id: str, seconds: WaitSeconds = 60) -> Run:
    """Answer once the run has ended, or when the time is up."""
    await wait_until_ended(service, tables.Run.id == run_id, seconds)
    return await run_in_threadpool(get_run, service, run_id)


@router.get("/runs/{run_id}/attempts")
def list_attempts(service: Service, run_id: str) -> Attempts:
    """Where each of a run's processes ran, and how it ended."""
    with service.database.reading() as session:
        query = select(tables.Attempt).filter_by(run_id=runs.find(session, run_id).id)
        return Attempts.model_validate(
            {"items": session.scalars(query.order_by(tables.Attempt.number)).all()}
        )


@router.post("/runs/{run_id}/cancel")
def cancel_run(service: Service, caller: Caller, run_id: str) -> Run:
    """A running job saves a checkpoint and then ends. A run that has ended stays as it is."""
    with service.database.changing_queue() as session:
        run = _own_run(session, caller, run_id)
        runs.cancel(session, run)
        return show_run(session, run)


@router.post("/runs/{run_id}/retry")
def retry_run(service: Service, caller: Caller, run_id: str) -> Run:
    """Queue a failed or cancelled run again, to go on from its last checkpoint."""
    with service.database.changing_queue() as session:
        run = _own_run(session, caller, run_id)
        runs.retry(session, run)
        answer = show_run(session, run)
    service.wake_workers()
    return answer


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(service: Service, caller: Caller, run_id: str) -> None:
    """Delete a run and free its storage. Refused while it runs, or another run builds on it."""
    with service.database.changing_queue() as session:
        run = _own_run(session, caller, run_id)
        runs.remove(session, [run])


def _own_run(session: Session, caller: tables.User, run_id: str) -> tables.Run:
    run = runs.find(session, run_id, lock=True)
    require_owner(caller, run.owner)
    return run


async def wait_until_ended(service: Context, chosen: ColumnElement[bool], seconds: float) -> None:
    unended = select(tables.Run.id).where(chosen, tables.Run.state.not_in(ENDED)).limit(1)

    def any_left() -> bool:
        with service.database.reading() as session:
            return session.scalar(unended) is not None

    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and await run_in_threadpool(any_left):
        await asyncio.sleep(POLL_SECONDS)
