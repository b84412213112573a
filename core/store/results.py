"""Gathering stored runs for a report."""

from collections.abc import Callable, Sequence

from sqlalchemy.orm import Session

from knowlab.core.jobs.reporter import Files
from knowlab.core.reports.results import Result
from knowlab.core.store import events, runs
from knowlab.core.store.tables import Object, Run


def results_of(
    session: Session, chosen: Sequence[Run], files_of: Callable[[str], Files]
) -> list[Result]:
    known = {run.id: run for run in chosen}

    def trainings(run: Run) -> list[Object]:
        """The specs of the runs that trained its model, the first one first."""
        own = [run.spec] if run.kind in ("train", "post_train") else []
        if not run.parent_id:
            return own
        if run.parent_id not in known:
            known[run.parent_id] = runs.find(session, run.parent_id)
        return trainings(known[run.parent_id]) + own

    def result_of(run: Run) -> Result:
        stages = trainings(run)
        return Result(
            run.id,
            run.name,
            run.variation,
            run.state,
            run.spec,
            next((spec for spec in reversed(stages) if spec["kind"] == "train"), None),
            series[run.id],
            files_of(run.id),
            tuple((spec["seed"], spec["corpus"].get("world_seed")) for spec in stages),
        )

    series = events.read_series(session, list(known))
    return list(map(result_of, chosen))
