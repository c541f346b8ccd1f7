"""The engine's networks, and the distribution of its actions, in torch."""
