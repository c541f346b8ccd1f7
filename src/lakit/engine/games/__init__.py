"""Games for the engine stand-in to play. `lakit.conformance.playing` joins one to a trainer."""

from lakit.engine.games.catalogue import make_game
from lakit.engine.games.game import Game, GameError
from lakit.engine.games.noise import RandomGame
from lakit.engine.games.sample import SampleGame, build_sample_game

__all__ = ["Game", "GameError", "RandomGame", "SampleGame", "build_sample_game", "make_game"]
