"""Figures and tables, made from stored results."""

from collections.abc import Iterator, Sequence

from core.reports import curves, tables
from core.reports.results import Item, Result


def build_report(results: Sequence[Result]) -> Iterator[Item]:
    """All that these runs have the data for. It is lazy, so asking for the curves reads no file."""
    yield from curves.items(results)
    yield from tables.items(results)
