"""A run's numbered history: its states, log and metrics.

Numbers are given under the run's row lock, so they commit in order and a follower misses none.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any, TypedDict

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from knowlab.core.store import series as stored_series
from knowlab.core.store.pages import Page, Weighing, read_page
from knowlab.core.store.tables import Event, EventType, Object, Run

EVENTS_PER_PAGE = 500
DATA_PER_PAGE = Weighing([Event.data], most=2**18)


class Points(TypedDict):
    steps: list[int]
    values: list[float]


Series = dict[str, Points]


def append(session: Session, run: Run, type: EventType, data: Object) -> None:
    """The caller holds the run's lock."""
    run.last_event += 1
    session.add(Event(run=run, number=run.last_event, type=type, data=data))


def add_point(series: Series, name: str, step: int, value: float) -> None:
    """An undefined value is left out: JSON has no NaN."""
    if math.isfinite(value):
        points = series.get(name) or series.setdefault(name, {"steps": [], "values": []})
        points["steps"].append(step)
        points["values"].append(value)


def append_metrics(session: Session, run: Run, series: Series) -> None:
    """Jobs report a metric's steps in rising order, so the summary takes each last value."""
    if series:
        append(session, run, "metrics", dict(series))
        run.summary = run.summary | _last_values(series)


def rewind(session: Session, run: Run) -> None:
    """Remove the metrics past the last commit, which the next attempt computes again."""
    past = (Event.run_id == run.id, Event.type == "metrics", Event.number > run.committed_event)
    if session.scalars(delete(Event).where(*past).returning(Event.number)).all():
        append(session, run, "rewind", {"after": run.committed_event})
        summarise(session, run)


def summarise(session: Session, run: Run) -> None:
    """Take the summary from the whole history, in which a retry may have filled an early gap."""
    run.summary = _last_values(stored_series.of_run(session, run.id))


def read(session: Session, run_id: str, types: Collection[EventType], after: int) -> Page:
    query = select(Event).where(Event.run_id == run_id, Event.type.in_(types))
    return read_page(
        session, query, Event.number, after, EVENTS_PER_PAGE, DATA_PER_PAGE, newest_first=False
    )


def _last_values(series: Mapping[str, Any]) -> Object:
    return {name: points["values"][-1] for name, points in series.items()}
