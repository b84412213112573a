"""The two papers' figures, which a report shows beside a run at the paper's scale."""

from collections.abc import Mapping
from typing import Any

from knowlab.core.jobs.reporter import Row
from knowlab.core.kinds.train.spec import TrainSpec
from knowlab.core.reports.results import Result
from knowlab.core.specs.overlays import flattened

Setting = tuple[float, float]
"""The noise and the Zipf exponent."""
FINAL_ACC_ICKU: dict[Setting, float] = {
    (0.01, 0): 0.315, (0.05, 0): 0.168, (0.1, 0): 0.141,
    (0.01, 1): 0.840, (0.05, 1): 0.639, (0.1, 1): 0.574,
}  # fmt: skip
# Target probability and entropy.
CONFIDENCE: dict[Setting | None, dict[str, tuple[float, float]]] = {
    (0, 0): {"trained": (0.998, 0.011), "unknown": (0.024, 0.955)},
    (0.01, 0): {"trained": (0.997, 0.016), "unknown": (0.034, 1.236)},
}
CALIBRATION_SLOPE: dict[Setting | None, float] = {(0.01, 1): 0.33, (0, 1): 0.02}
# Final-LR, Layer-LR and Layer-MLP at FTG, the same at LTE, then the two text controls.
PROBE_NAMES = [
    *(
        f"{position}/{probe}"
        for position in ("ftg", "lte")
        for probe in ("final_lr", "layer_lr", "layer_mlp")
    ),
    "bag_of_words",
    "embeddings",
]
PROBE_F1 = {
    "meta-llama/Llama-3.1-8B": (0.841, 0.918, 0.920, 0.854, 0.947, 0.954, 0.653, 0.667),
    "mistralai/Mistral-7B-v0.1": (0.844, 0.922, 0.933, 0.904, 0.958, 0.961, 0.660, 0.666),
    "Qwen/Qwen2.5-7B": (0.835, 0.912, 0.926, 0.867, 0.935, 0.949, 0.680, 0.679),
}
SCALE = (
    "corpus.variant", "corpus.entities", "corpus.entities_per_document", "corpus.pools.",
    "architecture.layers", "architecture.width", "architecture.heads", "architecture.family",
    "training.steps", "training.batch_", "training.learning_rate", "training.optimizer", "fork",
)  # fmt: skip


def _scale(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flattened(dict(spec)) if key.startswith(SCALE)}


_PAPERS_SCALE = _scale(TrainSpec().model_dump())


def setting(result: Result, step: int) -> Setting | None:
    """None unless this is the end of a pretraining at the paper's scale."""
    spec = result.pretraining
    if not spec or result.kind == "post_train" or step != spec["training"]["steps"]:
        return None
    is_papers = _scale(spec) == _PAPERS_SCALE
    return (spec["corpus"]["noise"], spec["corpus"]["zipf_alpha"]) if is_papers else None


def final_metric(result: Result, metric: str, step: int) -> float | None:
    if metric != "acc_icku" or result.spec.get("evaluation", {}).get("distractors") != 2:
        return None
    key = setting(result, step)
    return FINAL_ACC_ICKU.get(key) if key else None


def confidence(result: Result, row: Row) -> Row:
    key = setting(result, row["step"])
    if key not in CONFIDENCE:
        return {}
    probability, entropy = CONFIDENCE[key][row["entities"]]
    return {"published_probability": probability, "published_entropy": entropy}


def calibration(result: Result, row: Row) -> Row:
    key = setting(result, row["step"])
    return {"published_slope": CALIBRATION_SLOPE[key]} if key in CALIBRATION_SLOPE else {}


def probe_score(result: Result, row: Row) -> Row:
    scores = PROBE_F1.get(result.spec["model"]["hub"]) if result.spec["passages"] else None
    published = dict(zip(PROBE_NAMES, scores, strict=True)) if scores else {}
    return {"published": published[row["probe"]]} if row["probe"] in published else {}
