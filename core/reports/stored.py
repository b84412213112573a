"""Gathering stored runs for a report."""

from collections.abc import Callable, Sequence

from sqlalchemy.orm import Session

from core.reporting import Files
from core.reports.results import Result
from core.store import events, runs
from core.store.tables import Object, Run


def results_of(
    session: Session, chosen: Sequence[Run], files_of: Callable[[str], Files]
) -> list[Result]:
    known = {run.id: run for run in chosen}

    def pretraining(run: Run) -> Object | None:
        if run.kind == "train":
            return run.spec
        return (
            pretraining(known.get(run.parent_id) or runs.find(session, run.parent_id))
            if run.parent_id
            else None
        )

    series = events.read_series(session, list(known))
    return [
        Result(
            run.id,
            run.name,
            run.variation,
            run.state,
            run.spec,
            pretraining(run),
            series[run.id],
            files_of(run.id),
        )
        for run in chosen
    ]
