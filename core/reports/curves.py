"""The figures and tables that come from metric series."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from knowlab.core.jobs.reporter import Row
from knowlab.core.reports import charts, published
from knowlab.core.reports.averaging import (
    Reading,
    Readings,
    averaged,
    by_condition,
    by_step,
    counted,
    notes_on,
)
from knowlab.core.reports.charts import (
    Chart,
    category,
    figure,
    fraction,
    lines,
    quantity,
    training_step,
)
from knowlab.core.reports.results import NEITHER, Item, Result
from knowlab.core.reports.twins import twin_notes, with_twins_marked

METRICS = {
    "acc_icku": "Acc_ICKU",
    "acc_pku": "Acc_PKU",
    "pref_ick": "Pref_ICK",
    "pref_pk": "Pref_PK",
}
OUTCOMES = METRICS | {NEITHER: "Neither"}
GAP = {"pref_gap": "Pref_ICK - Pref_PK"}
BOTH = {"conflict/both": "Both"}
PROBE_METRICS = {
    "acc_icku": "Acc_ICKU",
    "acc_pku": "Acc_PKU",
    "f1/ftg/layer_lr": "Layer-LR macro-F1",
    "f1/confidence": "Confidence alone, macro-F1",
}
BLUE, ORANGE, GREY = *charts.PALETTE[:2], charts.PALETTE[-1]
SOLID, DASHED, DOTTED = [1, 0], [5, 3], [2, 2]
COLORS = dict(zip(OUTCOMES.values(), [BLUE, ORANGE, BLUE, ORANGE, GREY], strict=True))
DASHES = dict(zip(OUTCOMES.values(), [SOLID, SOLID, DASHED, DASHED, DOTTED], strict=True))
INTERVALS = (
    "The 95% interval is over trained models, the runs on each being averaged first. "
    "For one model, or models that agree exactly, any interval is over the questions."
)
WHISKERS = "Whiskers span the wordings."
CURVES = {
    "train": ("curves", "Knowledge use during training"),
    "checkpoint_eval": ("checkpoint_curves", "Knowledge use at the checkpoints"),
    "post_train": ("post_training_curves", "Knowledge use during post-training"),
    "pythia_eval": ("revision_curves", "Knowledge use over the model's revisions"),
}
LOSS_POINTS = 200
Conditions = Mapping[str, Sequence[Result]]


def items(results: Sequence[Result]) -> Iterator[Item]:
    of_kind: dict[str, Conditions] = {
        kind: by_condition(result for result in results if result.kind == kind)
        for kind in (*CURVES, "probe")
    }
    lone_revisions, of_kind["pythia_eval"] = _parted_by_steps(of_kind["pythia_eval"])
    for kind, (name, title) in CURVES.items():
        is_published = kind == "pythia_eval"
        yield from _figure(
            name,
            title,
            "Blue is the context and orange is memory; dashes are preferences under conflict.",
            partial(_metric_panels, of_revisions=is_published),
            of_kind[kind],
            OUTCOMES if is_published else METRICS,
        )
    yield from _final(by_condition(r for r in results if r.kind in CURVES))
    yield from _by_frequency(of_kind["train"])
    yield from _by_noise([r for r in results if r.kind == "train"])
    yield from _figure(
        "preference_gap",
        "The preference gap (Figure 7)",
        "Above 0, the context wins.",
        _gap_chart,
        of_kind["pythia_eval"],
        GAP,
    )
    yield from _figure(
        "models",
        "Knowledge use by model (Table 3)",
        "Blue is the context and orange is memory; a thick line is the interval.",
        _model_bars,
        lone_revisions,
        OUTCOMES,
    )
    yield from _over_training(_parted_by_steps(of_kind["probe"])[1])
    yield from _figure(
        "loss",
        "Training loss",
        f"The mean over each of {LOSS_POINTS} windows of steps.",
        _loss_chart,
        by_condition(result for result in results if "loss" in result.series),
        {"loss": "Loss"},
        _by_window,
    )


def comparison(results: Sequence[Result]) -> Item:
    """Each run's own curves, overlaid: a panel a metric."""
    results = with_twins_marked(results)
    names = {name for result in results for name in result.series}
    scores = sorted(name for name in names if name.startswith("f1/") and "/ci_" not in name)
    rows = [
        {
            "run": f"{result.label} · {result.id}",
            "metric": OUTCOMES.get(metric, metric),
            "step": step,
            "value": value,
        }
        for metric in (*(OUTCOMES if NEITHER in names else METRICS), *scores)
        for result in results
        for step, value in result.points(metric)
    ]
    view = lines(
        rows, training_step(), fraction("value", ""), category("run", legend={"columns": 2})
    )
    chart = figure(rows, view, by="metric") if rows else None
    item = Item("comparison", "Comparison", "Each run's own values.", rows, chart)
    return item.noting(twin_notes(results))


def _figure(
    name: str,
    title: str,
    caption: str,
    chart: Callable[[list[Row]], Chart],
    conditions: Conditions,
    metrics: Mapping[str, str],
    readings: Readings = by_step,
    x: str = "step",
) -> Iterator[Item]:
    if rows := averaged(conditions, metrics, readings, x):
        has_wordings = any("wording_min" in row for row in rows)
        caption = " ".join([caption, INTERVALS, *[WHISKERS] * has_wordings])
        yield Item(name, title, caption, rows, chart(rows)).noting(_notes(conditions, rows, x))


def _notes(conditions: Conditions, rows: Sequence[Row], x: str = "step") -> list[str]:
    twins = twin_notes(run for runs in conditions.values() for run in runs)
    return twins + notes_on(conditions, rows, x)


def _parted_by_steps(conditions: Conditions) -> tuple[Conditions, Conditions]:
    """Those with results at one step, and those with a curve."""
    several = {
        name: runs for name, runs in conditions.items() if any(len(run.steps) > 1 for run in runs)
    }
    return {name: runs for name, runs in conditions.items() if name not in several}, several


def _revision_step(rows: Sequence[Row]) -> Chart:
    """Published revisions may be log-spaced, as Pythia's are."""
    steps = [row["step"] for row in rows if row["step"]] or [1]
    return training_step(logarithmic=max(steps) > 200 * min(steps))


def _styled(styles: Mapping[str, object], rows: Sequence[Row], **options: object) -> Chart:
    titles = {row["metric"] for row in rows}
    shown = {title: style for title, style in styles.items() if title in titles}
    return category("metric", scale={"domain": [*shown], "range": [*shown.values()]}, **options)


def _metric_panels(rows: list[Row], *, of_revisions: bool = False, columns: int = 0) -> Chart:
    legend = {"symbolType": "stroke", "symbolSize": 500, "columns": 5}
    view = lines(
        rows,
        _revision_step(rows) if of_revisions else training_step(),
        fraction("value", "Fraction of questions"),
        _styled(COLORS, rows, legend=legend),
        points=of_revisions,
        strokeDash=_styled(DASHES, rows),
    )
    return figure(rows, view, by="condition", columns=columns)


def _at_the_end(result: Result, metric: str) -> list[tuple[int, Reading]]:
    """No earlier revision stands in for a last one that is a twin."""
    if result.state != "succeeded" or (result.twins and max(result.steps) in result.twins):
        return []
    return list(by_step(result, metric))[-1:]


def _final(conditions: Conditions) -> Iterator[Item]:
    rows = averaged(conditions, OUTCOMES | BOTH | GAP, _at_the_end)
    # An answer can be both only under the rule that takes any mention, and most runs have none.
    rows = [row for row in rows if row["value"] or row["metric"] not in BOTH.values()]
    names = {title: name for name, title in METRICS.items()}
    for row in rows:
        run, metric = counted(conditions[row["condition"]])[0], names.get(row["metric"], "")
        row["published"] = published.final_metric(run, metric, row["step"])
    if rows:
        caption = (
            "The last value of each run that succeeded, and the paper's where the scale is the "
            f"paper's. {INTERVALS}"
        )
        yield Item("final", "At the end (Tables 2 and 3)", caption, rows).noting(
            _notes(conditions, rows)
        )


def _by_frequency(conditions: Conditions) -> Iterator[Item]:
    skewed = {
        name: runs for name, runs in conditions.items() if runs[0].spec["corpus"]["zipf_alpha"]
    }
    rows = [
        row
        for name, runs in skewed.items()
        for tenth in ("top", "bottom")
        for row in averaged(
            {f"{name}, {tenth} tenth": runs},
            {f"{metric}/{tenth}10": title for metric, title in METRICS.items()},
        )
    ]
    if rows:
        yield Item(
            "frequency_curves",
            "By frequency (Figure 5)",
            f"The most and the least frequent tenth of the trained entities. {INTERVALS}",
            rows,
            _metric_panels(rows, columns=2),
        ).noting(_notes(skewed, rows))


def _by_noise(results: Sequence[Result]) -> Iterator[Item]:
    """Only over a sweep of the noise, so that nothing else differs along a line."""
    conditions = by_condition((r for r in results if "corpus.noise" in r.variation), "corpus.noise")
    rows = averaged(conditions, {"acc_icku": "Acc_ICKU"}, _at_its_noise, "noise")
    if len({row["noise"] for row in rows}) > 1:
        for row in rows:
            runs = counted(conditions[row["condition"]])
            run = next(run for run in runs if run.spec["corpus"]["noise"] == row["noise"])
            row["step"] = run.spec["training"]["steps"]
            row["published"] = published.final_metric(run, "acc_icku", row["step"])
        view = lines(
            rows,
            quantity("noise", "Inconsistency noise"),
            fraction("value", "Acc_ICKU at the end"),
            category("condition"),
            points=True,
        )
        yield Item(
            "noise",
            "In-context accuracy against noise (Figure 4, Table 2)",
            INTERVALS,
            rows,
            figure(rows, view, width=380, height=220),
        ).noting(_notes(conditions, rows, "noise"))


def _at_its_noise(result: Result, metric: str) -> list[tuple[float, Reading]]:
    return [(result.spec["corpus"]["noise"], reading) for _, reading in _at_the_end(result, metric)]


def _gap_chart(rows: list[Row]) -> Chart:
    y = quantity("value", GAP["pref_gap"], domain=[-1, 1])
    color = category("condition", legend={"columns": 2})
    view = lines(rows, _revision_step(rows), y, color, points=True)
    return figure(rows, view, width=460, height=240)


def _model_bars(rows: list[Row]) -> Chart:
    x = fraction("value", "Fraction of questions")
    bars = {
        "mark": {"type": "bar", "tooltip": True},
        "encoding": {"x": x, "color": _styled(COLORS, rows, legend=None)},
    }
    whisker = {"type": "errorbar", "ticks": {"size": 6}, "color": "#444"}
    layers = [
        bars,
        *charts.span(rows, charts.WORDINGS, whisker, x=x),
        *charts.span(rows, charts.INTERVAL, {"type": "rule", "strokeWidth": 3}, x=x),
    ]
    view = {"encoding": {"y": category("metric", title=None)}, "layer": layers}
    return figure(rows, view, by="condition", height=130)


def _over_training(conditions: Conditions) -> Iterator[Item]:
    def chart(rows: list[Row]) -> Chart:
        # A row without a value breaks the line, so that a gap is seen as one.
        seen = {(row["condition"], row["metric"], row["step"]) for row in rows}
        gaps = [
            {"condition": condition, "metric": title, "step": step, "value": None}
            for condition, title in dict.fromkeys((row["condition"], row["metric"]) for row in rows)
            for step in sorted(set().union(*(run.steps for run in counted(conditions[condition]))))
            if (condition, title, step) not in seen
        ]
        has_revisions = any(run.revisions for runs in conditions.values() for run in runs)
        view = lines(
            rows,
            _revision_step(rows + gaps) if has_revisions else training_step(),
            fraction("value", ""),
            category("metric", legend={"columns": 2}),
            points=True,
        )
        return figure(rows + gaps, view, by="condition", width=380, height=220)

    yield from _figure(
        "over_training",
        "When the source becomes readable",
        "A checkpoint with too few examples of either source has no probe.",
        chart,
        conditions,
        PROBE_METRICS,
    )


def _by_window(result: Result, metric: str) -> Iterator[tuple[int, Reading]]:
    steps, values = result.series[metric]["steps"], result.series[metric]["values"]
    last_step = result.spec["training"]["steps"]
    size = math.ceil(last_step / LOSS_POINTS)
    for start in range(0, len(steps), size):
        window = values[start : start + size]
        count = len(window)
        step = steps[start + count - 1]
        # A window that a run stopped in would be a point of that run alone.
        if count == size or step == last_step:
            yield step, Reading(result, sum(window) / count, {})


def _loss_chart(rows: list[Row]) -> Chart:
    view = lines(
        rows,
        training_step(),
        quantity("value", "Loss (nats)", zero=False),
        category("condition", legend={"columns": 2}),
    )
    return figure(rows, view, width=460, height=220)
