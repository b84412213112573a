"""The job kinds, as resolved specs."""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, TypeAdapter

from core.specs.base import RunSpec
from core.specs.checkpoint_eval import CheckpointEvalSpec
from core.specs.post_train import PostTrainSpec
from core.specs.probe import AttributeSpec, ProbeSpec
from core.specs.pythia_eval import PythiaEvalSpec
from core.specs.train import TrainSpec

AnySpec = (
    TrainSpec | PostTrainSpec | CheckpointEvalSpec | PythiaEvalSpec | ProbeSpec | AttributeSpec
)
KINDS: dict[str, type[RunSpec]] = {
    model.model_fields["kind"].default: model for model in get_args(AnySpec)
}


def _upgraded(stored: Any) -> Any:
    return KINDS[stored["kind"]].upgraded(stored) if isinstance(stored, dict) else stored


ResolvedSpec = Annotated[AnySpec, Field(discriminator="kind"), BeforeValidator(_upgraded)]
read_resolved = TypeAdapter[AnySpec](ResolvedSpec).validate_python
