"""Finding runs, and the changes of state that users ask for."""

import operator
import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, func, literal, select
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import Session

from knowlab.core.basics.errors import Conflict, Invalid, NotFound
from knowlab.core.specs.documents import parse_document
from knowlab.core.store import artifacts, events
from knowlab.core.store.database import is_postgres, now
from knowlab.core.store.tables import ENDED, Object, Run, State

COMPARISONS = {
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
CONDITION = re.compile(rf"\s*([a-z_]+(?:\.[a-z_]+)*)\s*({'|'.join(COMPARISONS)})(.+)")


def find(session: Session, run_id: str, *, lock: bool = False) -> Run:
    query = select(Run).where(Run.id == run_id)
    if run := session.scalar(query.with_for_update() if lock else query):
        return run
    raise NotFound(f"No run has the id {run_id!r}")


def of_experiment(session: Session, experiment_id: str, *, lock: bool = False) -> Sequence[Run]:
    query = select(Run).where(Run.experiment_id == experiment_id).order_by(Run.number)
    return session.scalars(query.with_for_update() if lock else query).all()


def spec_condition(session: Session, text: str) -> ColumnElement[bool]:
    """A filter such as `corpus.noise>=0.05`."""
    match = CONDITION.fullmatch(text)
    value: Any = parse_document(match[3].encode()) if match else []
    is_number = isinstance(value, int | float) and abs(value) < 2**63
    if not match or not (is_number or isinstance(value, str)):
        raise Invalid.at(
            "/where",
            f"Write {text!r} as a field, a comparison and a value, such as corpus.noise>=0.05",
        )
    field, compare = match[1], COMPARISONS[match[2]]
    stored: ColumnElement[Any]
    if is_postgres(session):
        stored, wanted = func.jsonb_extract_path(Run.spec, *field.split(".")), literal(value, JSONB)
        # JSON's order puts null below all numbers, and `null < 1` is not what anyone means.
        is_same_type = func.jsonb_typeof(stored) == func.jsonb_typeof(wanted)
    else:
        stored, wanted = func.json_extract(Run.spec, f"$.{field}"), literal(value)
        is_same_type = (func.typeof(stored) == "text") == (func.typeof(wanted) == "text")
    condition: ColumnElement[bool] = compare(stored, wanted)
    return condition & is_same_type


def set_state(session: Session, run: Run, state: State, error: Object | None = None) -> None:
    """The caller holds the pool's lock and the run's. Dependants follow their parent."""
    run.state, run.error, run.stop_reason = state, error, None
    run.finished_at = run.notify_at = now(session) if state in ENDED else None
    events.append(session, run, "state", {"state": state, "error": error})
    if state not in ENDED:
        return
    for child in _children(session, run):
        if child.state == "queued":
            follow_parent(session, child, run)


def follow_parent(session: Session, child: Run, parent: Run) -> None:
    child.is_blocked = parent.state != "succeeded"
    if parent.state in ("failed", "cancelled"):
        cause = f"failed: {parent.error['message']}" if parent.error else "was cancelled"
        message = f"It needs run {parent.id} ({parent.name}), which {cause}"
        set_state(session, child, "failed", {"code": f"parent_{parent.state}", "message": message})


def cancel(session: Session, run: Run) -> None:
    """A running job saves its work first, and a run that has ended stays as it is."""
    if run.state == "queued":
        set_state(session, run, "cancelled")
    elif run.state == "running":
        run.stop_reason = "cancelled"


def retry(session: Session, run: Run) -> None:
    if run.state not in ("failed", "cancelled"):
        raise Conflict(
            f"Run {run.id} is {run.state}; only a failed or cancelled run can be retried"
        )
    parent = find(session, run.parent_id) if run.parent_id else None
    if parent and parent.state in ("failed", "cancelled"):
        raise Conflict(
            f"Run {run.id} needs run {parent.id}, which is {parent.state}; retry that one"
        )
    run.is_blocked = bool(parent and parent.state != "succeeded")
    run.lost_attempts = 0
    set_state(session, run, "queued")
    for child in _children(session, run):
        if child.error and child.error["code"].startswith("parent_"):
            retry(session, child)


def remove(session: Session, runs: Sequence[Run]) -> None:
    ids = [run.id for run in runs]
    if running := [run.id for run in runs if run.state == "running"]:
        raise Conflict(f"Run {running[0]} is running; cancel it, and delete it once it has stopped")
    if child := session.scalar(select(Run).where(Run.parent_id.in_(ids), Run.id.not_in(ids))):
        raise Conflict(
            f"Run {child.id}, of {child.owner}, builds on run {child.parent_id}; delete it first"
        )
    artifacts.schedule_sweep_of_runs(session, ids)
    session.execute(delete(Run).where(Run.id.in_(ids)))


def _children(session: Session, run: Run) -> Sequence[Run]:
    return session.scalars(select(Run).where(Run.parent_id == run.id).with_for_update()).all()
