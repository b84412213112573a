"""A lab whose workers' links can be cut, and whose Celery messages can be waylaid."""

import re
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import redis

from tests.support import until
from tests.support.relay import Relay
from tests.support.service import Lab

ASSIGNMENT = re.compile(rb'(LPUSH\r\n\$\d+\r\n)knowlab\.worker\.(?=.*"task": "knowlab\.)', re.S)
WAYLAID = "knowlab.strays."  # As long as the name that it replaces.


class NetworkedLab(Lab):
    def __init__(self, *servers, workers, **settings):
        super().__init__(*servers, **settings)
        self._traps, self._lock, self._stack = [], threading.Lock(), ExitStack()
        self._waylaying = []
        s3_port = urlsplit(self.s3.environment["AWS_ENDPOINT_URL"]).port
        self.links = {
            name: [
                self._stack.enter_context(relay)
                for relay in (
                    Relay(self.postgres.port),
                    Relay(self.redis.port, self._spring_trap),
                    Relay(s3_port),
                )
            ]
            for name in ("api", *workers)
        }

    def __exit__(self, *_):
        super().__exit__()
        self._stack.close()

    def start(self, name, *arguments):
        postgres, broker, s3 = self.links[name]
        return super().start(
            name,
            *arguments,
            database_url=postgres.rerouted(self.settings["database_url"]),
            redis_url=broker.rerouted(self.redis.url),
            environment={"AWS_ENDPOINT_URL": s3.rerouted(self.s3.environment["AWS_ENDPOINT_URL"])},
        )

    def waylay(self, *delays):
        """The next assignment that anyone sends is delivered after each of these many seconds."""
        self._traps.append(delays)

    @property
    def has_traps(self):
        return bool(self._traps)

    def wait_for_deliveries(self):
        for timer in self._waylaying:
            timer.join()

    def _spring_trap(self, sent):
        with self._lock:
            if not (self._traps and (found := ASSIGNMENT.search(sent))):
                return sent
            delays = self._traps.pop(0)
        worker, _, message = sent[found.end() :].split(b"\r\n")[:3]
        for delay in delays:
            timer = threading.Timer(delay, self._deliver, [b"knowlab.worker." + worker, message])
            timer.start()
            self._waylaying.append(timer)
        return ASSIGNMENT.sub(rb"\1" + WAYLAID.encode(), sent, count=1)

    def _deliver(self, queue, message):
        def push():
            with suppress(redis.RedisError), redis.Redis.from_url(self.redis.url) as client:
                return client.pipeline().lpush(queue, message).expire(queue, 60).execute()

        until(push)
