"""The engine's networks in torch."""

from lakit.reference_trainer.networks.network import BoundLayer, Network

__all__ = ["BoundLayer", "Network"]
