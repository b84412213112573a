"""Waiting as long as a server asks, in a way that is not taken for a stall and can be stopped."""

import math
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from core.reporting import Reporter, tracked


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a Retry-After header asks for, be it a number or a date."""
    asked = headers.get("Retry-After", "")
    try:
        if asked.isdecimal():
            return float(asked)
        return max(parsedate_to_datetime(asked).timestamp() - time.time(), 0)
    except ValueError:
        return None


def pause(reporter: Reporter, stage: str, seconds: float) -> None:
    ticks = math.ceil(seconds)
    for _ in tracked(reporter, stage, range(ticks), ticks):
        time.sleep(seconds / ticks)
