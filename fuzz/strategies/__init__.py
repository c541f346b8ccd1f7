"""Hypothesis strategies for everything that travels between a game and a trainer."""

from lakit.fuzz.strategies.games import conversations, experiences, sample_games
from lakit.fuzz.strategies.values import (
    action_rows,
    action_schemas,
    configs,
    layers,
    messages,
    names,
    observation_rows,
    observation_schemas,
    releases,
    snapshots,
    splits,
    streams,
)

__all__ = [
    "action_rows",
    "action_schemas",
    "configs",
    "conversations",
    "experiences",
    "layers",
    "messages",
    "names",
    "observation_rows",
    "observation_schemas",
    "releases",
    "sample_games",
    "snapshots",
    "splits",
    "streams",
]
