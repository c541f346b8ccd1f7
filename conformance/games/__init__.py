"""Games for the engine stand-in to play. `lakit.conformance.playing` joins one to a trainer."""

from lakit.conformance.games.catalogue import GAMES, make_game
from lakit.conformance.games.game import Game, GameError
from lakit.conformance.games.noise import RandomGame

__all__ = ["GAMES", "Game", "GameError", "RandomGame", "make_game"]
