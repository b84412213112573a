"""The figures and tables that come from the tables that jobs save."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from knowlab.core.jobs.reporter import Row
from knowlab.core.reports import published
from knowlab.core.reports.charts import (
    INTERVAL,
    Chart,
    category,
    figure,
    fraction,
    lines,
    quantity,
    source,
    span,
    training_step,
)
from knowlab.core.reports.results import Item, Result
from knowlab.core.reports.twins import twin_notes


def _calibration_chart(rows: list[Row]) -> Chart:
    rows = [row | {"when": f"step {row['step']:,}"} for row in rows]
    axes = {
        "x": fraction("confidence", "Confidence in the true value"),
        "y": fraction("pref_pk", "Pref_PK"),
        "color": category("run", legend={"columns": 1}),
    }
    size = {
        "field": "count",
        "type": "quantitative",
        "scale": {"type": "sqrt", "range": [8, 160]},
        "legend": None,
    }
    fit = {"regression": "pref_pk", "on": "confidence", "groupby": ["run", "attribute", "when"]}
    layers = [
        {
            "mark": {"type": "point", "filled": True, "tooltip": True},
            "encoding": {"size": size, "shape": category("when", legend={"columns": 1})},
        },
        {
            "mark": {"type": "line", "clip": True},
            "transform": [fit],
            "encoding": {
                "detail": {"field": "when"},
                "strokeDash": {
                    "condition": {"test": "datum.when == 'step 0'", "value": [5, 3]},
                    "value": [1, 0],
                },
            },
        },
    ]
    return figure(rows, {"encoding": axes, "layer": layers}, by="attribute", width=300, height=220)


def _attention_chart(rows: list[Row]) -> Chart:
    rows = [row | {"panel": f"{row['run']}, layer {row['layer']}"} for row in rows]
    color = source("target", context="value in the context", memory="name in the cue")
    view = lines(rows, training_step(), quantity("mass", "Attention mass"), color)
    return figure(
        rows,
        view,
        by="panel",
        columns=min(4, len({row["layer"] for row in rows})),
        width=220,
        height=150,
    )


def _score_chart(rows: list[Row]) -> Chart:
    x, y = fraction("macro_f1", "Macro-F1"), category("probe", title=None)
    layers = [
        {"mark": {"type": "bar", "tooltip": True, "color": "#7fb8d8"}, "encoding": {"x": x}},
        *span(rows, INTERVAL, {"type": "rule"}, x=x),
    ]
    return figure(rows, {"encoding": {"y": y}, "layer": layers}, by="run", height=230)


def _layer_weight_chart(rows: list[Row]) -> Chart:
    view = lines(
        rows,
        quantity("layer", "Layer (0 is the embeddings)", nice=False),
        quantity("weight", "Weight"),
        category("probe"),
    )
    return figure(rows, view, by="run", width=380, height=200)


def _pca_chart(rows: list[Row]) -> Chart:
    rows = [
        row | {"panel": f"layer {row['layer']}"} for row in rows if row["run"] == rows[0]["run"]
    ]
    axes = {axis: {"field": axis, "type": "quantitative", "axis": None} for axis in "xy"}
    view = {
        "mark": {"type": "circle", "size": 9, "opacity": 0.55},
        "encoding": axes | {"color": source("source", context="contextual", memory="parametric")},
    }
    chart = figure(rows, view, by="panel", columns=8, width=95, height=95)
    return chart | {
        "resolve": {"scale": {"x": "independent", "y": "independent"}},
        "title": rows[0]["run"],
    }


def _matrix_chart(rows: list[Row]) -> Chart:
    axes = {
        "x": {"field": "step", "type": "ordinal", "title": "Tested on step"},
        "y": {"field": "probe_step", "type": "ordinal", "title": "Trained on step"},
    }
    color = quantity("macro_f1", "Macro-F1", scheme="blues", domain=[0.3, 1.3], clamp=True) | {
        "legend": None
    }
    layers = [
        {"mark": {"type": "rect", "tooltip": True}, "encoding": {"color": color}},
        {
            "mark": {"type": "text", "fontSize": 9},
            "encoding": {"text": {"field": "macro_f1", "format": ".2f"}},
        },
    ]
    return figure(rows, {"encoding": axes, "layer": layers}, by="run", width=340, height=300)


class Saved(NamedTuple):
    title: str
    caption: str
    chart: Callable[[list[Row]], Chart] | None = None
    is_last_step_only: bool = False
    published: Callable[[Result, Row], Row] = lambda result, row: {}


SAVED = {
    "confidence": Saved(
        "Confidence without a context (Table 1)",
        "The probability and the entropy (nats) at the value's first token, "
        "and the whole value's probability.",
        published=published.confidence,
    ),
    "calibration": Saved(
        "Preference against confidence (Figures 6 and 8)",
        "Entities in bins of equal width, at the last checkpoint; "
        "a dot's area follows its bin's count. Dashes are before post-training.",
        _calibration_chart,
        is_last_step_only=True,
    ),
    "calibration_fit": Saved(
        "Calibration lines",
        "A least-squares line through the bins' means.",
        published=published.calibration,
    ),
    "attention": Saved(
        "Attention in the in-context test (Figure 15)",
        "From the cue's last token, summed over the target's tokens and the layer's heads.",
        _attention_chart,
    ),
    "revisions": Saved(
        "Revisions",
        "The commit and the weights behind each result. "
        "A twin has the same weights as the revision named. Which twin is the true one can't be "
        "known, so the figures and the other tables leave them all out, unless they are just "
        "steps 0 and 1.",
    ),
    "wordings": Saved(
        "Wordings",
        "The results in each wording of the prompt. The other tables and figures have their mean.",
    ),
    "skipped": Saved("Skipped rows", "The rows that were not scored, and why."),
    "probe_scores": Saved(
        "Probes and controls (Tables 2 and 3)",
        "Macro-F1 on held-out titles: the mean over the splits, "
        "with a 95% bootstrap interval over titles. The positive class is parametric.",
        _score_chart,
        is_last_step_only=True,
        published=published.probe_score,
    ),
    "probe_dataset": Saved(
        "The labelled prompts (Table 1)", "What was left after the drops, and who wrote it."
    ),
    "drops": Saved(
        "Dropped rows", "How many rows each stage dropped, and why.", is_last_step_only=True
    ),
    "confounds": Saved(
        "Familiarity crossed with the context",
        "On held-out titles, the fraction that each classifier calls parametric. "
        "A model that copies a decoy is right by luck.",
        is_last_step_only=True,
    ),
    "top_words": Saved("Bag of words' strongest terms", "For each class.", is_last_step_only=True),
    "layer_weights": Saved(
        "Layer weights (Figure 3)",
        "Of the saved probes, unsmoothed.",
        _layer_weight_chart,
        is_last_step_only=True,
    ),
    "pca": Saved(
        "Hidden states by layer (Figure 2)",
        "The first two principal components at FTG, for a sample of the prompts. "
        "The figure shows the first run.",
        _pca_chart,
        is_last_step_only=True,
    ),
    "grid": Saved(
        "Selected settings", "The grid search's choice on the first split.", is_last_step_only=True
    ),
    "transfer": Saved(
        "Transfer and ablations (Tables 4 and 10)", "The saved FTG probes, with no retraining."
    ),
    "mismatch": Saved(
        "Attribution mismatch and errors",
        "Layer-LR at FTG. The risk of a wrong answer when the probe sees the other source than "
        "the one required, relative to when it sees that one.",
    ),
    "probe_matrix": Saved(
        "Probes against checkpoints",
        "Layer-LR at FTG, on entities that no probe was trained on.",
        _matrix_chart,
    ),
    "conflict_probe": Saved(
        "The probe under conflict",
        "The model's answer shows which source won. Both scores are areas under the ROC curve, "
        "within a frequency band.",
    ),
    "verdicts": Saved(
        "Verdicts",
        "Each answer with its probability of being parametric, and the held-out macro-F1 of the "
        "probe and of its control on shuffled labels. A probe that is no better than its control "
        "gives no verdict. The examples have all rows.",
    ),
}


def items(results: Sequence[Result]) -> Iterator[Item]:
    for name, saved in SAVED.items():
        rows = []
        for result in results:
            own = [
                {"run": result.label} | row | saved.published(result, row)
                for row in result.table(name)
            ]
            if saved.is_last_step_only:
                own = [
                    row for row in own if row["step"] == own[-1]["step"] or _is_before(result, row)
                ]
            rows += own
        if rows:
            chart = saved.chart(rows) if saved.chart else None
            shown = {row["run"] for row in rows}
            notes = twin_notes(result for result in results if result.label in shown)
            yield Item(name, saved.title, saved.caption, rows, chart).noting(notes)


def _is_before(result: Result, row: Row) -> bool:
    return result.kind == "post_train" and row["step"] == 0
