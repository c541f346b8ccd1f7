"""Flow matching: learn the velocity that carries noise to a chunk of actions.

See docs/training/algorithms.md."""

import logging

import numpy as np
import torch
from torch import Tensor

from lakit.codec import FlowMatchingTrainingSettings
from lakit.codec.schemas.elements import chunk_columns
from lakit.codec.wire import Floats
from lakit.reference_trainer.algorithms.agent import Agent, Metrics, Steps
from lakit.reference_trainer.algorithms.buffer import Buffer, Indices
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.imitation import Imitation
from lakit.reference_trainer.algorithms.windows import BLOCK_ROWS, Block

log = logging.getLogger("lakit.train")

_ROWS_TO_FIT = 16384


class FlowMatching(Imitation):
    settings: FlowMatchingTrainingSettings

    def study(self, recording: Buffer) -> None:
        super().study(recording)
        self._ends = np.cumsum(recording.lengths)
        self._columns = chunk_columns(self.config.action_schema, self.config.chunk_size)
        # The decoder is affine and is not trained, so two rows tell all about it.
        with torch.no_grad():
            decoder, zeros = (
                self.agent.networks["decoder"],
                torch.zeros(1, self._columns.size, device=self.device),
            )
            # Far apart, since a large offset would swallow the digits of a small difference.
            self._offset = decoder(zeros)
            self._factor = (decoder(zeros + 1024) - self._offset) / 1024
        self._noise_mean, self._noise_std = zeros, zeros + 1
        if self.settings.normalize_latents:
            rows = np.linspace(0, len(recording) - 1, min(len(recording), _ROWS_TO_FIT)).astype(np.int64)
            latents = self._latents(self.batch(rows, noisy=False).actions)
            self._noise_std, self._noise_mean = torch.std_mean(latents, 0, correction=0)
            log.warning(
                "NormalizeLatents changes the noise in training only; the game's is a standard normal"
            )

    def loss(self, steps: Steps, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        """Time 0 is noise, and time 1 is the recorded chunk."""
        latents = self._latents(steps.actions[rows])
        normal = to_device(self.random.standard_normal(latents.shape, np.float32), self.device)
        time = to_device(self.random.random((len(rows), 1), np.float32), self.device)
        noise = self._noise_mean + self._noise_std * normal
        velocity = self._velocity(steps.observations[rows], torch.lerp(noise, latents, time), time)
        return {"loss/flow": (velocity - (latents - noise)).square().sum(1)}

    def has_finite_outputs(self, steps: Steps) -> bool:
        with torch.no_grad():
            time = steps.actions.new_ones(len(steps.actions), 1)
            return bool(
                self._velocity(steps.observations, self._latents(steps.actions), time).isfinite().all()
            )

    def _update(self) -> Metrics:
        size = self.settings.batch_size
        steps = self.batch(self.random.integers(len(self.recording), size=size))
        pieces = np.split(np.arange(size), range(BLOCK_ROWS, size, BLOCK_ROWS))
        blocks = [Block(rows, np.ones_like(rows), [len(rows)]) for rows in pieces]
        divisor, rate = size * max(self._columns.size, 1), self.settings.learning_rate
        metrics = self.optimize("denoiser", self.loss, steps, blocks, divisor=divisor, rate=rate)
        del metrics["loss/flow"]
        metrics["loss/loss"] = metrics.pop("loss/denoiser")
        return metrics

    def _targets(self, rows: Indices) -> Floats:
        """The chunk that begins at each row. Past the end of its episode the last action is repeated."""
        lasts = self._ends[np.searchsorted(self._ends, rows, "right")] - 1
        steps = np.minimum(rows[:, None] + np.arange(self.config.chunk_size), lasts[:, None])
        chunks = np.empty((len(rows), self._columns.size), np.float32)
        chunks[:, self._columns.ravel()] = super()._targets(steps.ravel()).reshape(chunks.shape)
        return chunks

    def _latents(self, chunks: Tensor) -> Tensor:
        latents: Tensor = (chunks - self._offset) / self._factor
        return latents

    def _velocity(self, observations: Tensor, latents: Tensor, time: Tensor) -> Tensor:
        networks = self.agent.networks
        velocity: Tensor = networks["denoiser"](
            torch.cat([networks["encoder"](observations), latents, time], 1)
        )
        return velocity
