"""The pool's state, read from the database in the form that the policy takes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, case, func, select, update
from sqlalchemy.orm import Session

from knowlab.core.specs.base import Resources
from knowlab.core.store import policy
from knowlab.core.store.database import now
from knowlab.core.store.policy import Device, Person, Pool, Running, Waiting
from knowlab.core.store.tables import Attempt, Run, User, Worker

IS_READY = and_(Run.state == "queued", Run.is_blocked == False)  # noqa: E712
_read_needs = lru_cache(maxsize=1024)(Resources.model_validate_json)


class Wait(NamedTuple):
    place: int | None
    reason: policy.Reason
    message: str


def register(
    session: Session, name: str, devices: Sequence[Device], lease_seconds: float
) -> Worker:
    worker = session.get(Worker, name) or Worker(name=name, is_draining=False)
    worker.devices = [asdict(device) for device in devices]
    worker.expires_at = now(session) + lease_seconds
    session.add(worker)
    return worker


def unregister(session: Session, name: str) -> None:
    """Its row stays for a day, as the record that the pool has such devices."""
    session.execute(update(Worker).where(Worker.name == name).values(expires_at=now(session)))


def live_workers(session: Session) -> Sequence[Worker]:
    return session.scalars(
        select(Worker).where(Worker.expires_at > now(session)).order_by(Worker.name)
    ).all()


def read_pool(session: Session) -> Pool:
    """Without the waiting runs."""
    time = now(session)
    people = {
        name: Person(share, quota, policy.decayed(gpu, time - at), policy.decayed(cpu, time - at))
        for name, share, quota, gpu, cpu, at in session.execute(
            select(
                User.name,
                User.share,
                User.quota,
                User.recent_gpu_seconds,
                User.recent_cpu_seconds,
                User.recent_at,
            )
        )
    }
    workers = session.scalars(select(Worker)).all()
    devices = [
        Device(**device)
        for worker in workers
        if worker.expires_at > time and not worker.is_draining
        for device in worker.devices
    ]
    running = [
        Running(
            a.run_id,
            a.owner,
            a.worker,
            a.device,
            a.is_gpu,
            a.slots,
            a.weight,
            time - a.started_at,
            bool(stop),
        )
        for a, stop in session.execute(
            select(Attempt, Run.stop_reason)
            .join(Run, Run.id == Attempt.run_id)
            .where(Attempt.ended_at.is_(None))
        )
    ]
    gpus = [device for worker in workers for device in worker.devices if device["is_gpu"]]
    return Pool(people, devices, running, [], max((gpu["memory_gb"] for gpu in gpus), default=None))


def with_waiting(session: Session, pool: Pool, *conditions: ColumnElement[bool]) -> Pool:
    group = (Run.owner, Run.needs, Run.priority)
    firsts = session.execute(
        select(func.min(Run.number), *group).where(IS_READY, *conditions).group_by(*group)
    )
    waiting = [
        Waiting(number, owner, _read_needs(needs), priority)
        for number, owner, needs, priority in firsts
    ]
    return replace(pool, waiting=waiting)


def waits(session: Session, runs: Sequence[Run]) -> dict[str, Wait]:
    """For each of these runs that is queued, its place and why it waits."""
    queued = [run for run in runs if run.state == "queued"]
    found = {
        run.id: Wait(None, "parent", f"It waits for run {run.parent_id}")
        for run in queued
        if run.is_blocked
    }
    if not (ready := [run for run in queued if not run.is_blocked]):
        return found
    pool = read_pool(session)
    # Runs before and after those that are asked about need only be counted.
    low, high = min(run.number for run in ready), max(run.number for run in ready)
    clamped = case((Run.number < low, low - 1), (Run.number > high, high + 1), else_=Run.number)
    group = (Run.owner, Run.needs, Run.priority, clamped.label("clamped"))
    counts = select(*group, func.count()).where(IS_READY).group_by(*group)
    totals: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    own_ahead = {}
    for owner, stated, _, number, count in session.execute(
        counts.order_by(Run.priority.desc(), "clamped")
    ):
        total = totals[pool.wants_gpu(_read_needs(stated))]
        own_ahead[number] = total[owner]
        total[owner] += count
    for run in ready:
        needs = _read_needs(run.needs)
        is_gpu = pool.wants_gpu(needs)
        reason, message = policy.why_waiting(pool, run.owner, needs)
        place = policy.place_in_line(
            pool, run.owner, own_ahead.get(run.number, 0), is_gpu, totals[is_gpu]
        )
        found[run.id] = Wait(None if reason == "never_fits" else place, reason, message)
    return found
