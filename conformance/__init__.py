"""The conformance kit: the engine's side of the protocol, and the cases that judge a trainer. No torch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lakit.engine.networks.forward import evaluate

__all__ = ["evaluate"]


def __getattr__(name: str) -> Any:
    # Imported late: every pytest run loads this package for its plugin, and should not pay for numpy.
    if name != "evaluate":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lakit.engine.networks.forward import evaluate

    return evaluate
