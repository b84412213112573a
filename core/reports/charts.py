"""Vega-Lite charts. One definition serves the dashboard and the PNG, SVG and PDF files."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from knowlab.core.jobs.outputs import Chart
from knowlab.core.jobs.reporter import Row

MAX_GROUPS = {"panels": 48, "colours": 100}
MAX_POINTS = 10_000  # Each takes about 10 KB to draw.
# XML has no place for most of these, and the rest end a line inside Vega's expressions.
UNDRAWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# Vega looks texts up in plain JavaScript objects, which have these already.
BUILT_IN_NAME = re.compile(
    "(constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf"
    "|__(proto|(define|lookup)[GS]etter)__|if) *"
)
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
        "title": FOOTNOTE | {"text": drawable(text)},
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
    color = view["encoding"].get("color", {}).get("field")
    rows, notes = _shown(rows, {"panels": by, "colours": color})
    # A list of colours starts again when it runs out, and two series would then look like one.
    is_colorful = len({row.get(color) for row in rows}) > len(PALETTE)
    config = STYLE | {"range": {"category": {"scheme": "turbo"} if is_colorful else PALETTE}}
    view = {"width": width, "height": height} | view
    if by:
        panels = list(dict.fromkeys(row[by] for row in rows))
        if len(panels) == 1:
            view |= {"width": max(width, 460), "height": max(height, 260)}
        view = {
            "facet": category(by, sort=panels),
            "columns": columns or (2 if len(panels) == 4 else 3),
            "spec": view,
            "resolve": {"axis": {"x": "independent"}},
        }
    if notes:
        view["title"] = f"This shows {' and '.join(notes)}; the table has all"
    chart: Chart = drawable(
        {"data": {"values": rows}, "config": config, "background": "white", **view}
    )
    return chart


def drawable(value: Any) -> Any:
    """A copy in which every text can be drawn."""
    if isinstance(value, str):
        text = UNDRAWABLE.sub(lambda match: ascii(match[0])[1:-1], value)
        return f"{text} " if BUILT_IN_NAME.fullmatch(text) else text
    if isinstance(value, dict):
        return {key: drawable(inner) for key, inner in value.items()}
    return list(map(drawable, value)) if isinstance(value, list | tuple) else value


def _shown(rows: Sequence[Row], groupings: Mapping[str, str | None]) -> tuple[list[Row], list[str]]:
    """As many whole panels and series as can be drawn and read, and a note on each cut."""
    notes = []
    for what, column in groupings.items():
        if not column:
            continue
        sizes = Counter(row.get(column) for row in rows)
        fitting = sum(total <= MAX_POINTS for total in accumulate(sizes.values()))
        if (count := min(max(fitting, 1), MAX_GROUPS[what])) < len(sizes):
            kept = set(list(sizes)[:count])
            rows = [row for row in rows if row.get(column) in kept]
            notes.append(f"the first {count} of {len(sizes)} {what}")
    if (stride := math.ceil(len(rows) / MAX_POINTS) or 1) > 1:
        notes.append(f"one point in {stride}")
    return list(rows[::stride]), notes
