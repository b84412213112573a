"""Users' facts, passages and questions."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic.json_schema import SkipJsonSchema
from sqlalchemy import select

from knowlab.api.context import Caller, Service, require_owner
from knowlab.api.schemas import Cursor, Schema
from knowlab.api.views import BINARY, PageCursor, PageSize, newest_first
from knowlab.core.basics.errors import Invalid
from knowlab.core.basics.hashing import json_list_hash
from knowlab.core.datasets import Format, format_of, read_upload
from knowlab.core.specs.base import PRINTABLE, DatasetKind
from knowlab.core.store import datasets, tables

router = APIRouter(tags=["datasets"])


class Dataset(Schema):
    """An uploaded file, read into rows."""

    id: str
    """What a spec names it by."""
    name: str
    """Its label."""
    kind: DatasetKind
    """What its rows are."""
    rows: int
    """How many."""
    owner: str
    """Who uploaded it."""
    sha256: str
    """Of the rows, so it is the same however the file was saved."""
    created_at: datetime
    """When it was uploaded."""


class UploadedDataset(Dataset):
    """A dataset, with what was left out of its file."""

    unused_columns: list[str]
    """The file's columns that were not read. `column` can map one of them."""


class DatasetPage(Schema):
    """Datasets, newest first."""

    items: list[Dataset]
    """This page."""
    next_cursor: Cursor


class RowPage(Schema):
    """Rows, in the file's order."""

    items: list[dict[str, Any]]
    """`{subject, object, aliases}`, `{title, text}` or `{question, answers, context, title}`."""
    next_cursor: Cursor


async def _body(request: Request) -> bytes:
    return await request.body()


@router.post(
    "/datasets",
    status_code=201,
    openapi_extra={"requestBody": BINARY | {"required": True, "description": "The file."}},
)
def upload_dataset(
    service: Service,
    caller: Caller,
    content: Annotated[bytes, Depends(_body)],
    kind: Annotated[DatasetKind, Query(description="What the rows are.")],
    format: Annotated[
        Format | SkipJsonSchema[None],  # Or generators would give the enum another name.
        Query(description="The file's format, inside any gzip. Left out, `name`'s extension."),
    ] = None,
    name: Annotated[
        str,
        Query(
            max_length=200,
            pattern=PRINTABLE,
            description="A label. Your named upload of the same rows keeps its id.",
        ),
    ] = "",
    encoding: Annotated[
        str, Query(max_length=40, description="If it is not UTF-8, such as `cp1252`.")
    ] = "utf-8",
    column: Annotated[
        list[str] | None,
        Query(
            max_length=50,
            description="Our name and the file's, as `subject:Country` or `answers:Answer.Value`.",
        ),
    ] = None,
) -> UploadedDataset:
    """Read a file into rows. If any row is bad, nothing is stored."""
    rows, unused_columns = read_upload(
        content, kind, format or format_of(name), encoding, _mapped(column or [])
    )
    identity = {"owner": caller.name, "name": name, "kind": kind, "sha256": json_list_hash(rows)}
    with service.database.writing() as session:
        same = session.scalar(select(tables.Dataset).filter_by(**identity)) if name else None
        dataset = Dataset.model_validate(same or datasets.create(session, rows=rows, **identity))
    return UploadedDataset(**dict(dataset), unused_columns=unused_columns)


def _mapped(pairs: list[str]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for pair in dict.fromkeys(pairs):
        ours, _, theirs = map(str.strip, pair.partition(":"))
        if not theirs:
            raise Invalid.at(
                "/column", "Write our name, a colon and the file's, such as subject:Country"
            )
        columns.setdefault(ours, []).append(theirs)
    return columns


@router.get("/datasets")
def list_datasets(
    service: Service, cursor: PageCursor = None, limit: PageSize = 100
) -> DatasetPage:
    """The lab's datasets."""
    with service.database.reading() as session:
        page, next_cursor = newest_first(
            session, select(tables.Dataset), tables.Dataset.number, cursor, limit
        )
        return DatasetPage.model_validate({"items": page, "next_cursor": next_cursor})


@router.get("/datasets/{dataset_id}")
def get_dataset(service: Service, dataset_id: str) -> Dataset:
    """A dataset, without its rows."""
    with service.database.reading() as session:
        return Dataset.model_validate(datasets.find(session, dataset_id))


@router.get("/datasets/{dataset_id}/rows")
def list_rows(
    service: Service, dataset_id: str, cursor: PageCursor = None, limit: PageSize = 100
) -> RowPage:
    """The rows, as jobs will read them."""
    start = int(cursor or 0)
    with service.database.reading() as session:
        dataset = datasets.find(session, dataset_id)
        rows = datasets.read_rows(session, dataset, start, limit)
        return RowPage(
            items=rows, next_cursor=str(start + limit) if start + limit < dataset.rows else None
        )


@router.delete("/datasets/{dataset_id}", status_code=204)
def delete_dataset(service: Service, caller: Caller, dataset_id: str) -> None:
    """Refused while a run names it."""
    with service.database.changing_queue() as session:
        dataset = datasets.find(session, dataset_id)
        require_owner(caller, dataset.owner)
        datasets.remove(session, dataset)
