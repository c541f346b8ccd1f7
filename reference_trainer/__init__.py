"""The reference trainer.

Its names are imported when first used: a launched trainer has to listen before it loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lakit.reference_trainer.distributions import ActionDistribution
    from lakit.reference_trainer.networks import Network

__all__ = ["ActionDistribution", "Network"]

_MODULES = {"ActionDistribution": "distributions", "Network": "networks"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
