"""The reference trainer with a metric of your own. It takes the engine's arguments, as `lakit train` does.

lakit play cartpole -- python examples/metric_callback.py
"""

import sys

import numpy as np

from lakit.codec import CompletionMode
from lakit.reference_trainer import GatherReport, Trainer


def add_terminated_share(report: GatherReport) -> None:
    """How many episodes the game ended, rather than cut short. It goes to every tracker."""
    modes = [d.experience.completion_modes for d in report.deliveries]
    if known := [each for each in modes if each is not None]:  # a recording for cloning has none
        share = np.mean(np.concatenate(known) == CompletionMode.Terminated)
        report.metrics["game/terminated_share"] = float(share)


if __name__ == "__main__":
    Trainer(sys.argv[1:], callbacks=[add_terminated_share]).run()
