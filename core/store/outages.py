"""Waiting out a restart of the database or the object store."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy.exc import DBAPIError, InternalError, OperationalError

from knowlab.core.basics.errors import Unavailable, first_line

log = logging.getLogger(__name__)
Result = TypeVar("Result")


class StoreAway(Exception):
    """The object store gave no answer, or one that says to try again."""


def is_outage(error: Exception) -> bool:
    if isinstance(error, DBAPIError):
        return isinstance(error, OperationalError | InternalError) or error.connection_invalidated
    return isinstance(error, StoreAway)


def patiently(action: Callable[[], Result], seconds: float) -> Result:
    deadline, pause = time.monotonic() + seconds, 0.1
    while True:
        try:
            return action()
        except Exception as error:
            if not is_outage(error):
                raise
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Storage was away for {seconds:g} s: {first_line(error)}"
                ) from error
            if pause == 0.1:
                log.warning("Waiting for storage: %s", first_line(error))
        time.sleep(pause)
        pause = min(2 * pause, 2)
