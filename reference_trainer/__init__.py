"""The reference trainer.

`Trainer` is the process: it holds the session with the games. Each team that joins gets a `PolicyRun`
(run.py), which is one policy's state and output. places.py finds the run's folder and its `Origin`
(origin.py), which is what it starts from. loops.py takes each team's buffers to a learner from `algorithms`,
and the learner's networks back. folder.py, console.py and trackers.py write and show the results.

project.py puts lakit_trainer.py into an Unreal project, and doctor.py checks that set-up.

The names that need torch are imported when first used: a launched trainer has to listen before it loads that.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lakit.reference_trainer.checkpoint import Checkpoint, read_checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.results import GatherReport, SetupError, TrainingError, TrainingResult
from lakit.reference_trainer.trainer import Trainer

if TYPE_CHECKING:
    from lakit.reference_trainer.algorithms.algorithm import Algorithm
    from lakit.reference_trainer.algorithms.fast_ppo import FastPPO
    from lakit.reference_trainer.algorithms.ppo import PPO
    from lakit.reference_trainer.algorithms.rollout import Rollout
    from lakit.reference_trainer.networks.distributions import ActionDistribution
    from lakit.reference_trainer.networks.network import Network

__all__ = [
    "PPO",
    "ActionDistribution",
    "Algorithm",
    "Checkpoint",
    "FastPPO",
    "GatherReport",
    "Network",
    "Options",
    "Rollout",
    "SetupError",
    "Trainer",
    "TrainingError",
    "TrainingResult",
    "read_checkpoint",
]


_NEED_TORCH = {
    "ActionDistribution": "networks.distributions",
    "Network": "networks.network",
    "Algorithm": "algorithms.algorithm",
    "FastPPO": "algorithms.fast_ppo",
    "PPO": "algorithms.ppo",
    "Rollout": "algorithms.rollout",
}


def __getattr__(name: str) -> Any:
    if name in _NEED_TORCH:
        return getattr(importlib.import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
