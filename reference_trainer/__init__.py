"""The reference trainer.

Its names are imported when first used: a launched trainer has to listen before it loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lakit.reference_trainer.checkpoint import Checkpoint, CheckpointError, read_checkpoint
    from lakit.reference_trainer.distributions import ActionDistribution
    from lakit.reference_trainer.networks import Network
    from lakit.reference_trainer.options import Options
    from lakit.reference_trainer.reports import Fate, Outcome, Report, SetupError, TrainingError
    from lakit.reference_trainer.trainer import Trainer

__all__ = [
    "ActionDistribution",
    "Checkpoint",
    "CheckpointError",
    "Fate",
    "Network",
    "Options",
    "Outcome",
    "Report",
    "SetupError",
    "Trainer",
    "TrainingError",
    "read_checkpoint",
]

_MODULES = {
    "ActionDistribution": "distributions",
    "Network": "networks",
    "Options": "options",
    "Trainer": "trainer",
    **dict.fromkeys(["Checkpoint", "CheckpointError", "read_checkpoint"], "checkpoint"),
    **dict.fromkeys(["Fate", "Outcome", "Report", "SetupError", "TrainingError"], "reports"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
