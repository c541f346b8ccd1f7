"""Choosing the class that learns: by the game's method, the preset, or `--learner`."""

import pkgutil

from lakit.codec import Method
from lakit.reference_trainer.algorithms.algorithm import Algorithm
from lakit.reference_trainer.algorithms.fast_ppo import FastPPO
from lakit.reference_trainer.algorithms.imitation import Cloning, FlowMatching
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.results import SetupError


def learner_for(state: Checkpoint) -> type[Algorithm | Cloning | FlowMatching]:
    method, name = state.config.method, state.learner
    if not name:
        ppo = FastPPO if state.preset == "fast" else PPO
        return ppo if method is Method.PPO else Cloning if method is Method.CLONING else FlowMatching
    if method is not Method.PPO:
        raise SetupError(f"--learner takes the place of PPO, and the game asks for {method}")
    try:
        found = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:  # the user's module can fail in any way
        raise SetupError(f"cannot load the learner {name}: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise SetupError(f"{name} is not a subclass of lakit.reference_trainer.Algorithm")
    return found
