"""For Celery's own tools: `celery -A knowlab.worker.celery_app inspect active`, and Flower."""

from typing import Any

from celery import Celery

from knowlab.core.basics.settings import Settings
from knowlab.core.store import broker


def _configuration() -> dict[str, Any]:
    if not (redis_url := Settings().redis_url):
        raise SystemExit("Set KNOWLAB_REDIS_URL to the lab's Redis")
    return broker.configuration(redis_url)


app = Celery("knowlab", set_as_current=False)
app.add_defaults(_configuration)
