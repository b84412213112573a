"""Figures and tables, made from stored results."""

from collections.abc import Iterator, Sequence

from knowlab.core.reports import curves, tables
from knowlab.core.reports.results import Item, Result
from knowlab.core.reports.twins import with_twins_marked


def build_report(results: Sequence[Result]) -> Iterator[Item]:
    """All that these runs have the data for. It is lazy, so the curves read few files."""
    results = with_twins_marked(results)
    yield from curves.items(results)
    yield from tables.items(results)
