"""The workers and the line."""

from fastapi import APIRouter, Depends
from sqlalchemy import func, select

from knowlab.api.context import Service, require_admin
from knowlab.api.schemas.people import Device, Pool, Worker
from knowlab.api.views import show_runs
from knowlab.core.basics.errors import NotFound
from knowlab.core.store import pool, tables
from knowlab.core.store.tables import Attempt, Run

router = APIRouter(tags=["pool"])
SHOWN_PER_PERSON = 5


@router.get("/pool")
def get_pool(service: Service) -> Pool:
    """Who is on which device, and who waits and why."""
    turn = func.row_number().over(
        partition_by=Run.owner, order_by=(Run.is_blocked, Run.priority.desc(), Run.number)
    )
    line = select(Run.number, turn.label("turn")).where(Run.state == "queued").subquery()
    with service.database.reading() as session:
        running = session.execute(
            select(Run, Attempt)
            .join(Attempt, Attempt.run_id == Run.id)
            .where(Attempt.ended_at.is_(None))
        ).all()
        shown = show_runs(session, [run for run, _ in running])
        placed = [
            ((attempt.worker, attempt.device), run)
            for (_, attempt), run in zip(running, shown, strict=True)
        ]
        workers = [
            Worker(
                name=worker.name,
                is_draining=worker.is_draining,
                is_reachable=worker.is_reachable,
                kinds=worker.kinds,
                devices=[
                    Device(
                        **device,
                        runs=[run for place, run in placed if place == (worker.name, device["id"])],
                    )
                    for device in worker.devices
                ],
            )
            for worker in pool.live_workers(session)
        ]
        next_runs = (
            select(Run)
            .join(line, line.c.number == Run.number)
            .where(line.c.turn <= SHOWN_PER_PERSON)
        )
        waiting = show_runs(session, session.scalars(next_runs).all())
        queued = session.scalar(select(func.count()).where(Run.state == "queued")) or 0
    waiting.sort(key=lambda run: (run.waiting and run.waiting.place) or queued + 1)
    return Pool(workers=workers, queued=queued, waiting=waiting)


@router.post("/workers/{name}/drain", status_code=204, dependencies=[Depends(require_admin)])
def drain_worker(service: Service, name: str) -> None:
    """Its runs save their work and go back to the queue, and the worker ends. For admins."""
    with service.database.writing() as session:
        if (worker := session.get(tables.Worker, name)) is None:
            raise NotFound(f"No worker is named {name!r}")
        worker.is_draining = True
