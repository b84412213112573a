"""Calls in a process of their own, for work that may crash, grow or hold the interpreter's lock.

The caller watches the process's resident memory, since a limit on address space can't tell what
the figures' JavaScript engine uses from the gigabytes that it reserves. `multiprocessing`'s pools
offer no such watch, and would import the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

import psutil

from knowlab.core.basics.errors import KnowlabError, TooLarge

Value = TypeVar("Value")
MAX_BYTES = 420 * 10**6
MAX_SECONDS = 600
WATCH_SECONDS = 0.01
# Starting takes a second, so one process that is still small is kept for the next call.
SPARE_BYTES = 230 * 10**6
SPARE_SECONDS = 120
# By default, these libraries take memory for each core, and keep what they have once had.
THRIFTY = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "GLIBC_TUNABLES": "glibc.malloc.arena_max=2",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def isolated(call: Callable[[], Value], advice: str) -> Value:
    """`call` and its value are pickled. `advice` tells a user what to do if it takes too much."""
    if spare := _spare.take():
        # What earlier calls left in it must not count against this one, which is then made again.
        with suppress(_Outgrown):
            return _called(spare, call, advice)
    return _called(_Process(), call, advice)


def _called(process: "_Process", call: Callable[[], Value], advice: str) -> Value:
    try:
        return process.call(call, advice)  # type: ignore[no-any-return]
    finally:
        _spare.offer(process)


class _Outgrown(TooLarge):
    """A process has passed `MAX_BYTES`."""


class _Process:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | THRIFTY,
            )
        self._is_busy = False

    def call(self, call: Callable[[], Any], advice: str) -> Any:
        self._is_busy, deadline = True, time.monotonic() + MAX_SECONDS
        try:
            self._connection.send(call)
            while not self._connection.poll(WATCH_SECONDS):
                if self._resident_bytes() > MAX_BYTES:
                    raise _Outgrown(f"It needs over {MAX_BYTES // 10**6} MB of memory; {advice}")
                if time.monotonic() > deadline:
                    raise TooLarge(f"It needs over {MAX_SECONDS} seconds; {advice}")
            value, failure = self._connection.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(
                f"An isolated process ended with status {self._process.wait()}"
            ) from None
        self._is_busy = False
        if failure:
            kind, arguments, attributes = failure
            error = kind.__new__(kind)  # Not all errors take their own `args`.
            error.args = arguments
            vars(error).update(attributes)
            raise error
        return value

    def is_reusable(self) -> bool:
        return not self._is_busy and 0 < self._resident_bytes() < SPARE_BYTES

    def end(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()
        self._connection.close()

    def _resident_bytes(self) -> int:
        """0 once it has ended."""
        with suppress(psutil.NoSuchProcess):
            return self._process.memory_info().rss
        return 0


class _Spare:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._expiry: threading.Timer | None = None

    def take(self) -> _Process | None:
        process = self._swap(None)
        if process and not process.is_reusable():
            process.end()
            return None
        return process

    def offer(self, process: _Process | None) -> None:
        if unwanted := (self._swap(process) if not process or process.is_reusable() else process):
            unwanted.end()

    def _swap(self, process: _Process | None) -> _Process | None:
        with self._lock:
            if self._expiry:
                self._expiry.cancel()
            if process:
                self._expiry = threading.Timer(SPARE_SECONDS, self.offer, [None])
                self._expiry.daemon = True
                self._expiry.start()
            earlier, self._process = self._process, process
            return earlier


_spare = _Spare()


def _answer(connection: Connection) -> None:
    pickled = connection.recv_bytes()
    try:
        connection.send((pickle.loads(pickled)(), None))
    except KnowlabError as error:
        connection.send((None, (type(error), error.args, vars(error))))
    except Exception:
        connection.send((None, (ChildProcessError, (traceback.format_exc(),), {})))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It ends with its caller, whom Ctrl-C is for.
    with suppress(EOFError, ConnectionError), Connection(int(sys.argv[1])) as caller:
        while True:
            _answer(caller)
