"""Random streams that are the same on every machine."""

import zlib

import numpy as np

Stream = np.random.RandomState


def stream(seed: int, purpose: str, *indices: int) -> Stream:
    """An independent stream for each purpose, so that a new draw never shifts another.

    NumPy freezes `RandomState`'s algorithms, while `Generator`'s may change between releases.
    """
    return Stream(np.random.PCG64([seed, zlib.crc32(purpose.encode()), *indices]))
