"""Liveness, readiness and Prometheus metrics."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from typing import Literal

import redis
from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    CollectorRegistry,
    Histogram,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy.orm import Session

from knowlab.api.context import Context, Service
from knowlab.api.schemas import Schema
from knowlab.api.turns import take_turn
from knowlab.core.basics.errors import Fault, Unavailable, first_line
from knowlab.core.basics.version import VERSION
from knowlab.core.store import listing, ownership, pool, users
from knowlab.core.store.schema import require_current_schema

log = logging.getLogger(__name__)
router = APIRouter(tags=["monitoring"])
READY_SECONDS = 5
REQUEST_SECONDS = Histogram(
    "knowlab_request_seconds", "Time until a response starts", ["operation", "status"]
)


class Health(Schema):
    """The service is up."""

    status: Literal["ok"]
    """Always `ok`."""
    version: str
    """knowlab's version."""


@router.get("/health")
async def get_health() -> Health:
    """The process answers. It says nothing of what the process depends on."""
    return Health(status="ok", version=VERSION)


@router.get("/ready")
async def get_readiness(service: Service, request: Request) -> Health:
    """503 names each dependency that is down, or has not answered in five seconds."""
    checks: dict[str, Callable[[], object]] = {
        "database": lambda: require_current_schema(service.database),
        "object_store": lambda: ownership.require_in_use(service.objects),
    }
    if url := service.settings.redis_url:
        checks["redis"] = lambda: _ping(url)
    # Callers share a check that is under way, so a frozen dependency holds one thread.
    begun: dict[str, asyncio.Task[bool]] = request.app.state.readiness_checks
    for name, check in checks.items():
        if name not in begun or begun[name].done():
            begun[name] = asyncio.create_task(run_in_threadpool(_passes, name, check))
    awaited = dict(begun)
    await asyncio.wait(awaited.values(), timeout=READY_SECONDS)
    if down := [name for name, task in awaited.items() if not (task.done() and task.result())]:
        raise Unavailable(
            f"Down: {', '.join(down)}", [Fault(f"/{name}", f"{name} is down") for name in down]
        )
    return Health(status="ok", version=VERSION)


@router.get("/metrics", response_class=PlainTextResponse, dependencies=[Depends(take_turn)])
def get_prometheus_metrics(service: Service) -> Response:
    """For Prometheus, which needs a token too."""
    registry = CollectorRegistry()
    registry.register(_PoolCollector(service))
    return Response(
        generate_latest(REGISTRY) + generate_latest(registry), media_type=CONTENT_TYPE_LATEST
    )


def _passes(name: str, check: Callable[[], object]) -> bool:
    try:
        check()
    except Exception as error:
        # The route is open to all, so the cause, which may name hosts, goes to the log.
        log.warning("Not ready: %s: %s", name, first_line(error))
        return False
    return True


def _ping(url: str) -> None:
    with redis.Redis.from_url(url, socket_connect_timeout=1, socket_timeout=1) as client:
        client.ping()


class _PoolCollector(Collector):
    def __init__(self, service: Context) -> None:
        self._service = service

    def collect(self) -> list[Metric]:
        with self._service.database.reading() as session:
            return list(_pool_metrics(session))


def _pool_metrics(session: Session) -> Iterator[Metric]:
    runs = GaugeMetricFamily("knowlab_runs", "Runs", labels=["state"])
    for state, count in listing.runs_by_state(session).items():
        runs.add_metric([state], count)
    attempts = CounterMetricFamily("knowlab_attempts", "Ended attempts", labels=["outcome"])
    for outcome, count in listing.attempts_by_outcome(session).items():
        attempts.add_metric([outcome], count)
    hours = CounterMetricFamily("knowlab_gpu_hours", "GPU hours", labels=["user"])
    for name, usage in users.usage(session).items():
        hours.add_metric([name], usage.gpu_hours)
    state_now = pool.read_pool(session)
    yield from (runs, attempts, hours)
    yield GaugeMetricFamily("knowlab_workers", "Connected workers", len(pool.live_workers(session)))
    yield GaugeMetricFamily(
        "knowlab_gpus", "GPUs on offer", sum(device.is_gpu for device in state_now.devices)
    )
    yield GaugeMetricFamily(
        "knowlab_gpus_busy",
        "GPUs held by runs",
        sum(run.weight for run in state_now.running if run.is_gpu),
    )
