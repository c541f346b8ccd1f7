"""Behaviour cloning: make the recorded actions likely. See docs/training/algorithms.md."""

from collections.abc import Callable

import torch
from torch import Tensor

from lakit.codec import CloningSettings
from lakit.reference_trainer.algorithms.agent import Agent, Metrics, Steps
from lakit.reference_trainer.algorithms.buffer import Buffer
from lakit.reference_trainer.algorithms.learner import Learner
from lakit.reference_trainer.algorithms.windows import Windows


class Cloning(Learner):
    settings: CloningSettings

    def study(self, recording: Buffer) -> None:
        """Learn from this recording from now on."""
        self._steps = Steps.of(recording, self.device)
        recurrent, block_rows = self.config.memory_size > 0, self.agent.block_rows
        self._windows = Windows(
            recording.lengths, self.settings.window, recurrent=recurrent, block_rows=block_rows
        )

    def learn(self, enough: Callable[[], bool]) -> dict[str, list[float]]:
        """Make updates until `enough()`, and at least one. Returns the metrics of each."""
        updates = [self._update()]
        while not enough():
            updates.append(self._update())
        return self.conclude(updates, self._steps)

    def loss(self, steps: Steps, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        # A recording has no memory, so every window starts from none.
        distribution = agent.act(
            steps, rows, live, torch.zeros(live[0], self.config.memory_size, device=self.device)
        )
        return {
            "loss/dist": -distribution.log_prob(steps.actions[rows]),
            "loss/ent": -self.settings.action_entropy_weight * distribution.entropy(),
            "loss/reg": self.settings.action_regularization_weight * distribution.regularization(),
        }

    def _update(self) -> Metrics:
        settings = self.settings
        divisor = settings.batch_size * settings.window * max(self.agent.schema.action_count, 1)
        blocks, rate = (
            self._windows.draw(settings.batch_size, self.random),
            self.decayed(settings.learning_rate),
        )
        metrics = self.optimize("policy", self.loss, self._steps, blocks, divisor=divisor, rate=rate)
        metrics["loss/loss"] = metrics.pop("loss/policy")
        self.updates += 1
        return metrics
