"""The Celery worker, whose one task sends this host's devices to the queue."""

import threading
from collections.abc import Callable

from knowlab.core.store import wakeups


def listen(redis_url: str, name: str, wake: Callable[[], None]) -> None:
    """In a thread, which leaves signals to the worker, and reconnects for as long as it takes."""
    app = wakeups.celery_app(redis_url)
    app.set_default()  # The consumer's thread looks its task up in the default app.

    @app.task(name=wakeups.TASK, shared=False)
    def claim() -> None:
        wake()

    consumer = app.WorkController(
        hostname=name,
        pool_cls="solo",
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    threading.Thread(target=consumer.start, name="Celery", daemon=True).start()
