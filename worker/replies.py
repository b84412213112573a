"""The writer's replies, kept in the database so that no run pays for one twice."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from knowlab.core.store.tables import WriterReply
from knowlab.worker.reporter import StoreReporter


class StoredReplies:
    def __init__(self, job: StoreReporter) -> None:
        self._job = job

    def find(self, keys: Sequence[str]) -> dict[str, str]:
        query = select(WriterReply).where(WriterReply.key.in_(keys))
        return self._job.read(
            lambda session: {row.key: row.reply["text"] for row in session.scalars(query)}
        )

    def add(self, key: str, reply: str) -> None:
        row = {"key": key, "reply": {"text": reply}, "run_id": self._job.lease.run_id}

        def insert() -> None:
            # Another run may have been given the same reply meanwhile.
            with suppress(IntegrityError), self._job.database.writing() as session:
                session.add(WriterReply(**row))

        self._job.retry(insert)

    def paid_for(self) -> int:
        query = select(func.count()).where(WriterReply.run_id == self._job.lease.run_id)
        return self._job.read(lambda session: session.scalar(query) or 0)
