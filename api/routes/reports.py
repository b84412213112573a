"""Figures and tables of an experiment or a run, and comparisons of runs."""

import mimetypes
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from knowlab.api.context import Service
from knowlab.api.schemas.experiments import Comparison, Difference, Report, ReportItem
from knowlab.api.views import BINARY, show_runs
from knowlab.core.basics.errors import NotFound
from knowlab.core.jobs.outputs import Result
from knowlab.core.reports.building import build_report, comparison
from knowlab.core.reports.rendering import Format, render
from knowlab.core.specs.overlays import flattened
from knowlab.core.store import experiments, runs
from knowlab.core.store.results import results_of

router = APIRouter(tags=["reports"])


def _of_experiment(service: Service, experiment_id: str) -> list[Result]:
    with service.database.reading() as session:
        own = runs.of_experiment(session, experiments.find(session, experiment_id).id)
        return results_of(session, own, service.files_of)


def _of_run(service: Service, run_id: str) -> list[Result]:
    with service.database.reading() as session:
        return results_of(session, [runs.find(session, run_id)], service.files_of)


OfExperiment = Annotated[list[Result], Depends(_of_experiment)]
OfRun = Annotated[list[Result], Depends(_of_run)]


@router.get("/experiments/{experiment_id}/report")
def get_report(results: OfExperiment) -> Report:
    """All figures and tables that the experiment has the data for so far, averaged over models."""
    return Report.model_validate({"items": list(build_report(results))})


@router.get(
    "/experiments/{experiment_id}/report/{name}.{format}",
    response_class=Response,
    responses={200: BINARY},
)
def download_report_item(results: OfExperiment, name: str, format: Format) -> Response:
    """A figure as PNG, SVG or PDF, or any item's numbers as CSV, Markdown, LaTeX or JSON."""
    return _file(results, name, format)


@router.get("/runs/{run_id}/report")
def get_run_report(results: OfRun) -> Report:
    """The figures and tables of one run."""
    return get_report(results)


@router.get(
    "/runs/{run_id}/report/{name}.{format}", response_class=Response, responses={200: BINARY}
)
def download_run_report_item(results: OfRun, name: str, format: Format) -> Response:
    """One figure or table of one run."""
    return _file(results, name, format)


@router.get("/comparison")
def compare_runs(
    service: Service,
    run: Annotated[list[str], Query(min_length=1, max_length=50, description="The runs' ids.")],
) -> Comparison:
    """The runs' curves overlaid, and only the settings that differ."""
    with service.database.reading() as session:
        chosen = [runs.find(session, run_id) for run_id in dict.fromkeys(run)]
        shown, results = show_runs(session, chosen), results_of(session, chosen, service.files_of)
    specs = [dict(flattened(dict(each.spec))) for each in results]
    by_field = {field: [spec.get(field) for spec in specs] for spec in specs for field in spec}
    differences = [
        Difference(field=field, values=values)
        for field, values in by_field.items()
        if values.count(values[0]) < len(values)
    ]
    return Comparison(
        runs=shown,
        differences=differences,
        curves=ReportItem.model_validate(comparison(results)),
    )


def _file(results: Sequence[Result], name: str, format: Format) -> Response:
    names = []
    for item in build_report(results):
        if item.name == name:
            file_name = f"{item.name}.{format}"
            headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
            return Response(
                render(item, format),
                headers=headers,
                media_type=mimetypes.guess_type(file_name)[0] or "text/plain",
            )
        names.append(item.name)
    raise NotFound(
        f"The report has no item {name!r}; so far it has: {', '.join(names) or 'nothing'}"
    )
