"""The job kinds, as resolved specs."""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, TypeAdapter

from knowlab.core.kinds.attribute.spec import AttributeSpec
from knowlab.core.kinds.checkpoint_eval.spec import CheckpointEvalSpec
from knowlab.core.kinds.post_train.spec import PostTrainSpec
from knowlab.core.kinds.probe.spec import ProbeSpec
from knowlab.core.kinds.pythia_eval.spec import PythiaEvalSpec
from knowlab.core.kinds.train.spec import TrainSpec
from knowlab.core.specs.base import RunSpec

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
