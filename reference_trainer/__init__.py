"""The reference trainer.

The names that need torch are imported when first used: a launched trainer has to listen before it loads that.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lakit.aliases import released_names
from lakit.reference_trainer.checkpoint import Checkpoint, read_checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.results import Fate, GatherReport, SetupError, TrainingError, TrainingResult
from lakit.reference_trainer.trainer import Trainer
from lakit.runs.archive import CheckpointError

if TYPE_CHECKING:
    from lakit.reference_trainer.networks import ActionDistribution, Network

__all__ = [
    "ActionDistribution",
    "Checkpoint",
    "CheckpointError",
    "Fate",
    "GatherReport",
    "Network",
    "Options",
    "SetupError",
    "Trainer",
    "TrainingError",
    "TrainingResult",
    "read_checkpoint",
]


def __getattr__(name: str) -> Any:
    if name in ("ActionDistribution", "Network"):
        return getattr(importlib.import_module(f"{__name__}.networks"), name)
    return released_names(__name__)(name)
