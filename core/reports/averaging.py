"""From runs to the points of a line. One trained model is one replicate."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, takewhile
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from knowlab.core.basics.intervals import (
    FRACTION,
    GAP,
    Interval,
    proportion_interval,
    replicate_interval,
)
from knowlab.core.jobs.reporter import Row
from knowlab.core.reports.results import Lineage, Result

BOUNDS: dict[str, Interval | None] = {"pref_gap": GAP, "loss": None}
"""Of the metrics that are not fractions."""
DETAILS = {
    "ci_low": "low",
    "ci_high": "high",
    "wording_min": "wording_min",
    "wording_max": "wording_max",
}
"""What a run may store beside a metric, and its column."""


class Reading(NamedTuple):
    """A metric of one run at one step."""

    result: Result
    value: float
    details: Mapping[str, float]


Readings = Callable[[Result, str], Iterable[tuple[float, Reading]]]
"""A run's readings of a metric, each with its place on the x axis."""


def by_step(result: Result, metric: str) -> Iterator[tuple[int, Reading]]:
    details: dict[int, dict[str, float]] = defaultdict(dict)
    for suffix, column in DETAILS.items():
        for step, value in result.points(f"{metric}/{suffix}"):
            details[step][column] = value
    for step, value in result.points(metric):
        yield step, Reading(result, value, details.get(step, {}))


def by_condition(results: Iterable[Result], *ignored_fields: str) -> dict[str, list[Result]]:
    conditions = defaultdict(list)
    for result in results:
        conditions[result.condition_without(*ignored_fields)].append(result)
    return conditions


def counted(runs: Sequence[Result]) -> Sequence[Result]:
    """Of a condition's runs, those that succeeded, so that a line is of the same models throughout.

    Until one has, there is only what they all have so far.
    """
    return [run for run in runs if run.state == "succeeded"] or runs


def averaged(
    conditions: Mapping[str, Sequence[Result]],
    metrics: Mapping[str, str],
    readings: Readings = by_step,
    x: str = "step",
) -> list[Row]:
    """A row for each condition, metric and place. `metrics` has each one's title."""
    rows = []
    for condition, all_runs in conditions.items():
        runs = counted(all_runs)
        shared = _shared_stages(runs)
        for metric, title in metrics.items():
            places = defaultdict(list)
            for run in runs:
                for place, reading in readings(run, metric):
                    places[place].append(reading)
            rows += [
                {"condition": condition, "metric": title, x: place}
                | _summary(places[place], metric, shared)
                for place in sorted(places)
            ]
    return rows


def notes_on(
    conditions: Mapping[str, Sequence[Result]], rows: Sequence[Row], x: str = "step"
) -> list[str]:
    """What `averaged` left out, and where a line's number of models changes."""
    notes = [
        f"{run.label} is left out, since it has not succeeded ({run.state})."
        for runs in conditions.values()
        if len(counted(runs)) < len(runs)
        for run in runs
        if run.state != "succeeded"
    ]
    for (condition, _), line in groupby(rows, itemgetter("condition", "metric")):
        changes = [next(same) for _, same in groupby(line, itemgetter("models"))]
        if len(changes) > 1:
            stretches = ", ".join(f"{row['models']} from {x} {row[x]:,}" for row in changes)
            notes.append(f"{condition}: the number of models is {stretches}.")
    return list(dict.fromkeys(notes))


def _shared_stages(runs: Sequence[Result]) -> int:
    """How many stages of training all these runs have in common.

    The replicates are the models of the next stage. Whatever is built on one of those shares its
    luck, and is averaged with it first.
    """
    stages = zip(*(run.lineage for run in runs), strict=False)
    return len(list(takewhile(lambda seeds: len(set(seeds)) == 1, stages)))


def _summary(readings: Sequence[Reading], metric: str, shared_stages: int) -> Row:
    if len(readings) == 1:  # Most are, and a large report has a hundred thousand.
        ((_, value, details),) = readings
        return {"value": value, "low": None, "high": None, **details, "models": 1, "runs": 1}
    models: dict[Lineage, list[Reading]] = defaultdict(list)
    for reading in readings:
        models[reading.result.lineage[: shared_stages + 1]].append(reading)
    means = [
        fmean([reading.value for reading in own]) if own[1:] else own[0].value
        for own in models.values()
    ]
    row: Row = {"value": fmean(means), "low": None, "high": None}
    for column in readings[0].details:
        if all(column in reading.details for reading in readings):
            row[column] = fmean(
                [fmean([reading.details[column] for reading in own]) for own in models.values()]
            )
    bounds = BOUNDS.get(metric, FRACTION)
    if max(means) - min(means) > 1e-9:
        row["low"], row["high"] = replicate_interval(means, bounds)
    elif len(means) > 1 and bounds == FRACTION and row["low"] is None:
        # Models that agree, as all do at 0, show no spread. Their questions are still a sample.
        row["low"], row["high"] = proportion_interval(
            row["value"], readings[0].result.entities_asked(metric)
        )
    return row | {"models": len(means), "runs": len(readings)}
