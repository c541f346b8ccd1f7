"""Starting a trainer as the engine does, and leaving nothing behind. Start with `TrainerLaunch`.

A trainer that cannot be started at all is a `lakit.transport.LaunchError`.
"""

from lakit.conformance.launching.launch import NoConnection, TrainerLaunch
from lakit.conformance.launching.process import TrainerProcess
from lakit.conformance.launching.registry import end_everything
from lakit.conformance.launching.target import MINIMAL_TRAINER, REFERENCE_TRAINER, Target, default_target

__all__ = [
    "MINIMAL_TRAINER",
    "REFERENCE_TRAINER",
    "NoConnection",
    "Target",
    "TrainerLaunch",
    "TrainerProcess",
    "default_target",
    "end_everything",
]
