"""Vega-Lite charts. One definition serves the dashboard and the PNG, SVG and PDF files."""

import textwrap
from collections.abc import Sequence
from typing import Any

from knowlab.core.jobs.outputs import Chart
from knowlab.core.jobs.reporter import Row

MAX_PANELS = 48
# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
INTERVAL = ("low", "high")
WORDINGS = ("wording_min", "wording_max")
FOOTNOTE_CHARACTERS = 95
FOOTNOTE = {
    "orient": "bottom",
    "anchor": "start",
    "offset": 12,
    "fontSize": 11,
    "fontWeight": "normal",
    "color": "#444",
}
STYLE = {
    "view": {"stroke": None},
    "font": "Liberation Sans, Arial, sans-serif",
    "axis": {
        "gridColor": "#e8e8e8",
        "domainColor": "#888",
        "tickColor": "#888",
        "titleFontWeight": "normal",
    },
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "labelLimit": 270, "title": None},
    "legend": {
        "orient": "bottom",
        "labelLimit": 420,
        "labelFontSize": 12,
        "symbolOpacity": 1,
        "title": None,
        "columns": 4,
    },
}


def quantity(field: str, title: str, **scale: Any) -> Chart:
    return {"field": field, "type": "quantitative", "title": title, "scale": scale}


def fraction(field: str, title: str) -> Chart:
    return quantity(field, title, domain=[0, 1])


def category(field: str, **options: Any) -> Chart:
    return {"field": field, "type": "nominal", "sort": None, **options}


def source(field: str, context: str, memory: str) -> Chart:
    """In every figure, blue is the context and orange is memory."""
    return category(field, scale={"domain": [context, memory], "range": PALETTE[:2]})


def training_step(*, logarithmic: bool = False) -> Chart:
    if not logarithmic:
        return quantity("step", "Training step", nice=False) | {
            "axis": {"format": ",d", "tickCount": 4, "tickMinStep": 1}
        }
    ticks = [0, *(10**power for power in range(1, 8))]
    return quantity("step", "Training step", type="symlog") | {
        "axis": {"values": ticks, "labelExpr": "format(datum.value, '~s')"}
    }


def revision_step(rows: Sequence[Row]) -> Chart:
    """Published revisions may be log-spaced, as Pythia's are."""
    steps = [row["step"] for row in rows if row["step"]] or [1]
    return training_step(logarithmic=max(steps) > 200 * min(steps))


def lines(
    rows: Sequence[Row],
    x: Chart,
    y: Chart,
    color: Chart,
    *,
    points: bool = False,
    **encoding: Chart,
) -> Chart:
    """Lines, with a band from `low` to `high` and whiskers over the wordings, if rows have them."""
    is_sparse = points or len({row[x["field"]] for row in rows}) <= 3
    mark = {"type": "line", "point": is_sparse, "tooltip": True, "strokeWidth": 1.8}
    layers = [
        *span(rows, INTERVAL, {"type": "area", "opacity": 0.18}, y=y),
        *span(rows, WORDINGS, {"type": "rule", "opacity": 0.6}, y=y),
        {"mark": mark, "encoding": {"y": y, **encoding}},
    ]
    return {"encoding": {"x": x, "color": color}, "layer": layers}


def span(rows: Sequence[Row], ends: tuple[str, str], mark: Chart, **along: Chart) -> list[Chart]:
    """A layer from one column to another along `x` or `y`, or none if no row has them."""
    ((axis, channel),), (start, end) = along.items(), ends
    if all(row.get(start) is None for row in rows):
        return []
    encoding = {axis: channel | {"field": start}, f"{axis}2": {"field": end}}
    return [{"mark": mark, "encoding": encoding}]


def with_footnotes(chart: Chart, notes: Sequence[str]) -> Chart:
    """They follow any title that it has, which `usermeta` keeps for a page with a caption."""
    paragraphs = [chart["title"], *notes] if "title" in chart else notes
    text = [line for each in paragraphs for line in textwrap.wrap(each, FOOTNOTE_CHARACTERS)]
    return chart | {
        "title": FOOTNOTE | {"text": text},
        "usermeta": {"title": chart.get("title", "")},
    }


def figure(
    rows: Sequence[Row],
    view: Chart,
    *,
    by: str = "",
    columns: int = 0,
    width: int = 270,
    height: int = 180,
) -> Chart:
    """One view, or a panel of it for each value of the column `by`."""
    config = STYLE | {"range": {"category": _colors(rows, view)}}
    view = {"width": width, "height": height} | view
    if by:
        panels = list(dict.fromkeys(row[by] for row in rows))
        if len(panels) == 1:
            view |= {"width": max(width, 460), "height": max(height, 260)}
        view = {
            "facet": category(by, sort=panels[:MAX_PANELS]),
            "columns": columns or (2 if len(panels) == 4 else 3),
            "spec": view,
            "resolve": {"axis": {"x": "independent"}},
        }
        if len(panels) > MAX_PANELS:
            view["title"] = f"The first {MAX_PANELS} of {len(panels)} panels; the table has all"
            rows = [row for row in rows if row[by] in panels[:MAX_PANELS]]
    return {"data": {"values": list(rows)}, "config": config, "background": "white", **view}


def _colors(rows: Sequence[Row], view: Chart) -> list[str] | Chart:
    """A list of colours starts again when it runs out, and two series would then look like one."""
    field = view["encoding"].get("color", {}).get("field")
    return PALETTE if len({row.get(field) for row in rows}) <= len(PALETTE) else {"scheme": "turbo"}
