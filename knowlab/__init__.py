"""knowlab: where a language model's answers come from, its weights or its context.

`knowlab.Client` speaks to a service. `knowlab.science` is the science alone, for notebooks.
"""

from typing import TYPE_CHECKING, Any

from knowlab.core.basics.errors import KnowlabError

if TYPE_CHECKING:
    from knowlab.client import Client

__all__ = ["Client", "KnowlabError"]


def __getattr__(name: str) -> Any:
    # On first use, because the command imports this package too, and its help needs no httpx.
    if name == "Client":
        from knowlab.client import Client

        return Client
    raise AttributeError(name)
