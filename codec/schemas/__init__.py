"""Observation and action schemas as typed trees. The node types are in `observations` and `actions`."""

from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.actions import ActionSchema
from lakit.codec.schemas.columns import chunk_columns, element_at
from lakit.codec.schemas.nodes import Normalization, children_of, schema_to_json, walk_nodes
from lakit.codec.schemas.observations import ObservationSchema
from lakit.codec.schemas.reading import parse_action_schema, parse_observation_schema

__all__ = [
    "ActionSchema",
    "Normalization",
    "ObservationSchema",
    "actions",
    "children_of",
    "chunk_columns",
    "element_at",
    "observations",
    "parse_action_schema",
    "parse_observation_schema",
    "schema_to_json",
    "walk_nodes",
]
