"""Random streams that are the same on every machine."""

import zlib
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Stream = np.random.RandomState
Item = TypeVar("Item")


def stream(seed: int, purpose: str, *indices: int) -> Stream:
    """An independent stream for each purpose, so that a new draw never shifts another.

    NumPy freezes `RandomState`'s algorithms, while `Generator`'s may change between releases.
    """
    return Stream(np.random.PCG64([seed, zlib.crc32(purpose.encode()), *indices]))


def shuffled(items: Sequence[Item], random: Stream) -> list[Item]:
    return [items[index] for index in random.permutation(len(items))]


def sample(items: Sequence[Item], size: int | None, random: Stream) -> list[Item]:
    """Up to `size` of the items, in their own order."""
    return [items[index] for index in np.sort(random.permutation(len(items))[:size])]
