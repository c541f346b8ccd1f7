"""The conformance kit: the engine's side of the protocol, and the cases that judge a trainer. No torch."""

from lakit.conformance.networks import evaluate

__all__ = ["evaluate"]
