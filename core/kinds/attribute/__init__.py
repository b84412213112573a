"""A trained probe on a user's own prompts."""

from knowlab.core.jobs.kind import Kind
from knowlab.core.kinds.attribute.report import PARAMETRIC_FRACTION, VERDICTS
from knowlab.core.kinds.attribute.spec import AttributeSpec
from knowlab.core.science.models.outputs import SKIPPED, SKIPPED_COUNT

KIND = Kind(
    AttributeSpec,
    f"{__name__}.job:attribute",
    metrics=(PARAMETRIC_FRACTION, SKIPPED_COUNT),
    tables=(VERDICTS, SKIPPED),
    figures=(lambda _: (),),  # Its one fraction needs no figure.
    example="""\
  - {name: base, kind: train, preset: laptop, corpus: {noise: 0.1, zipf_alpha: 1}}
  - {name: probe, kind: probe, model: {run: base}, probes: {splits: 1}}
  - {kind: attribute, probe: {run: probe}, prompts: [" majored in"]}""",
)
