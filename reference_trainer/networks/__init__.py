"""The engine's networks, and the distribution of its actions, in torch."""

from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.networks.network import BoundLayer, Network

__all__ = ["ActionDistribution", "BoundLayer", "Network"]
