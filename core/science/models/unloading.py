"""Giving back the memory of models that are no longer in use."""

import gc

import torch


def release_memory() -> None:
    """A model's modules refer to each other, and torch keeps the card's freed memory to itself."""
    gc.collect()
    torch.cuda.empty_cache()
