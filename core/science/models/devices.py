"""The device that a job computes on, and its memory."""

import gc

import torch


def best_device() -> torch.device:
    """A worker shows a job only the GPU that it has been given, if any."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 products run in hardware. Emulated, they are far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def free_card_bytes() -> int:
    """With what PyTorch holds for reuse, which the driver counts as taken."""
    held = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + held


def release_memory() -> None:
    """A model's modules refer to each other, and torch keeps the card's freed memory to itself."""
    gc.collect()
    torch.cuda.empty_cache()
