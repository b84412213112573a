"""What a report is made from, and what it is made of."""

import json
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from core.reporting import Files, Row, read_json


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
        points = self.series.get(metric)
        return list(zip(points["steps"], points["values"], strict=True)) if points else []

    def table(self, name: str) -> list[Row]:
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


def averaged(rows: Iterable[Row], value: str = "value") -> Iterator[Row]:
    """Rows that differ in `value` alone become one, with the mean and its 95% t interval."""
    groups: dict[tuple[tuple[str, Any], ...], list[float]] = defaultdict(list)
    for row in rows:
        groups[tuple(item for item in row.items() if item[0] != value)].append(row[value])
    for keys, values in groups.items():
        mean = statistics.fmean(values)
        margin = _margin(values, mean)
        low, high = (None, None) if margin is None else (mean - margin, mean + margin)
        yield {**dict(keys), value: mean, "low": low, "high": high, "runs": len(values)}


def _margin(values: Sequence[float], mean: float) -> float | None:
    if len(values) < 2:
        return None
    from scipy.special import stdtrit  # Slow to import, and most reports have one seed.

    count = len(values)
    variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1)
    return float(stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
