"""Uploaded datasets, stored a page of rows at a time."""

from sqlalchemy import String, cast, select
from sqlalchemy.orm import Session

from knowlab.core.basics.errors import Conflict, NotFound
from knowlab.core.jobs.planning import new_id
from knowlab.core.store.database import now
from knowlab.core.store.runs import WITHOUT_RESULT
from knowlab.core.store.tables import Dataset, DatasetPage, Object, Run

PAGE_ROWS = 1000


def create(
    session: Session, owner: str, name: str, kind: str, rows: list[Object], sha256: str
) -> Dataset:
    dataset = Dataset(
        id=new_id(),
        owner=owner,
        name=name,
        kind=kind,
        rows=len(rows),
        sha256=sha256,
        created_at=now(session),
    )
    session.add(dataset)
    for number, start in enumerate(range(0, len(rows), PAGE_ROWS)):
        session.flush()
        session.add(
            DatasetPage(dataset_id=dataset.id, number=number, rows=rows[start : start + PAGE_ROWS])
        )
    return dataset


def find(session: Session, dataset_id: str) -> Dataset:
    if dataset := session.scalar(select(Dataset).where(Dataset.id == dataset_id)):
        return dataset
    raise NotFound(f"No dataset has the id {dataset_id!r}")


def read_rows(
    session: Session, dataset: Dataset, start: int = 0, count: int | None = None
) -> list[Object]:
    stop = dataset.rows if count is None else start + count
    pages = session.scalars(
        select(DatasetPage.rows)
        .where(
            DatasetPage.dataset_id == dataset.id,
            DatasetPage.number.between(start // PAGE_ROWS, (stop - 1) // PAGE_ROWS),
        )
        .order_by(DatasetPage.number)
    )
    return [row for page in pages for row in page][start % PAGE_ROWS :][: stop - start]


def remove(session: Session, dataset: Dataset) -> None:
    if run_id := session.scalar(
        select(Run.id).where(
            cast(Run.spec, String).contains(f'"{dataset.id}"'), Run.state.not_in(WITHOUT_RESULT)
        )
    ):
        raise Conflict(f"Run {run_id} reads this dataset; delete that first")
    session.delete(dataset)
