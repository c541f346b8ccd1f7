"""Being the game: `play(prepare("cartpole"), target)`. See docs/authors/playing.md."""

from lakit.conformance.playing.loop import play
from lakit.conformance.playing.results import Iteration, PlayResult
from lakit.engine.games.agents import Agents
from lakit.engine.games.setup import Setup, prepare

__all__ = ["Agents", "Iteration", "PlayResult", "Setup", "play", "prepare"]
