"""Games for the engine stand-in to play. `lakit.conformance.playing` joins one to a trainer."""

from lakit.aliases import released_names
from lakit.conformance.games.catalogue import make_game
from lakit.conformance.games.game import Game, GameError
from lakit.conformance.games.noise import RandomGame
from lakit.conformance.games.sample import SampleGame, build_sample_game

__all__ = ["Game", "GameError", "RandomGame", "SampleGame", "build_sample_game", "make_game"]

__getattr__ = released_names(__name__)
