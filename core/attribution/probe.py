"""A trained probe as an artifact: weights, and a card that names the model that they belong to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors.torch import load_file, save_file

from core.attribution.classifiers import Weights, probabilities
from core.attribution.states import States
from core.errors import JobFailed
from core.models.generation import Decoder
from core.models.loading import LanguageModel, weights_hash
from core.reporting import Reporter, Row, staged
from core.specs.base import ModelSource, Precision
from core.specs.probe import Classifier, Position

CARD, WEIGHTS = "probe.json", "probe.safetensors"


class ProbeCard(BaseModel):
    format: int = 1
    positive_class: Literal["parametric"] = "parametric"
    model: ModelSource
    """On the hub, its revision is the commit that was probed."""
    step: int
    weights: str
    precision: Precision
    layers: int
    width: int


def path_of(step: int) -> str:
    return f"probes/step-{step}"


@dataclass(frozen=True)
class Probe:
    card: ProbeCard
    classifiers: dict[str, Weights]
    """By position and kind, such as `ftg/layer_lr`."""

    @classmethod
    def load(cls, folder: Path | str) -> "Probe":
        classifiers: dict[str, Weights] = {}
        for key, tensor in load_file(Path(folder, WEIGHTS)).items():
            classifier, _, name = key.rpartition("/")
            classifiers.setdefault(classifier, {})[name] = tensor.clone()
        return cls(ProbeCard.model_validate_json(Path(folder, CARD).read_bytes()), classifiers)

    def stage(self, reporter: Reporter) -> list[str]:
        card, weights = (f"{path_of(self.card.step)}/{name}" for name in (CARD, WEIGHTS))
        staged(reporter, card).write_text(self.card.model_dump_json(indent=2), "utf-8")
        tensors = {
            f"{key}/{name}": tensor.cpu().contiguous()
            for key, own in self.classifiers.items()
            for name, tensor in own.items()
        }
        save_file(tensors, staged(reporter, weights))
        return [card, weights]

    def read(
        self, states: States, kind: Classifier = "layer_lr", position: Position = "ftg"
    ) -> NDArray[np.float32]:
        """For each row, the probability that the answer is parametric."""
        return probabilities(kind, self.classifiers[f"{position}/{kind}"], states.chunks())

    def open_model(self, folder: Path | str, *, transfer: bool = False) -> LanguageModel:
        """A folder's model, if it is the probe's own or, with `transfer`, of its shape."""
        if not transfer and weights_hash(Path(folder)) != self.card.weights:
            raise JobFailed(
                "wrong_model",
                f"This probe was trained on {self.card.model.label}, whose weights differ from "
                "this model's. Train a probe for this one, or ask for a transfer",
            )
        model = LanguageModel.load(Path(folder), self.card.precision)
        config = model.network.config
        shape = (config.num_hidden_layers + 1, config.hidden_size)
        if shape != (own := (self.card.layers, self.card.width)):
            raise JobFailed(
                "wrong_model",
                f"The probe reads states of the shape {own}, and this model's are {shape}",
            )
        return model

    def attribute(
        self,
        model: LanguageModel,
        prompts: Sequence[str],
        kind: Classifier = "layer_lr",
        max_new_tokens: int = 16,
    ) -> list[Row]:
        """Each prompt's answer, with the probability that it came from the weights."""
        rows = dict(self.attribute_each(model, prompts, kind, max_new_tokens))
        return [rows[index] for index in range(len(prompts))]

    def attribute_each(
        self, model: LanguageModel, prompts: Sequence[str], kind: Classifier, max_new_tokens: int
    ) -> Iterator[tuple[int, Row]]:
        decoder = Decoder(model.network, max_new_tokens, keep_states=True)
        weights = self.classifiers[f"ftg/{kind}"]

        def has_a_line(_: int, tokens: list[int]) -> bool:
            return "\n" in model.decode(tokens).lstrip()

        for index, completion in decoder.each(model.encode(list(prompts)), has_a_line):
            (parametric,) = probabilities(kind, weights, [completion.states[0][None].float()])
            answer = model.decode(completion.tokens).strip().partition("\n")[0]
            yield index, {"prompt": prompts[index], "produced": answer, **verdict(parametric)}


def verdict(parametric: float) -> Row:
    return {
        "verdict": "parametric" if parametric > 0.5 else "contextual",
        "probability_parametric": float(parametric),
    }
