"""The label goes with two other things: a familiar fact, and the answer being in the prompt.

Crossing them shows which of the three a probe has learnt.
"""

from collections.abc import Sequence

import numpy as np

from knowlab.core.science.asking.matching import matches
from knowlab.core.science.attribution.evidence.findings import Answered, Findings
from knowlab.core.science.attribution.probes.probe import Probe
from knowlab.core.science.attribution.probes.splits import is_held_out
from knowlab.core.science.attribution.prompts.labelled import Prompt
from knowlab.core.science.attribution.settings import CLASSIFIERS
from knowlab.core.science.attribution.states.target import Target


def check_confounds(
    target: Target,
    probe: Probe,
    prompts: Sequence[Prompt],
    ranks: dict[str, float],
    findings: Findings,
) -> None:
    held_out = [prompt for prompt in prompts if is_held_out(ranks, prompt.title)]
    answered = Answered.by(target, held_out, "confound checks")
    with answered.extraction.states("ftg") as states:
        read = {kind: probe.read(states, kind) for kind in CLASSIFIERS}
    is_parametric = {str(kind): probability > 0.5 for kind, probability in read.items()}
    is_parametric["answer_in_prompt"] = np.array(
        [not matches(prompt.text, prompt.answers) for prompt in held_out]
    )
    cells = np.array([prompt.cell for prompt in held_out])
    findings.tables["confounds"] = []
    for cell in np.unique(cells).tolist():
        rows = np.flatnonzero(cells == cell)
        right = np.intersect1d(rows, answered.kept)
        findings.tables["confounds"].append(
            {
                "cell": cell,
                "prompts": len(rows),
                "answered_rightly": len(right),
                **{name: calls[rows].mean() for name, calls in is_parametric.items()},
                "layer_lr_if_right": is_parametric["layer_lr"][right].mean()
                if len(right)
                else None,
            }
        )
    findings.examples += [
        answered.example(row, prompt.cell, read["layer_lr"][row])
        for row, prompt in enumerate(held_out)
        if not prompt.is_for_training
    ]
