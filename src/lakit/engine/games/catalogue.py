"""The games by name."""

import difflib
import importlib.util
from collections.abc import Callable, Mapping

import numpy as np

from lakit.codec import Release
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.text import quoted
from lakit.engine.games.control import CartPole, Pendulum
from lakit.engine.games.experts import Courier, Slalom
from lakit.engine.games.game import Game, GameError
from lakit.engine.games.noise import RandomGame
from lakit.engine.games.puzzles import Memory, Skirmish

GAMES: Mapping[str, Callable[[int, np.random.Generator], Game]] = {
    "cartpole": CartPole,
    "pendulum": Pendulum,
    "memory": Memory,
    "skirmish": Skirmish,
    "courier": Courier,
    "slalom": Slalom,
    "random": RandomGame,
}


def make_game(name: str, agents: int, rng: np.random.Generator, release: Release = DEFAULT_RELEASE) -> Game:
    """A built-in game, or else the Gymnasium environment with that id."""
    if name in GAMES:
        return GAMES[name](agents, rng)
    near = difflib.get_close_matches(name.lower(), GAMES, 1)
    hint = f"did you mean {near[0]}?" if near else f"the built-in games are {', '.join(GAMES)}"
    if not importlib.util.find_spec("gymnasium"):
        raise GameError(
            f"{quoted(name)} is not built in, and a Gymnasium id needs `pip install gymnasium`; {hint}"
        )
    import gymnasium

    from lakit.engine.games.gym import GymGame

    try:
        return GymGame(name, agents, rng, release)
    except GameError as error:
        if isinstance(error.__cause__, gymnasium.error.UnregisteredEnv):
            raise GameError(f"{quoted(name)} is neither built in nor a Gymnasium id; {hint}") from None
        raise
