"""The dashboard's files, and the spec's JSON Schema. They hold no data, so they need no token."""

from functools import cache
from typing import Any

import vl_convert
from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from knowlab.core.jobs.registry import NewExperiment

router = APIRouter(include_in_schema=False)


@router.get("/")
async def open_dashboard() -> Response:
    return RedirectResponse("dashboard/")


@router.get("/spec.schema.json")
def get_spec_schema() -> dict[str, Any]:
    return NewExperiment.model_json_schema()


@router.get("/vega.js")
def get_vega() -> Response:
    return Response(
        _vega_bundle(), media_type="text/javascript", headers={"Cache-Control": "max-age=86400"}
    )


@cache
def _vega_bundle() -> str:
    """The copy inside vl-convert, so that the page and the files are drawn by the same code."""
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]  # Its stub is wrong.
