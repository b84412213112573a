"""What a report is made from, and what it is made of."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from knowlab.core.jobs.reporter import Files, Row, read_json
from knowlab.core.reports import charts

Lineage = tuple[tuple[int, int | None], ...]
NEITHER = "conflict/neither"
MAX_NOTES = 12


@dataclass(frozen=True)
class Result:
    """One run."""

    id: str
    name: str
    variation: Mapping[str, Any]
    state: str
    spec: Mapping[str, Any]
    pretraining: Mapping[str, Any] | None
    """The spec of the training run that it is, or that it builds on."""
    series: Mapping[str, Any]
    files: Files
    lineage: Lineage = ()
    """The seed and the world's seed of each stage that trained its model, the first one first.

    Within a condition nothing else differs, so this tells one model from another, whether a run
    was computed, reused or computed twice. A published model has none.
    """
    twins: Mapping[int, str] = field(default_factory=dict)
    """By step, the revisions whose points and tables are left out."""

    @property
    def kind(self) -> str:
        return str(self.spec["kind"])

    @cached_property
    def label(self) -> str:
        return label_of(self.name, self.variation)

    @cached_property
    def condition(self) -> str:
        """The label without seeds: runs of one condition are averaged."""
        return self.condition_without()

    def condition_without(self, *keys: str) -> str:
        kept = {k: v for k, v in self.variation.items() if not k.endswith("seed") and k not in keys}
        return label_of(self.name, kept)

    def points(self, metric: str) -> list[tuple[int, float]]:
        if points := self.series.get(metric):
            pairs = zip(points["steps"], points["values"], strict=True)
            return [(step, value) for step, value in pairs if step not in self.twins]
        return self._neither() if metric == NEITHER else []

    def entities_asked(self, metric: str) -> int:
        """Of a trained model. Where the scenarios have different numbers, the smallest."""
        assert self.pretraining
        corpus, k = self.pretraining["corpus"], self.spec.get("evaluation", {}).get("k")
        is_tenth = metric.endswith(("/top10", "/bottom10"))
        pool = min(corpus["entities"] // (10 if is_tenth else 1), corpus["unknown_entities"])
        k = k or self.pretraining["evaluation"]["k"]
        return int(pool if k == "all" else min(k, pool))

    @cached_property
    def steps(self) -> set[int]:
        """Those with any metric, twins too."""
        return {step for points in self.series.values() for step in points["steps"]}

    @cached_property
    def revisions(self) -> list[Row]:
        """The saved table of that name, twins too."""
        is_published = self.kind in ("pythia_eval", "probe") and not self.lineage
        return self._read("revisions") if is_published else []

    def table(self, name: str) -> list[Row]:
        if name == "revisions":
            return [row | {"left_out": row["step"] in self.twins} for row in self.revisions]
        return [row for row in self._read(name) if row["step"] not in self.twins]

    def _neither(self) -> list[tuple[int, float]]:
        """A trained model's answer is one value, so it is never both."""
        context = dict(self.points("pref_ick"))
        return [
            (step, abs(round(1 - memory - context[step], 12)))
            for step, memory in self.points("pref_pk")
            if step in context
        ]

    def _read(self, name: str) -> list[Row]:
        paths = [path for path in self._table_paths if path.startswith(f"tables/{name}/")]
        rows = [row for path in paths for row in read_json(self.files, path)]
        return sorted(rows, key=lambda row: row["step"])

    @cached_property
    def _table_paths(self) -> list[str]:
        # Training saves none, and a large sweep would ask the store once for each run.
        return [] if self.kind == "train" else self.files.paths("tables")


@dataclass(frozen=True)
class Item:
    """A table, or with a chart, a figure and the numbers behind it."""

    name: str
    title: str
    caption: str
    rows: list[Row]
    chart: dict[str, Any] | None = None

    def noting(self, notes: Sequence[str]) -> "Item":
        """With these sentences after its caption, and under its figure, which travels alone."""
        if len(notes) > MAX_NOTES:
            notes = [*notes[:MAX_NOTES], f"There are {len(notes) - MAX_NOTES} more such notes."]
        chart = charts.with_footnotes(self.chart, notes) if self.chart and notes else self.chart
        return replace(self, caption=" ".join([self.caption, *notes]), chart=chart)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """What a notebook shows."""
        return (
            {"application/vnd.vegalite.v5+json": self.chart}
            if self.chart
            else {"application/json": self.rows}
        )


def label_of(name: str, variation: Mapping[str, Any]) -> str:
    """Such as `base (noise=0.01, seed=2)`. A key keeps its sections where its end is not enough."""
    ends = Counter(key.rpartition(".")[2] for key in variation)
    parts = []
    for key, value in variation.items():
        end = key.rpartition(".")[2]
        text = value if isinstance(value, str) else json.dumps(value)
        parts.append(f"{end if ends[end] == 1 else key}={text}")
    return f"{name} ({', '.join(parts)})" if parts else name
