"""Observation and action schemas as typed trees. The node types are in `observations` and `actions`."""
