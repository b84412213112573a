"""The three scenarios on a published model, over its revisions."""

from knowlab.core.jobs.kind import Kind
from knowlab.core.kinds.pythia_eval.report import WORDINGS, revision_curves, without_twins
from knowlab.core.kinds.pythia_eval.spec import PythiaEvalSpec
from knowlab.core.kinds.train.report import final
from knowlab.core.science.arbitration.outputs import BOTH, KNOWLEDGE_USE, NEITHER, PREF_GAP
from knowlab.core.science.models.outputs import REVISIONS, SKIPPED, SKIPPED_COUNT

KIND = Kind(
    PythiaEvalSpec,
    f"{__name__}.job:evaluate_revisions",
    metrics=(*KNOWLEDGE_USE, NEITHER, BOTH, PREF_GAP, SKIPPED_COUNT),
    tables=(REVISIONS, WORDINGS, SKIPPED),
    figures=(revision_curves, final),
    screen=without_twins,
    example="  - {kind: pythia_eval, preset: smoke, model: {hub: EleutherAI/pythia-70m}}",
)
