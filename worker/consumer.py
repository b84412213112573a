"""The Celery worker inside `knowlab worker`. A process can have only one.

Its pool is of threads, because a prefork child can't have children, and a solo worker can't answer
while it is busy. It runs in a thread itself, so signals and leases never wait on Redis.
"""

import logging
import threading
from collections.abc import Callable, Collection
from functools import partial

from celery.worker import state
from kombu.exceptions import OperationalError
from redis import RedisError

from knowlab.core.basics.errors import first_line
from knowlab.core.store import broker
from knowlab.core.store.assignments import Assignment
from knowlab.core.store.queue import Lease

log = logging.getLogger(__name__)
FAREWELL_SECONDS = 5


class Consumer:
    def __init__(
        self,
        redis_url: str,
        worker: str,
        kinds: Collection[str],
        threads: int,
        *,
        attempt: Callable[[Assignment], None],
        on_echo: Callable[[], None],
        on_shutdown: Callable[[], None],
    ) -> None:
        self._worker, self._app = worker, broker.celery_app(redis_url)
        self._app.conf.task_queues = [broker.queue_of(worker)]
        self._app.set_default()  # The pool's threads look their tasks up in the default app.

        def task_of(kind: str) -> Callable[[str, int, str], None]:
            def run(run_id: str, number: int, device: str) -> None:
                attempt(Assignment(Lease(run_id, number), kind, worker, device))

            return run

        def echo() -> None:
            on_echo()

        register = partial(self._app.task, shared=False)
        for kind in kinds:
            register(name=broker.task_name(kind))(task_of(kind))
        register(name=broker.ECHO_TASK, send_events=False)(echo)

        self._controller = self._app.WorkController(
            hostname=f"knowlab@{worker}",
            pool_cls="threads",
            concurrency=threads,
            without_mingle=True,
            without_gossip=True,
        )
        # Celery calls it as a warm shutdown begins, and then waits for the active tasks.
        assert self._controller.blueprint
        self._controller.blueprint.on_close = on_shutdown
        self._thread = threading.Thread(target=self._controller.start, name="Celery", daemon=True)

    @property
    def has_failed(self) -> bool:
        return bool(self._controller.exitcode)

    def start(self) -> None:
        self._thread.start()

    def echo(self) -> None:
        """In a thread, since Redis may be silent for seconds."""

        def send() -> None:
            try:
                broker.echo(self._app, self._worker)
            except (OperationalError, RedisError) as error:
                log.debug("Redis is away: %s", first_line(error))

        threading.Thread(target=send, name="Echo", daemon=True).start()

    def stop(self) -> None:
        state.should_stop = 0  # type: ignore[assignment]  # It is the exit status.
        self._thread.join(FAREWELL_SECONDS)
