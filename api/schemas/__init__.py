"""What the API answers with, and the small bodies that it takes."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Cursor = Annotated[
    str | None, Field(description="Pass it as `cursor` for the next page; null after the last.")
]


class Schema(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)
