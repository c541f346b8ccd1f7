"""What cloning and flow matching share: a recording, and batches of its rows.

The recording stays where it lies, which may be a file. Only a batch is standardised and put on the device.
"""

from collections.abc import Callable

import numpy as np

from lakit.codec import CloningSettings, FlowMatchingTrainingSettings
from lakit.codec.schemas import observations
from lakit.codec.wire import Floats
from lakit.reference_trainer.algorithms.agent import Metrics, Steps
from lakit.reference_trainer.algorithms.buffer import Buffer, Indices
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.learner import Learner
from lakit.reference_trainer.units import by_column


class Imitation(Learner):
    settings: CloningSettings | FlowMatchingTrainingSettings

    def study(self, recording: Buffer) -> None:
        """Learn from this recording from now on. The statistics of a run's first one stay."""
        self.recording = recording
        if self.config.options.embed_normalizations and not self.units.scales:
            self.adopt(self.units.measured(recording.observations, recording.actions))

    def learn(self, enough: Callable[[], bool]) -> dict[str, list[float]]:
        """Make updates until `enough()`, and at least one. Returns the metrics of each."""
        updates: list[Metrics] = []
        while not (updates and enough()):
            updates.append(self._update())
            self.updates += 1
        return self.conclude(updates, self.batch(np.arange(min(len(self.recording), 256)), noisy=False))

    @property
    def is_evaluation_due(self) -> bool:
        return False

    def evaluate(self) -> dict[str, float]:
        """The losses on what was held out."""
        return {}

    def batch(self, rows: Indices, *, noisy: bool = True) -> Steps:
        seen = self.units.standardize("encoder", self.recording.observations[rows])
        if noisy and (scale := self.settings.observation_noise_scale):
            leaves = [x for x in self.units.leaves["encoder"] if isinstance(x.node, observations.Continuous)]
            scales = by_column(seen, [(leaf, scale) for leaf in leaves], 0)
            seen = (seen + scales * self.random.standard_normal(seen.shape)).astype(np.float32)
        nothing = np.zeros((len(rows), 0), np.float32)
        arrays = (seen, nothing, self._targets(rows), self.recording.modifiers[rows])
        return Steps(*(to_device(array, self.device) for array in arrays))

    def _targets(self, rows: Indices) -> Floats:
        return self.units.standardize("decoder", self.recording.actions[rows])

    def _update(self) -> Metrics:
        raise NotImplementedError
