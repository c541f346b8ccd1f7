"""Hypothesis strategies for everything that travels between a game and a trainer."""

from lakit.fuzz.strategies.configs import configs, releases
from lakit.fuzz.strategies.conversations import conversations, experiences, sample_games
from lakit.fuzz.strategies.layers import layers, snapshots
from lakit.fuzz.strategies.messages import messages, streams
from lakit.fuzz.strategies.schemas import action_rows, action_schemas, observation_rows, observation_schemas
from lakit.fuzz.strategies.values import names, splits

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
