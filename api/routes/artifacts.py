"""A run's files, and the examples in them."""

import re
from itertools import chain, islice
from typing import Annotated
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse

from knowlab.api.context import Caller, Service, require_owner
from knowlab.api.problems import problem
from knowlab.api.routes.history import ExistingRun
from knowlab.api.schemas.runs import Artifacts, Examples
from knowlab.api.views import BINARY, PageCursor, PageSize
from knowlab.core.basics.errors import Invalid, NotFound
from knowlab.core.store import artifacts, experiments, runs

router = APIRouter(tags=["artifacts"])
FILTER_COLUMNS = ("scenario", "attribute", "outcome", "set", "source", "verdict")


@router.get("/runs/{run_id}/artifacts")
def list_artifacts(
    service: Service,
    run: ExistingRun,
    under: Annotated[str, Query(description="Only this folder's.")] = "",
) -> Artifacts:
    """Checkpoints, figures, tables and examples."""
    with service.database.reading() as session:
        return Artifacts.model_validate(
            {"items": artifacts.listed(session, run, under.rstrip("/"))}
        )


@router.get(
    "/runs/{run_id}/artifacts/{path:path}",
    response_class=Response,
    responses={200: BINARY, 206: BINARY | {"description": "The range that was asked for"}},
)
def download_artifact(
    service: Service,
    run: ExistingRun,
    path: str,
    byte_range: Annotated[
        str, Header(alias="Range", description="One range, such as `bytes=1000-`.")
    ] = "",
) -> Response:
    """A file's bytes. Its ETag is its SHA-256."""
    with service.database.reading() as session:
        artifact = artifacts.find(session, run, path)
    headers = {
        "Accept-Ranges": "bytes",
        "ETag": f'"{artifact.sha256}"',
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(path.rpartition('/')[2])}",
    }
    wanted = _range(byte_range, artifact.size)
    if wanted is not None:
        if not wanted:
            headers = {"Content-Range": f"bytes */{artifact.size}"}
            return problem(
                416, "range_not_satisfiable", f"The file has {artifact.size} bytes", headers=headers
            )
        headers["Content-Range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{artifact.size}"
    sent = wanted or range(artifact.size)
    chunks = service.objects.read(artifact.key, sent.start, sent.stop)
    # Read now, while a store that is away can still be answered with a 503.
    first = list(islice(chunks, 1))
    headers["Content-Length"] = str(len(sent))
    return StreamingResponse(
        chain(first, chunks), 206 if wanted else 200, headers, "application/octet-stream"
    )


@router.delete("/runs/{run_id}/checkpoints", status_code=204)
def drop_run_checkpoints(service: Service, caller: Caller, run_id: str) -> None:
    """Free an ended run's checkpoints. Its numbers stay, and nothing can build on it any more."""
    with service.database.changing_queue() as session:
        run = runs.find(session, run_id, lock=True)
        require_owner(caller, run.owner)
        runs.drop_checkpoints(session, [run])


@router.delete("/experiments/{experiment_id}/checkpoints", status_code=204)
def drop_experiment_checkpoints(service: Service, caller: Caller, experiment_id: str) -> None:
    """Free the checkpoints of all its runs, or of none if one of them is still needed."""
    with service.database.changing_queue() as session:
        require_owner(caller, experiments.find(session, experiment_id).owner)
        runs.drop_checkpoints(session, runs.of_experiment(session, experiment_id, lock=True))


@router.get("/runs/{run_id}/examples")
def list_examples(
    service: Service,
    run: ExistingRun,
    step: Annotated[
        int | None, Query(description="Left out, it is the last step that has examples.")
    ] = None,
    where: Annotated[list[str] | None, Query(description="Such as `scenario=conflict`.")] = None,
    cursor: PageCursor = None,
    limit: PageSize = 50,
) -> Examples:
    """Rows of the run's `examples/step-N.parquet`: prompts, with what the model answered."""
    files = service.files_of(run)
    steps = sorted(int(re.findall(r"\d+", path)[0]) for path in files.paths("examples"))
    if step is not None and step not in steps:
        raise NotFound(f"The run has examples at steps {steps}, and not at {step}")
    if not steps:
        return Examples(step=None, steps=[], total=0, choices={}, items=[], next_cursor=None)
    step = steps[-1] if step is None else step
    with files.open(f"examples/step-{step}.parquet") as file:
        table = pq.read_table(file)
    choices = {
        name: pc.unique(table[name]).drop_null().to_pylist()
        for name in FILTER_COLUMNS
        if name in table.column_names
    }
    for column, _, value in (condition.partition("=") for condition in where or []):
        if column not in table.column_names:
            raise Invalid.at(
                "/where", f"There is no column {column!r}, only {', '.join(table.column_names)}"
            )
        table = table.filter(pc.equal(table[column].cast(pa.string()), value))
    start = int(cursor or 0)
    next_cursor = str(start + limit) if start + limit < len(table) else None
    return Examples(
        step=step,
        steps=steps,
        total=len(table),
        choices=choices,
        items=table.slice(start, limit).to_pylist(),
        next_cursor=next_cursor,
    )


def _range(header: str, size: int) -> range | None:
    """None for no range, several or a malformed one: HTTP then allows sending the whole."""
    if match := re.fullmatch(r"bytes=-([0-9]{1,18})", header):
        return range(max(0, size - int(match[1])), size)
    if match := re.fullmatch(r"bytes=([0-9]{1,18})-([0-9]{0,18})", header):
        return range(int(match[1]), min(size, int(match[2] or size) + 1))
    return None
