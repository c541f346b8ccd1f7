"""Behaviour cloning: make the recorded actions likely. See docs/training/algorithms.md."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lakit.codec import CloningSettings
from lakit.reference_trainer.algorithms.agent import Heartbeat, Steps
from lakit.reference_trainer.algorithms.buffer import Buffer
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.learner import Learner, backward
from lakit.reference_trainer.algorithms.windows import Windows
from lakit.reference_trainer.checkpoint import Checkpoint


class Cloning(Learner):
    def __init__(self, checkpoint: Checkpoint, device: torch.device, *, plain: bool = False) -> None:
        super().__init__(checkpoint, device, plain=plain)
        assert isinstance(checkpoint.config.settings, CloningSettings)
        self.settings = checkpoint.config.settings

    def study(self, recording: Buffer) -> None:
        """Learn from this recording from now on."""
        self._steps = Steps.of(recording, self.device)
        recurrent, block_rows = self.config.memory_size > 0, self.agent.block_rows
        self._windows = Windows(
            recording.lengths, self.settings.window, recurrent=recurrent, block_rows=block_rows
        )

    def learn(self, enough: Callable[[], bool], heartbeat: Heartbeat) -> dict[str, list[float]]:
        """Make updates until `enough()`, and at least one. Returns the metrics of each."""
        updates = [self._update(heartbeat)]
        while not enough():
            updates.append(self._update(heartbeat))
        return self.conclude(updates, self._steps)

    def _update(self, heartbeat: Heartbeat) -> dict[str, Tensor]:
        settings, steps, optimizer = self.settings, self._steps, self.optimizers["policy_optimizer"]
        divisor = settings.batch_size * settings.window * max(self.agent.schema.action_count, 1)
        optimizer.zero_gradients()
        losses = torch.zeros(3, device=self.device)
        for block in self._windows.draw(settings.batch_size, self.random):
            heartbeat()
            rows = to_device(block.rows, self.device)
            # A recording has no memory, so every window starts from none.
            memory = torch.zeros(block.live[0], self.config.memory_size, device=self.device)
            distribution = self.agent.act(steps, rows, block.live, memory)
            terms = [
                -distribution.log_prob(steps.actions[rows]),
                -settings.action_entropy_weight * distribution.entropy(),
                settings.action_regularization_weight * distribution.regularization(),
            ]
            loss = torch.stack(terms) @ to_device((block.counts / divisor).astype(np.float32), self.device)
            backward(loss.sum())
            losses += loss.detach()
        optimizer.step(self.decayed(settings.learning_rate))
        self.updates += 1
        return {
            "loss/dist": losses[0],
            "loss/ent": losses[1],
            "loss/reg": losses[2],
            "loss/loss": losses.sum(),
        }
