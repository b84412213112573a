"""Grouping sequences of like length, so that little of a batch is padding."""

from collections.abc import Iterator, Sequence

Tokens = list[int]


def batches_by_length(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Indices of the sequences, longest first, so that running out of memory happens at once."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        rows = max(1, max_tokens // lengths[order[start]])
        yield order[start : start + rows]
        start += rows
