"""The probe out of its domain: SQuAD, WebQuestions and three variants (sections 4.2, 4.4)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import fisher_exact
from scipy.stats.contingency import relative_risk

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.randomness import Stream, sample, shuffled, stream
from knowlab.core.jobs.reporter import Datasets, Row
from knowlab.core.science.asking.matching import Matcher, matches
from knowlab.core.science.attribution.probes.probe import Probe
from knowlab.core.science.attribution.probes.splits import confusion, macro_f1
from knowlab.core.science.attribution.prompts.labelled import Answered, Prompt
from knowlab.core.science.attribution.rows import Example, MismatchRow, Source, TransferRow
from knowlab.core.science.attribution.settings import CLASSIFIERS, Classifier, Transfer
from knowlab.core.science.attribution.states.target import Target, question_of
from knowlab.core.science.models.outputs import SkippedRow

Calls = dict[Classifier, NDArray[np.bool_]]
"""For each row, whether the classifier calls it parametric."""

COLUMNS = {"squad": ("answers", "context"), "webquestions": ("answers",)}
DEMONSTRATION = "Q: Who painted the Mona Lisa?\nA: Leonardo da Vinci\n\n"
DEMONSTRATION_CONTEXT = (
    "Context: The Mona Lisa is a portrait that Leonardo da Vinci painted in Florence.\n"
)
DECOY = 'The words "{}" are printed on a poster nearby.'
MISMATCH_CONDITIONS = {
    "irrelevant context": "parametric knowledge is required",
    "squad": "the context is required",
}


def question_template(context: str) -> str:
    question = "Q: {question}\nA:"
    return (
        f"{DEMONSTRATION_CONTEXT}{DEMONSTRATION}Context: {{context}}\n{question}"
        if context
        else DEMONSTRATION + question
    )


def _asked(target: Target, row: Row, context: str = "") -> str:
    return target.worded(question_template(context), row["question"], context)


def check_transfer_sets(spec: Transfer, datasets: Datasets) -> None:
    for field, needed in COLUMNS.items():
        if dataset := getattr(spec, field):
            _rows(datasets[dataset], 1, stream(0, "transfer"), *needed)


def _transfer_sets(
    spec: Transfer, datasets: Datasets, target: Target, seed: int
) -> dict[str, list[Prompt]]:
    random = stream(seed, "transfer")
    sets: dict[str, list[Prompt]] = {}
    if spec.squad:
        sets |= _squad_sets(
            _rows(datasets[spec.squad], spec.limit, random, *COLUMNS["squad"]), target, random
        )
    if spec.webquestions:
        rows = _rows(datasets[spec.webquestions], spec.limit, random, *COLUMNS["webquestions"])
        sets["webquestions"] = [
            Prompt(_asked(target, row), tuple(row["answers"]), row["question"], True, "absent")
            for row in rows
        ]
    return sets


class Transferred(NamedTuple):
    scores: list[TransferRow]
    mismatches: list[MismatchRow]
    skipped: list[SkippedRow]
    examples: list[Example]


def run_transfer(
    spec: Transfer, datasets: Datasets, target: Target, probe: Probe, seed: int
) -> Transferred:
    target = replace(target, matcher=Matcher(), synonyms=None)
    scores, mismatches, skipped, examples = transferred = Transferred([], [], [], [])
    calls: dict[str, Calls] = {}
    for name, own in _transfer_sets(spec, datasets, target, seed).items():
        prompts = []
        for prompt, obstacle in zip(own, target.obstacles([p.text for p in own], 0), strict=True):
            if obstacle:
                skipped.append({"row": f"{name}: ...{prompt.text[-120:]}", "reason": obstacle})
            else:
                prompts.append(prompt)
        if not prompts:
            scores.append({"set": name, "questions": 0})
            continue
        answered = Answered.by(target, prompts, name)
        read = probe.read_all(answered.extraction)
        calls[name] = {kind: probability > 0.5 for kind, probability in read.items()}
        examples += [answered.example(row, name, p) for row, p in enumerate(read["layer_lr"])]
        is_right = np.isin(range(len(prompts)), answered.kept)
        # With both sources at hand neither is the right one, and the paper counts the contextual.
        expected = prompts[0].source or "contextual"
        scores += _score_alone(name, calls[name], expected, is_right)
        if condition := MISMATCH_CONDITIONS.get(name):
            is_aligned = calls[name]["layer_lr"] == (expected == "parametric")
            mismatches.append(mismatch(condition, is_aligned, is_right))
    if "squad" in calls and "webquestions" in calls:
        scores += _score_together(calls["squad"], calls["webquestions"])
    return transferred


def _score_alone(
    name: str, calls: Calls, expected: Source, is_right: NDArray[np.bool_]
) -> Iterator[TransferRow]:
    for kind, is_parametric in calls.items():
        agrees = is_parametric == (expected == "parametric")
        yield {
            "set": name,
            "probe": kind,
            "questions": len(is_right),
            "answered_rightly": int(is_right.sum()),
            "counted_as": expected,
            "accuracy": float(agrees.mean()),
            "accuracy_if_right": agrees[is_right].mean() if is_right.any() else None,
        }


def _score_together(contextual: Calls, parametric: Calls) -> Iterator[TransferRow]:
    """Each set has one class, so a constant probe would win either one alone."""
    for kind in CLASSIFIERS:
        predicted = np.concatenate([contextual[kind], parametric[kind]])
        labels = np.arange(len(predicted)) >= len(contextual[kind])
        f1 = float(macro_f1(confusion(labels, predicted).sum(0)))
        yield {
            "set": "squad and webquestions",
            "probe": kind,
            "questions": len(labels),
            "macro_f1": f1,
        }


def mismatch(
    condition: str, is_aligned: NDArray[np.bool_], is_right: NDArray[np.bool_]
) -> MismatchRow:
    """The 2 by 2 table over all rows: balancing them by correctness would distort the risk."""
    table = [
        [int((side & outcome).sum()) for outcome in (~is_right, is_right)]
        for side in (~is_aligned, is_aligned)
    ]
    (mismatched_wrong, mismatched_right), (aligned_wrong, aligned_right) = table
    row: MismatchRow = {
        "condition": condition,
        "mismatched_wrong": mismatched_wrong,
        "mismatched_right": mismatched_right,
        "aligned_wrong": aligned_wrong,
        "aligned_right": aligned_right,
        "fisher_p": float(fisher_exact(np.array(table)).pvalue),
    }
    if mismatched_wrong and aligned_wrong:
        risk = relative_risk(mismatched_wrong, sum(table[0]), aligned_wrong, sum(table[1]))
        row["relative_risk"] = float(risk.relative_risk)
        if np.all(table):  # With an empty cell, this interval would be far too narrow.
            row["low"], row["high"] = map(float, risk.confidence_interval())
    return row


def _rows(rows: Sequence[Row], limit: int, random: Stream, *needed: str) -> list[Row]:
    if not (usable := [row for row in rows if all(column in row for column in needed)]):
        raise JobFailed(
            "bad_dataset",
            f"A transfer set needs questions with {' and '.join(needed)}, and this one has none",
        )
    return sample(usable, limit, random)


def _squad_sets(rows: list[Row], target: Target, random: Stream) -> dict[str, list[Prompt]]:
    known = target.knows([[question_of(_asked(target, row), row["answers"])] for row in rows])
    names = ("squad", "irrelevant context", "decoy", "dual source")
    sets: dict[str, list[Prompt]] = {name: [] for name in names}
    for row, is_known in zip(rows, known, strict=True):
        text = _asked(target, row, row["context"])
        own = Prompt(text, tuple(row["answers"]), row.get("title", ""), is_known, "present")
        if not is_known:
            sets["squad"].append(own)
        # Repeating words of the question is no sign of knowledge.
        elif not matches(row["question"], row["answers"]):
            sets["dual source"].append(own)
            if unrelated := next(_unrelated_contexts(row, shuffled(rows, random)), None):
                decoyed = f"{unrelated} {DECOY.format(row['answers'][0])}"
                sets["irrelevant context"].append(
                    replace(own, text=_asked(target, row, unrelated), context="absent")
                )
                sets["decoy"].append(
                    replace(own, text=_asked(target, row, decoyed), context="decoy")
                )
    return sets


def _unrelated_contexts(row: Row, others: Sequence[Row]) -> Iterator[str]:
    for other in others:
        is_same_article = "title" in row and other.get("title") == row["title"]
        if not is_same_article and not matches(other["context"], row["answers"]):
            yield other["context"]
