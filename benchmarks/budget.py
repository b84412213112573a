"""Doing the parts of a benchmark within a time budget, over as many calls as that takes.

A part is a generator of dicts, each of which is added to its record and written out at once. Parts
run in another process, which is killed at the deadline, and replaced after a failure, because one
CUDA error spoils all that a process does afterwards. Shortly before the deadline, a job that is
under way is asked to save a checkpoint.
"""

import json
import multiprocessing
import os
import time
import traceback
from contextlib import suppress

import psutil

from knowlab.core.jobs.folders import stopping_when
from knowlab.core.jobs.reporter import Stopped

SAVING_SECONDS = 20
KILLING_SECONDS = 3


class PartFailed(Exception):
    pass


class Runner:
    """A process that does one part after another, so that torch is imported once."""

    def __init__(self, seconds, **environment):
        self._environment, self._process = environment, None
        self._kill_at = time.monotonic() + seconds - KILLING_SECONDS
        self._stop_at = self._kill_at - min(SAVING_SECONDS, seconds / 4)

    @property
    def has_time(self):
        return time.monotonic() < self._stop_at

    def start(self, part):
        """The part's results as they come. Reading them raises `Stopped` or `PartFailed`."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            arguments = (theirs, self._stop_at, self._environment)
            self._process = context.Process(target=_do_parts, args=arguments)
            self._process.start()
            theirs.close()
        self._pipe.send(part)
        return self._results()

    def close(self):
        if self._process:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            self._process.kill()
            self._process.join()
            self._process = None

    def _results(self):
        while isinstance(message := self._next_message(), dict):
            yield message
        if message is not None:
            self.close()
            raise message

    def _next_message(self):
        while (left := self._kill_at - time.monotonic()) > 0:
            if self._pipe.poll(min(left, 1)):
                with suppress(EOFError, ConnectionError):
                    return self._pipe.recv()
            if not self._process.is_alive():
                return PartFailed(f"Its process ended with status {self._process.exitcode}")
        return Stopped()


def _do_parts(pipe, stop_at, environment):
    os.environ |= environment
    with stopping_when(lambda: time.monotonic() >= stop_at), suppress(EOFError, ConnectionError):
        while True:
            part = pipe.recv()
            try:
                for results in part():
                    pipe.send(results)
                pipe.send(None)
            except Stopped:
                pipe.send(Stopped())
            except Exception:
                pipe.send(PartFailed(traceback.format_exc()))
    os._exit(0)  # The caller has died. An orderly exit would wait for this process's own runners.


class Records:
    """Each part's record, kept alike in several files, of which any one is enough to go on from."""

    def __init__(self, *files):
        self._files, self.by_part = files, {}
        for file in filter(os.path.exists, files):
            for name, record in json.loads(file.read_bytes()).items():
                if record["written_at"] >= self.by_part.get(name, record)["written_at"]:
                    self.by_part[name] = record
        self._write()

    def state_of(self, name):
        return self.by_part.get(name, {}).get("state")

    def put(self, name, record):
        self.by_part[name] = record | {"written_at": time.time()}
        self._write()

    def _write(self):
        for file in self._files:
            file.parent.mkdir(parents=True, exist_ok=True)
            partial = file.with_name(f"{file.name}.knowlab-part")
            partial.write_text(json.dumps(self.by_part, indent=1))
            partial.replace(file)


def work_through(parts, runner, records, *, again=False, **notes):
    """In order, but those that have failed come last, so that they can't use up every call."""
    left = [name for name in parts if again or records.state_of(name) != "done"]
    for name in sorted(left, key=lambda name: records.state_of(name) == "failed"):
        if runner.has_time:
            _do_part(name, parts[name], runner, records, notes)


def _do_part(name, part, runner, records, notes):
    print(f"{name} ...", flush=True)
    earlier, start = records.by_part.get(name, {}), time.monotonic()
    results = earlier["results"] if records.state_of(name) == "unfinished" else {}

    def record(state, **fields):
        seconds = [*earlier.get("seconds_by_call", []), round(time.monotonic() - start, 1)]
        records.put(
            name, {"state": state, **fields, "results": results, "seconds_by_call": seconds} | notes
        )

    record("unfinished")
    try:
        for found in runner.start(part):
            results |= found
            record("unfinished")
        record("done")
    except Stopped:
        record("unfinished")
    except PartFailed as error:
        record("failed", error=str(error))
        print(error, flush=True)
    print(f"{name}: {records.state_of(name)}", flush=True)
