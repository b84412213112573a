"""Celery on Redis: a message with no payload that tells every worker to look at the queue.

The database is the only truth, and workers also poll it, so a lost message only delays a start.
"""

import logging
import threading
from collections.abc import Callable

from celery import Celery
from kombu.common import Broadcast

from knowlab.core.basics.errors import first_line

log = logging.getLogger(__name__)
TASK = "knowlab.claim"
QUEUE = "knowlab.wakeups"


def celery_app(redis_url: str) -> Celery:
    app = Celery("knowlab", broker=redis_url, set_as_current=False)
    app.conf.update(
        # To all workers: on a shared queue, a busy worker would swallow an idle one's message.
        task_queues=[Broadcast(QUEUE)],
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            "socket_connect_timeout": 2,
            "socket_timeout": 5,
            "max_retries": 0,
        },
    )
    return app


def publisher(redis_url: str) -> Callable[[], None]:
    """A function that wakes the workers. It neither fails nor waits when Redis is away."""
    app, wanted = celery_app(redis_url), threading.Event()

    (queue,) = app.conf.task_queues

    def publish() -> None:
        while wanted.wait():
            wanted.clear()
            try:
                # Undeclared, kombu takes the exchange for a direct one, and delivers nothing.
                app.send_task(TASK, queue=queue, declare=[queue.exchange])
            except Exception as error:
                log.warning(
                    "Workers will find the run by polling, as Redis is away: %s", first_line(error)
                )

    threading.Thread(target=publish, name="Wake-ups", daemon=True).start()
    return wanted.set
