"""The figures and tables that come from metric series."""

import math
from collections.abc import Iterable, Iterator, Sequence

from core.reporting import Row
from core.reports import charts, published
from core.reports.charts import Chart, category, figure, fraction, lines, quantity, training_step
from core.reports.results import Item, Result, averaged

METRICS = {
    "acc_icku": "Acc_ICKU",
    "acc_pku": "Acc_PKU",
    "pref_ick": "Pref_ICK",
    "pref_pk": "Pref_PK",
}
COLORS = {"domain": list(METRICS.values()), "range": charts.PALETTE[:2] * 2}
BAND = "Seeds are averaged, and a band is their 95% t interval."
CURVES = {
    "train": ("curves", "Knowledge use during training"),
    "checkpoint_eval": ("checkpoint_curves", "Knowledge use at the checkpoints"),
    "post_train": ("post_training_curves", "Knowledge use during post-training"),
    "pythia_eval": ("revision_curves", "Knowledge use over the model's revisions"),
}
LOSS_POINTS = 200


def items(results: Sequence[Result]) -> Iterator[Item]:
    with_steps = [r for r in results if not _is_one_revision(r)]
    for kind, (name, title) in CURVES.items():
        if rows := _rows((r for r in with_steps if r.kind == kind), METRICS):
            caption = (
                "Blue is the context and orange is memory; "
                f"dashes are preferences under conflict. {BAND}"
            )
            yield Item(
                name, title, caption, rows, _metric_panels(rows, logarithmic=kind == "pythia_eval")
            )
    yield from _final(results)
    yield from _by_frequency(
        [r for r in results if r.kind == "train" and r.spec["corpus"]["zipf_alpha"]]
    )
    yield from _by_noise([r for r in results if r.kind == "train" and r.state == "succeeded"])
    yield from _preference_gap([r for r in with_steps if r.kind == "pythia_eval"])
    yield from _by_model([r for r in results if _is_one_revision(r)])
    yield from _over_training(
        [r for r in results if r.kind == "probe" and len(r.points("acc_pku")) > 1]
    )
    yield from _loss(results)


def comparison(results: Sequence[Result]) -> Item:
    """Each run's own curves, overlaid: a panel a metric."""
    scores = sorted(
        {
            name
            for r in results
            for name in r.series
            if name.startswith("f1/") and "/ci_" not in name
        }
    )
    rows = [
        {
            "run": f"{result.label} · {result.id}",
            "metric": METRICS.get(metric, metric),
            "step": step,
            "value": value,
        }
        for metric in (*METRICS, *scores)
        for result in results
        for step, value in result.points(metric)
    ]
    view = lines(
        rows, training_step(), fraction("value", ""), category("run", legend={"columns": 2})
    )
    return Item(
        "comparison",
        "Comparison",
        "Each run's own values.",
        rows,
        figure(rows, view, by="metric") if rows else None,
    )


def _is_one_revision(result: Result) -> bool:
    return result.kind == "pythia_eval" and (
        isinstance(revisions := result.spec["revisions"], list) and len(revisions) == 1
    )


def _rows(results: Iterable[Result], metrics: dict[str, str], suffix: str = "") -> list[Row]:
    return list(
        averaged(
            {"condition": result.condition, "metric": title, "step": step, "value": value}
            for result in results
            for metric, title in metrics.items()
            for step, value in result.points(metric + suffix)
        )
    )


def _metric_panels(rows: list[Row], *, logarithmic: bool = False, columns: int = 0) -> Chart:
    domain = list(METRICS.values())
    color = category(
        "metric",
        scale=COLORS,
        legend={"symbolType": "stroke", "symbolSize": 500, "symbolOpacity": 1},
    )
    dashes = category("metric", scale={"domain": domain, "range": [[1, 0], [1, 0], [5, 3], [5, 3]]})
    view = lines(
        rows,
        training_step(logarithmic=logarithmic),
        fraction("value", "Fraction of questions"),
        color,
        strokeDash=dashes,
    )
    return figure(rows, view, by="condition", columns=columns)


def _last(result: Result, metric: str) -> Row:
    step, value = result.points(metric)[-1]
    return {"step": step, "value": value, "published": published.final_metric(result, metric, step)}


def _final(results: Sequence[Result]) -> Iterator[Item]:
    rows = averaged(
        {"condition": result.condition, "metric": title, **_last(result, metric)}
        for result in results
        if result.state == "succeeded" and result.kind in CURVES
        for metric, title in METRICS.items()
        if metric in result.series
    )
    if final := list(rows):
        caption = (
            "The last value of each run that succeeded, with the 95% t interval over seeds, "
            "and the paper's value where the scale is the paper's."
        )
        yield Item("final", "At the end (Tables 2 and 3)", caption, final)


def _by_frequency(results: Sequence[Result]) -> Iterator[Item]:
    rows = [
        row | {"condition": f"{row['condition']}, {name} tenth"}
        for condition in dict.fromkeys(result.condition for result in results)
        for name in ("top", "bottom")
        for row in _rows((r for r in results if r.condition == condition), METRICS, f"/{name}10")
    ]
    if rows:
        caption = f"The most and the least frequent tenth of the trained entities. {BAND}"
        yield Item(
            "frequency_curves",
            "By frequency (Figure 5)",
            caption,
            rows,
            _metric_panels(rows, columns=2),
        )


def _by_noise(results: Sequence[Result]) -> Iterator[Item]:
    """Only over a sweep of the noise, so that nothing else differs along a line."""
    rows = list(
        averaged(
            {
                "condition": result.condition_without("corpus.noise"),
                "noise": result.spec["corpus"]["noise"],
                **_last(result, "acc_icku"),
            }
            for result in results
            if "corpus.noise" in result.variation
        )
    )
    if len({row["noise"] for row in rows}) > 1:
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
            BAND,
            rows,
            figure(rows, view, width=380, height=220),
        )


def _preference_gap(results: Sequence[Result]) -> Iterator[Item]:
    if rows := _rows(results, {"pref_gap": "Pref_ICK - Pref_PK"}):
        y = quantity("value", "Pref_ICK - Pref_PK", domain=[-1, 1], clamp=True)
        view = lines(
            rows, training_step(logarithmic=True), y, category("condition", legend={"columns": 2})
        )
        yield Item(
            "preference_gap",
            "The preference gap (Figure 7)",
            "Above 0, the context wins.",
            rows,
            figure(rows, view, width=460, height=240),
        )


def _by_model(results: Sequence[Result]) -> Iterator[Item]:
    if rows := _rows(results, METRICS):
        encoding = {
            "x": fraction("value", "Fraction of questions"),
            "y": category("metric", title=None),
            "color": category("metric", scale=COLORS, legend=None),
        }
        view = {"mark": {"type": "bar", "tooltip": True}, "encoding": encoding}
        yield Item(
            "models",
            "Knowledge use by model (Table 3)",
            "Blue is the context and orange is memory. Seeds are averaged.",
            rows,
            figure(rows, view, by="condition", height=110),
        )


def _over_training(results: Sequence[Result]) -> Iterator[Item]:
    metrics = {
        "acc_icku": "Acc_ICKU",
        "acc_pku": "Acc_PKU",
        "f1/ftg/layer_lr": "Layer-LR macro-F1",
        "f1/confidence": "Confidence alone, macro-F1",
    }
    if rows := _rows(results, metrics):
        # A row without a value breaks the line, so that a gap is seen as one.
        seen = {(row["condition"], row["metric"], row["step"]) for row in rows}
        rows += [
            {"condition": condition, "metric": title, "step": step, "value": None}
            for condition, step in sorted({(condition, step) for condition, _, step in seen})
            for title in metrics.values()
            if (condition, title, step) not in seen
        ]
        view = lines(
            rows,
            training_step(),
            fraction("value", ""),
            category("metric", legend={"columns": 2}),
            points=True,
        )
        caption = f"A checkpoint with too few examples of either source has no probe. {BAND}"
        yield Item(
            "over_training",
            "When the source becomes readable",
            caption,
            rows,
            figure(rows, view, by="condition", width=380, height=220),
        )


def _loss(results: Sequence[Result]) -> Iterator[Item]:
    def windows(result: Result) -> Iterator[Row]:
        steps, losses = result.series["loss"]["steps"], result.series["loss"]["values"]
        size = math.ceil(result.spec["training"]["steps"] / LOSS_POINTS)
        for start in range(0, len(steps), size):
            window = losses[start : start + size]
            step = steps[start + len(window) - 1]
            yield {"condition": result.condition, "step": step, "value": sum(window) / len(window)}

    trained = [result for result in results if "loss" in result.series]
    if rows := list(averaged(row for result in trained for row in windows(result))):
        view = lines(
            rows,
            training_step(),
            quantity("value", "Loss (nats)", zero=False),
            category("condition", legend={"columns": 2}),
        )
        caption = f"The mean over each of {LOSS_POINTS} windows of steps. {BAND}"
        yield Item(
            "loss", "Training loss", caption, rows, figure(rows, view, width=460, height=220)
        )
