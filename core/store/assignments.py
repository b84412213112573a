"""From the line to a lease: a pass keeps room for runs, and each one's worker takes it up.

An assigned run is still queued, and has no attempt yet, so withdrawing it costs the run nothing.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from knowlab.core.basics.version import source_hash
from knowlab.core.store import events, policy, pool, runs
from knowlab.core.store.database import Database, now
from knowlab.core.store.policy import Device, Running, Terms, Waiting
from knowlab.core.store.queue import Lease
from knowlab.core.store.tables import Attempt, Run

ROOM = ("worker", "device", "is_gpu", "slots", "weight")


class Assignment(NamedTuple):
    lease: Lease
    """The one that its worker will hold."""
    kind: str
    worker: str
    device: str


def assign(
    session: Session, can_send_to: Callable[[str, Terms], bool], seconds: float
) -> list[Assignment]:
    """One pass of the policy. The caller holds the pool's lock, and sends after the commit."""
    made: list[Assignment] = []
    depth = 1
    while True:
        state = pool.read_pool(session)
        devices = [d for d in state.open_devices if can_send_to(d.worker, state.terms_of(d))]
        if not devices:
            return made
        # Most passes start one run or none, so the line is read only as deep as proves needed.
        state = pool.with_waiting(session, state, depth)
        chosen = list(islice(policy.assign(state, devices), depth))
        made += keep_room(session, chosen, seconds)
        if len(chosen) < depth:
            return made
        depth *= 16


def keep_room(
    session: Session, chosen: Sequence[tuple[Waiting, Device]], seconds: float
) -> list[Assignment]:
    if not chosen:
        return []
    until, changes = now(session) + seconds, []
    for run, device in chosen:
        held = Running.assigned(run, device)
        room = {name: getattr(held, name) for name in ROOM}
        changes.append({"number": run.number, "assignment": room, "assigned_until": until})
    session.execute(update(Run), changes)
    query = select(Run.number, Run.id, Run.attempt).where(
        Run.number.in_(run.number for run, _ in chosen)
    )
    leases = {number: Lease(id, attempt + 1) for number, id, attempt in session.execute(query)}
    return [
        Assignment(leases[run.number], run.needs.kind, device.worker, device.id)
        for run, device in chosen
    ]


def take_up(database: Database, assignment: Assignment, lease_seconds: float) -> int | None:
    """Begin the attempt, and give its slots. None if the message is a duplicate, or stale.

    It needs no turn under the pool's lock, because the room is the run's already.
    """
    with database.writing() as session:
        run = session.scalar(select(Run).where(*_stands(assignment)).with_for_update())
        if run is None:
            return None
        assert run.assignment
        attempt = Attempt(
            run_id=run.id,
            number=assignment.lease.attempt,
            owner=run.owner,
            source_hash=source_hash(),
            started_at=now(session),
            **run.assignment,
        )
        run.attempt, run.progress = attempt.number, None
        run.started_at = run.started_at or now(session)
        run.lease_expires_at = now(session) + lease_seconds
        if run.attempt > 1:
            events.rewind(session, run)
        runs.set_state(session, run, "running")
        session.add(attempt)
        return attempt.slots


def decline(database: Database, assignment: Assignment) -> None:
    with database.changing_queue() as session:
        _withdraw(session, *_stands(assignment))


def withdraw_unsent(database: Database, unsent: Sequence[Assignment]) -> None:
    with database.changing_queue() as session:
        for assignment in unsent:
            pool.set_reachable(session, _withdraw(session, *_stands(assignment)), False)


def withdraw_overdue(database: Database) -> None:
    """Their workers get no more until they are heard from, or a deaf one would hold up the line."""
    with database.changing_queue() as session:
        if workers := _withdraw(session, Run.assigned_until < now(session)):
            pool.set_reachable(session, workers, False)


def _stands(assignment: Assignment) -> list[ColumnElement[bool]]:
    run_id, attempt = assignment.lease
    return [
        Run.id == run_id,
        Run.attempt == attempt - 1,
        Run.assignment["worker"].as_string() == assignment.worker,
        Run.assignment["device"].as_string() == assignment.device,
    ]


def _withdraw(session: Session, *conditions: ColumnElement[bool]) -> list[str]:
    """The workers that had them."""
    workers = []
    for run in session.scalars(select(Run).where(*conditions).with_for_update()).all():
        assert run.assignment
        workers.append(run.assignment["worker"])
        run.assignment = run.assigned_until = None
    return workers
