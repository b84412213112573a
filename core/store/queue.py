"""Leases: what an attempt holds from its start to its end."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from knowlab.core.store import artifacts, events, policy, pool, runs
from knowlab.core.store.artifacts import Upload
from knowlab.core.store.database import Database, now
from knowlab.core.store.tables import Artifact, Attempt, Outcome, Pulse, Run, User, Worker

MAX_LOST_ATTEMPTS = 3
LEASE_PULSE, PASS_PULSE = 1, 2


class Lease(NamedTuple):
    run_id: str
    attempt: int


class Ending(NamedTuple):
    outcome: Outcome
    code: str = ""
    message: str = ""


class LeaseLost(Exception):
    """The run has been given to another attempt, has ended, or is gone."""


def fenced(session: Session, lease: Lease) -> Run:
    """The run, locked, if the lease still holds.

    A merely conditional write could race a reclaim.
    """
    run = session.scalar(select(Run).where(Run.id == lease.run_id).with_for_update())
    if run is None or run.state != "running" or run.attempt != lease.attempt:
        raise LeaseLost
    return run


def note_progress(session: Session, run: Run, uploads: Sequence[Upload]) -> None:
    """Before a commit. Only something new forgives earlier losses, or a job could loop for ever."""
    if run.lost_attempts:
        stored = select(Artifact.path, Artifact.sha256).where(Artifact.run_id == run.id)
        known = set(session.execute(stored).tuples())
        if any((upload.path, upload.sha256) not in known for upload in uploads):
            run.lost_attempts = 0


def finish(database: Database, lease: Lease, ending: Ending) -> Outcome:
    with database.changing_queue() as session:
        return _end_attempt(session, fenced(session, lease), ending)


def has_beaten(session: Session, pulse: int, since: float) -> bool:
    """Whether any process has done that chore since then."""
    return (session.scalar(select(Pulse.checked_at).where(Pulse.id == pulse)) or 0) > since


def reap(database: Database, lease_seconds: float) -> None:
    """Take back the runs whose leases have run out."""
    with database.changing_queue() as session:
        time, is_running = now(session), Run.state == "running"
        pulse = session.get(Pulse, LEASE_PULSE)
        if pulse and time - pulse.checked_at > lease_seconds / 2:
            # Nobody could renew while the database was away, so all get one more lease.
            session.execute(
                update(Run).where(is_running).values(lease_expires_at=time + lease_seconds)
            )
        session.merge(Pulse(id=LEASE_PULSE, checked_at=time))
        expired = select(Run).where(is_running, Run.lease_expires_at < time).with_for_update()
        for run in session.scalars(expired).all():
            _end_attempt(
                session, run, Ending("lost", "worker_lost", "Its worker stopped answering")
            )
        session.execute(delete(Worker).where(Worker.expires_at < time - 24 * 3600))


def preempt(database: Database, min_run_seconds: float) -> None:
    with database.changing_queue() as session:
        state = pool.with_waiting(session, pool.read_pool(session))
        if chosen := policy.run_to_preempt(state, min_run_seconds):
            runs.find(session, chosen.run_id, lock=True).stop_reason = "preempted"


def _end_attempt(session: Session, run: Run, ending: Ending) -> Outcome:
    if ending.outcome == "lost" and run.stop_reason:
        ending = Ending(run.stop_reason)  # It was told to stop, so however it went, it did right.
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
    return ending.outcome


def _charge(user: User, attempt: Attempt, time: float) -> None:
    used, elapsed = attempt.weight * (time - attempt.started_at), time - user.recent_at
    on_gpu, on_cpu = (used, 0) if attempt.is_gpu else (0, used)
    user.recent_gpu_seconds = policy.decayed(user.recent_gpu_seconds, elapsed) + on_gpu
    user.recent_cpu_seconds = policy.decayed(user.recent_cpu_seconds, elapsed) + on_cpu
    user.recent_at = time
