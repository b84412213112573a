"""Which revisions of a published model a run takes, and the training step of each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from knowlab.core.basics.errors import Fault
from knowlab.core.specs.base import ModelSource, Revision, Step

PYTHIA = re.compile(r"EleutherAI/pythia-[\d.]+[mb](-deduped)?")
PYTHIA_LAST_STEP = 143_000
_EARLY_STEPS = [0, *(2**power for power in range(10))]
SCHEDULES = {
    "pythia_all": [*_EARLY_STEPS, *range(1000, PYTHIA_LAST_STEP + 1, 1000)],
    "pythia_log": [*_EARLY_STEPS, *(1000 * 2**power for power in range(8)), PYTHIA_LAST_STEP],
}
STEP = re.compile(r"(?:step|checkpoint|ckpt|iter)[-_]?(\d{1,9})(k?)(?![\da-z]|\.\d)", re.IGNORECASE)
STAGE = re.compile(r"stage[-_]?(\d+)", re.IGNORECASE)

Revisions = (
    Literal["all", "pythia_all", "pythia_log"]
    | Annotated[list[Revision], Field(min_length=1, max_length=1000)]
)
RevisionSteps = Annotated[dict[str, Step], Field(max_length=1000)]


def listed(revisions: Revisions) -> list[str]:
    """None for `all`, which only a worker can look up."""
    if isinstance(revisions, str):
        return [f"step{step}" for step in SCHEDULES.get(revisions, [])]
    return revisions


def step_in(name: str) -> int | None:
    """As in `step1000`, `checkpoint-500` and `step-50K`."""
    match = STEP.search(name)
    return int(match[1]) * (1000 if match[2] else 1) if match else None


def steps_of(
    model: ModelSource, names: Sequence[str], given: Mapping[str, int]
) -> dict[str, int | None]:
    def step_of(name: str) -> int | None:
        if (step := given.get(name, step_in(name))) is not None:
            return step
        if name == "main" and PYTHIA.fullmatch(model.hub or ""):
            return PYTHIA_LAST_STEP
        return 0 if len(names) == 1 else None

    return {name: step_of(name) for name in names}


def step_faults(
    model: ModelSource, names: Sequence[str], given: Mapping[str, int]
) -> Iterator[Fault]:
    steps, seen = steps_of(model, names, given), dict[int, str]()
    stages = {name: int(match[1]) for name in names if (match := STAGE.search(name))}
    first_stage = min(stages.values(), default=0)
    for name in names:
        if (step := steps[name]) is None:
            yield Fault(
                "/revision_steps",
                f"The name {name!r} gives no training step; add it here, with its step",
            )
        elif stages.get(name, first_stage) > first_stage and name not in given:
            yield Fault(
                "/revision_steps",
                f"{name} is from stage {stages[name]}, whose steps may start again from 0; add it "
                f"here, with its step counted from the start of stage {first_stage}",
            )
        elif step in seen:
            yield Fault("/revisions", f"{seen[step]} and {name} are both step {step}; keep one")
        else:
            seen[step] = name
