"""Limits on the size and the rate of requests."""

import threading
import time
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knowlab.api.problems import problem
from knowlab.core.basics.errors import TooManyRequests
from knowlab.core.datasets import limits as dataset_limits
from knowlab.core.specs import documents

BURST_SECONDS = 10


class RateLimit:
    """A token bucket for each caller, kept as the time at which it will be full again."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._full_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def count(self, caller: str) -> None:
        with self._lock:
            clock = time.monotonic()
            if len(self._full_at) > 10_000:
                self._full_at = {name: at for name, at in self._full_at.items() if at > clock}
            full_at = max(clock, self._full_at.get(caller, 0)) + 1 / self._per_second
            if full_at - clock > BURST_SECONDS:
                raise TooManyRequests(
                    f"The limit is {self._per_second:g} requests a second; wait, and try again"
                )
            self._full_at[caller] = full_at


class InputLimits:
    """Refuses too large a body before it has been read, whether or not it says its length."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if "\0" in scope["path"] or b"\0" in unquote_to_bytes(scope["query_string"]):
            refusal = problem(422, "invalid", "The URL has a NUL character")
            return await refusal(scope, receive, send)
        is_upload = scope["path"].endswith("/v1/datasets")
        limit = dataset_limits.MAX_BYTES if is_upload else documents.MAX_BYTES
        declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared <= limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
            raise HTTPException(413, f"The body may have {limit:,} bytes at most")

        return await self._app(scope, receive_within_limit, send)
