"""Whether torch can use the one card that this process sees.

A worker, which never imports torch, runs this module to ask. The check takes none of the card's
memory, so it disturbs nobody who is using the card, and doesn't fail because of them.
"""

import re
from collections.abc import Sequence

from knowlab.core.basics.errors import first_line


def fault() -> str:
    """Why it can't, or nothing."""
    import torch

    try:
        torch.cuda.init()  # Unlike `is_available`, it raises the reason.
        major, minor = torch.cuda.get_device_capability()
    except Exception as error:
        build = f", built for CUDA {torch.version.cuda}," if torch.version.cuda else ""
        return f"torch {torch.__version__}{build} can't use it: {first_line(error)}"
    if not has_code_for(major, minor, torch.cuda.get_arch_list()):
        return f"torch {torch.__version__} has no code for its compute capability, {major}.{minor}"
    return ""


def has_code_for(major: int, minor: int, architectures: Sequence[str]) -> bool:
    """`sm_86` runs on 8.6 and later cards of generation 8, and `compute_86` on all later ones."""
    return any(
        (int(built_major), int(built_minor)) <= (major, minor)
        and (kind == "compute" or int(built_major) == major)
        for kind, built_major, built_minor in re.findall(
            r"(sm|compute)_(\d+)(\d)", " ".join(architectures)
        )
    )


if __name__ == "__main__":
    print(fault())
