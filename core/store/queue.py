"""Claims and leases: the changes of state that workers make."""

from typing import NamedTuple

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from knowlab.core.basics.version import source_hash
from knowlab.core.store import artifacts, events, policy, pool, runs
from knowlab.core.store.database import Database, now
from knowlab.core.store.policy import Device
from knowlab.core.store.tables import Attempt, Outcome, Pulse, Run, User, Worker

MAX_LOST_ATTEMPTS = 3


class Lease(NamedTuple):
    run_id: str
    attempt: int


class Claim(NamedTuple):
    lease: Lease
    slots: int


class Ending(NamedTuple):
    outcome: Outcome
    code: str = ""
    message: str = ""


class LeaseLost(Exception):
    """The run has been given to another attempt, has ended, or is gone."""


def claim(
    database: Database, device: Device, lease_seconds: float, experiment_id: str | None = None
) -> Claim | None:
    with database.changing_queue() as session:
        scope = [Run.experiment_id == experiment_id] if experiment_id else []
        chosen = policy.next_run(
            pool.with_waiting(session, pool.read_pool(session), *scope), device
        )
        if chosen is None:
            return None
        run = session.get_one(Run, chosen.number, with_for_update=True)
        run.attempt, run.progress = run.attempt + 1, None
        run.started_at = run.started_at or now(session)
        run.lease_expires_at = now(session) + lease_seconds
        if run.attempt > 1:
            events.rewind(session, run)
        runs.set_state(session, run, "running")
        slots = device.slots_for(chosen.needs)
        session.add(
            Attempt(
                run_id=run.id,
                number=run.attempt,
                owner=run.owner,
                worker=device.worker,
                device=device.id,
                is_gpu=device.is_gpu,
                slots=slots,
                weight=device.weight(slots),
                source_hash=source_hash(),
                started_at=now(session),
            )
        )
        return Claim(Lease(run.id, run.attempt), slots)


def has_ready_runs(database: Database) -> bool:
    """Lets an idle worker poll without taking the pool's lock."""
    with database.reading() as session:
        return session.scalar(select(Run.number).where(pool.IS_READY).limit(1)) is not None


def fenced(session: Session, lease: Lease) -> Run:
    """The run, locked, if the lease still holds.

    A merely conditional write could race a reclaim.
    """
    run = session.scalar(select(Run).where(Run.id == lease.run_id).with_for_update())
    if run is None or run.state != "running" or run.attempt != lease.attempt:
        raise LeaseLost
    return run


def finish(database: Database, lease: Lease, ending: Ending) -> None:
    with database.changing_queue() as session:
        _end_attempt(session, fenced(session, lease), ending)


def reap(database: Database, lease_seconds: float) -> None:
    """Take back the runs whose leases have run out."""
    with database.changing_queue() as session:
        time, is_running = now(session), Run.state == "running"
        pulse = session.get(Pulse, 1)
        if pulse and time - pulse.checked_at > lease_seconds / 2:
            # Nobody could renew while the database was away, so all get one more lease.
            session.execute(
                update(Run).where(is_running).values(lease_expires_at=time + lease_seconds)
            )
        session.merge(Pulse(id=1, checked_at=time))
        expired = select(Run).where(is_running, Run.lease_expires_at < time).with_for_update()
        for run in session.scalars(expired).all():
            _end_attempt(
                session, run, Ending("lost", "worker_lost", "Its worker stopped answering")
            )
        session.execute(delete(Worker).where(Worker.expires_at < time - 24 * 3600))


def preempt(database: Database, min_run_seconds: float) -> None:
    if not has_ready_runs(database):
        return
    with database.changing_queue() as session:
        state = pool.with_waiting(session, pool.read_pool(session))
        if chosen := policy.run_to_preempt(state, min_run_seconds):
            runs.find(session, chosen.run_id, lock=True).stop_reason = "preempted"


def _end_attempt(session: Session, run: Run, ending: Ending) -> None:
    attempt = session.get_one(Attempt, (run.id, run.attempt))
    attempt.ended_at = now(session)
    attempt.outcome = ending.outcome
    attempt.message = ending.message or None
    _charge(session.get_one(User, run.owner), attempt, now(session))
    artifacts.schedule_sweep_of_attempt(session, run.id, run.attempt, ending.outcome != "succeeded")
    run.lost_attempts += ending.outcome == "lost"
    if ending.outcome != "succeeded":
        line = f"Attempt {run.attempt} ended: {ending.outcome}. {ending.message}".strip()
        events.append(session, run, "log", {"lines": [line]})
    run.lease_expires_at = None
    if run.attempt > 1:
        events.summarise(session, run)

    if ending.outcome == "succeeded":
        runs.set_state(session, run, "succeeded")
    elif ending.outcome == "failed":
        runs.set_state(session, run, "failed", {"code": ending.code, "message": ending.message})
    elif run.stop_reason == "cancelled":
        runs.set_state(session, run, "cancelled")
    elif run.lost_attempts >= MAX_LOST_ATTEMPTS:
        message = f"{ending.message}. It was lost {MAX_LOST_ATTEMPTS} times with no new checkpoint"
        runs.set_state(session, run, "failed", {"code": ending.code, "message": message})
    else:
        runs.set_state(session, run, "queued")


def _charge(user: User, attempt: Attempt, time: float) -> None:
    used, elapsed = attempt.weight * (time - attempt.started_at), time - user.recent_at
    on_gpu, on_cpu = (used, 0) if attempt.is_gpu else (0, used)
    user.recent_gpu_seconds = policy.decayed(user.recent_gpu_seconds, elapsed) + on_gpu
    user.recent_cpu_seconds = policy.decayed(user.recent_cpu_seconds, elapsed) + on_cpu
    user.recent_at = time
