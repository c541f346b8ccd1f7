"""Worlds for agents to act in: the built-in ones, and Gymnasium's. `lakit.engine.agents` plays them."""
