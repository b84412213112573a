"""From what a user wrote of one run to its resolved spec."""

from collections.abc import Iterator
from functools import reduce

from pydantic import BaseModel

from knowlab.core.basics.errors import Invalid
from knowlab.core.jobs.registry import KINDS
from knowlab.core.specs.base import ModelSource, RunSpec
from knowlab.core.specs.messages import validated
from knowlab.core.specs.overlays import Overlay, merged


def resolve(given: Overlay, parent: RunSpec | None = None) -> RunSpec:
    """Fill in what is left out: from the defaults, the preset, the parent, and what is implied."""
    model = KINDS[given["kind"]].spec
    given = {"preset": parent.preset if parent else "paper"} | given
    inherited = model.inherited(parent, given) if parent else {}
    chosen = reduce(merged, [model.implied(given), inherited, given])
    preset = {
        field: value
        for field, value in model.presets.get(given["preset"], {}).items()
        # A preset sizes an optional section, but doesn't switch it on.
        if field in chosen or model.model_fields[field].default is not None
    }
    spec = validated(model, reduce(merged, [dict(_default_sections(model)), preset, chosen]))
    if faults := list(spec.faults()):
        raise Invalid.of(faults)
    return spec


def _default_sections(model: type[RunSpec]) -> Iterator[tuple[str, Overlay]]:
    """A kind's default for a section may differ from that section's own. A model is not merged."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel) and not isinstance(field.default, ModelSource):
            yield name, field.default.model_dump(exclude_unset=True)
