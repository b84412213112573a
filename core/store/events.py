"""A run's numbered history: its states, log and metrics.

Numbers are given under the run's row lock, so they commit in order and a follower misses none.
"""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import TypedDict

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from knowlab.core.store.tables import Event, EventType, Object, Run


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
    run.summary = _last_values(read_series(session, [run.id])[run.id])


def read(
    session: Session, run_id: str, types: Collection[EventType], after: int, limit: int
) -> Sequence[Event]:
    query = select(Event).where(Event.run_id == run_id, Event.number > after, Event.type.in_(types))
    return session.scalars(query.order_by(Event.number).limit(limit)).all()


def read_series(session: Session, run_ids: Sequence[str]) -> dict[str, Series]:
    """Each run's metrics, with one value a step, in the order of the steps."""
    by_run: dict[str, Series] = {run_id: {} for run_id in run_ids}
    query = select(Event.run_id, Event.data).where(
        Event.run_id.in_(run_ids), Event.type == "metrics"
    )
    for run_id, batch in session.execute(query.order_by(Event.run_id, Event.number)):
        series = by_run[run_id]
        for name, points in batch.items():
            if name in series:
                series[name]["steps"] += points["steps"]
                series[name]["values"] += points["values"]
            else:
                series[name] = points
    return {
        run_id: {name: _in_order(series[name]) for name in sorted(series)}
        for run_id, series in by_run.items()
    }


def thinned(points: Points, most: int) -> Points:
    """Evenly spaced points, with the first and the last."""
    count = len(points["steps"])
    if count <= most:
        return points
    kept = [round(index * (count - 1) / (most - 1)) for index in range(most)]
    return {
        "steps": [points["steps"][i] for i in kept],
        "values": [points["values"][i] for i in kept],
    }


def _last_values(series: Series) -> Object:
    return {name: points["values"][-1] for name, points in series.items()}


def _in_order(points: Points) -> Points:
    # A write whose acknowledgement was lost is sent again.
    if all(earlier < later for earlier, later in pairwise(points["steps"])):
        return points
    by_step = dict(zip(points["steps"], points["values"], strict=True))
    steps = sorted(by_step)
    return {"steps": steps, "values": [by_step[step] for step in steps]}
