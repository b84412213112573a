"""Pydantic's errors, rewritten to name the field and the mend."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from knowlab.core.basics.errors import Fault, Invalid

Model = TypeVar("Model", bound=BaseModel)
# An answer names 20 faults, and to advise on each of 50,000 would take seconds.
MAX_ERRORS = 200
MAX_KEY_CHARACTERS = 100


def validated(model: type[Model], value: Any) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise Invalid.of(faults_of(error.errors(include_url=False), value, model)) from None


def pointer_to(path: Iterable[str | int]) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def faults_of(
    errors: Iterable[Mapping[str, Any]], value: Any, model: type[BaseModel] | None = None
) -> list[Fault]:
    messages: dict[str, list[str]] = {}
    for error in islice(errors, MAX_ERRORS):
        path = list(_path_in(value, error["loc"], is_missing=error["type"] == "missing"))
        message = error["msg"]
        if error["type"] == "extra_forbidden" and model:
            message = _unknown_key(error["loc"], model)
        elif error["type"].startswith("union_tag"):
            path.append("kind")
            message = (
                "Give a kind: one of "
                f"{error['ctx'].get('expected_tags', 'the job kinds, such as train')}"
            )
        elif error["type"] == "string_pattern_mismatch":
            message = (
                "It has a character or a form that is not allowed; "
                f"it must match {error['ctx']['pattern']}"
            )
        # A value that fits no member of a union has one error for each.
        messages.setdefault(pointer_to(path), []).append(message)
    return [
        Fault(pointer, ", or: ".join(dict.fromkeys(each))) for pointer, each in messages.items()
    ]


def _path_in(
    value: Any, location: tuple[str | int, ...], *, is_missing: bool
) -> Iterator[str | int]:
    """The location without the names of union members, which are no part of the document."""
    for index, part in enumerate(location):
        is_key = isinstance(value, dict) and part in value
        if is_key or (isinstance(value, list) and isinstance(part, int)):
            value = value[part]
            yield part
        elif is_missing and index == len(location) - 1:
            yield part


def _unknown_key(location: tuple[str | int, ...], model: type[BaseModel]) -> str:
    models = [model]
    for part in location[:-1]:
        if isinstance(part, int):
            continue
        if inner := [m.model_fields[part] for m in models if part in m.model_fields]:
            models = [found for field in inner for found in _models_in(field.annotation)]
        else:  # It is a run's kind.
            models = [
                m
                for m in models
                if "kind" not in m.model_fields
                or (part,) == get_args(m.model_fields["kind"].annotation)
            ]
    known = [name for model in models for name in model.model_fields]
    key = str(location[-1])[:MAX_KEY_CHARACTERS]
    if close := get_close_matches(key.lower(), known, n=1):
        return f"Unknown key {key!r}; did you mean {close[0]!r}?"
    return f"Unknown key {key!r}; the keys here are {', '.join(known)}"


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
