"""The OpenAPI document, in the form that client generators read well."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from knowlab.api.problems import MEDIA_TYPE, Problem
from knowlab.core.jobs.registry import NewExperiment

PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
ERRORS = {
    "get": (401, 404, 422, 429, 503),
    **dict.fromkeys(("post", "patch", "delete"), (400, 401, 403, 404, 409, 413, 422, 429, 503)),
}
PATH_PARAMETERS = {
    "run_id": "The run's id.",
    "experiment_id": "The experiment's id.",
    "dataset_id": "The dataset's id.",
    "token_id": "The token's id.",
    "path": "The artifact's path, which may have slashes.",
    "name": "Its name.",
    "format": "The file's format.",
}


def document(app: FastAPI) -> dict[str, Any]:
    openapi = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    schemas = openapi["components"]["schemas"]
    _, added = models_json_schema(
        [(NewExperiment, "validation"), (Problem, "serialization")],
        ref_template="#/components/schemas/{model}",
    )
    schemas |= added["$defs"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            # Generators name a class after a field's title, and titles repeat between models.
            field.pop("title", None)
            # TypeScript's generator makes a field with a default a required one.
            field.pop("default", None)
            for choice in field.get("anyOf", []):
                if "const" in choice:  # Python's generator would refuse all the other choices.
                    choice["enum"] = [choice.pop("const")]
            if "$ref" in field:  # Pydantic leaves out a description that is its model's too.
                field.setdefault(
                    "description", schemas[field["$ref"].rpartition("/")[2]]["description"]
                )
    for path in openapi["paths"].values():
        for method, operation in path.items():
            errors = ERRORS[method] if "security" in operation else (422, 503)
            for status in (*errors, *([416] if "206" in operation["responses"] else [])):
                operation["responses"][str(status)] = {
                    "description": HTTPStatus(status).phrase,
                    "content": PROBLEM,
                }
            for parameter in operation.get("parameters", []):
                if parameter["in"] == "path":
                    parameter["description"] = PATH_PARAMETERS[parameter["name"]]
            content = operation["responses"].get("200", {}).get("content", {})
            if stream := content.get("text/event-stream"):
                stream["schema"] = {"type": "string"}
                stream.pop("itemSchema", None)  # It is OpenAPI 3.2's, and this document is 3.1.
    return openapi
