"""Learning from a recording: behaviour cloning and flow matching. See docs/training/imitation.md.

The recording stays where it lies, which may be a file. Only a batch is standardised and put on the device.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lakit.codec import CloningSettings, FlowMatchingTrainingSettings
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.elements import chunk_columns
from lakit.codec.wire import Floats
from lakit.reference_trainer.algorithms.agent import Agent, Metrics, Scalars, Steps, accumulate
from lakit.reference_trainer.algorithms.batches import BLOCK_ROWS, Block, Part, Windows, renumbered, split
from lakit.reference_trainer.algorithms.buffer import Buffer, Indices
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.learner import Learner
from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.units import by_column

log = logging.getLogger("lakit.train")

_ROWS_TO_FIT = 16384
"""How many rows the noise of NormalizeLatents is fitted to."""


def recorded_steps(
    learner: Learner, recording: Buffer, rows: Indices, observation_noise: float = 0, action_noise: float = 0
) -> Steps:
    """These rows, standardised and on the device. Continuous values get normal noise of these deviations."""

    def standardized(role: str, values: Floats, noise: float) -> Floats:
        values = learner.units.standardize(role, values)
        if not noise:
            return values
        kinds = observations.Continuous, actions.Continuous
        scales = [(leaf, noise) for leaf in learner.units.leaves[role] if isinstance(leaf.node, kinds)]
        noisy = values + by_column(values, scales, 0) * learner.random.standard_normal(values.shape)
        return noisy.astype(np.float32)

    seen = standardized("encoder", recording.observations[rows], observation_noise)
    taken = standardized("decoder", recording.actions[rows], action_noise)
    arrays = seen, seen[:, :0], taken, recording.modifiers[rows], recording.glitched[rows]
    return Steps(*(to_device(array, learner.device) for array in arrays))


def act_from_no_memory(steps: Steps, agent: Agent, rows: Tensor, live: list[int]) -> ActionDistribution:
    """A recording has no memories, so each of its windows starts from zeros."""
    memory_size = agent.networks["policy"].output_size - agent.schema.encoded_size
    return agent.act(steps, rows, live, torch.zeros(live[0], memory_size, device=agent.device))


class Imitation(Learner):
    settings: CloningSettings | FlowMatchingTrainingSettings

    def study(self, recording: Buffer) -> None:
        """Learn from this recording from now on. The statistics stay those of the run's first recording."""
        self.recording = recording
        if self.config.options.embed_normalizations and not self.units.scales:
            self.adopt(self.units.measured(recording.observations, recording.actions))

    def learn(self, enough: Callable[[], bool]) -> dict[str, list[float]]:
        """Make updates until `enough()`, and at least one. Returns the metrics of each."""
        updates: list[Scalars] = []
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
        noise = self.settings.observation_noise_scale if noisy else 0
        return recorded_steps(self, self.recording, rows, noise)

    def _update(self) -> Scalars:
        raise NotImplementedError


class Cloning(Imitation):
    """Makes the recorded actions likely."""

    settings: CloningSettings

    def study(self, recording: Buffer) -> None:
        super().study(recording)
        settings = self.settings
        evaluates = (
            settings.run_evaluation and settings.evaluation_frequency and settings.batch_count_per_evaluation
        )
        share = settings.train_eval_dataset_split if evaluates else 0
        lengths, self._training, self._held_out = split(recording.lengths, share, settings.seed)
        if share:
            log.info("%d of %d steps are held out for evaluation", len(self._held_out), len(recording))
        recurrent, agent = self.config.memory_size > 0, self.agent
        self._windows = Windows(
            lengths, settings.window, recurrent=recurrent, block_rows=agent.block_rows, threads=agent.threads
        )
        self._divisor = settings.batch_size * settings.window * max(self.agent.schema.action_count, 1)

    def loss(self, steps: Steps, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        distribution = act_from_no_memory(steps, agent, rows, live)
        return {
            "loss/dist": -steps.unless_glitched(rows, distribution.log_prob(steps.actions[rows])),
            "loss/ent": -self.settings.action_entropy_weight * distribution.entropy(),
            "loss/reg": self.settings.action_regularization_weight * distribution.regularization(),
        }

    @property
    def is_evaluation_due(self) -> bool:
        return bool(self._held_out) and self.updates % self.settings.evaluation_frequency == 0

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """The held-out losses, always on the same batches, so that they change only by what was learnt."""
        random, count = np.random.default_rng(0), self.settings.batch_count_per_evaluation
        means: Counter[str] = Counter()
        for _ in range(count):
            steps, blocks = self._draw(self._held_out, random, noisy=False)
            sums = accumulate(
                partial(self.loss, steps), self._divisor * count, self.heartbeat, self.agent, blocks
            )
            means.update(dict(zip(sums.tags, sums.values[:-1].tolist(), strict=True)))
        return {"eval/dist": means["loss/dist"], "eval/loss": means.total()}

    def _update(self) -> Scalars:
        steps, blocks = self._draw(self._training, self.random, noisy=True)
        rate = self.decayed(self.settings.learning_rate)
        metrics = self.optimize("policy", self.loss, steps, blocks, divisor=self._divisor, rate=rate)
        metrics["loss/loss"] = metrics.pop("loss/policy")
        return metrics

    def _draw(self, part: Part, random: np.random.Generator, *, noisy: bool) -> tuple[Steps, list[Block]]:
        rows, blocks = renumbered(self._windows.at(part.draw(self.settings.batch_size, random)))
        return self.batch(rows, noisy=noisy), blocks


class FlowMatching(Imitation):
    """Learns the velocity that carries noise to a chunk of actions."""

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
            self._noise_std, self._noise_mean = latents.std(0, correction=0), latents.mean(0)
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
        return {"loss/flow": steps.unless_glitched(rows, (velocity - (latents - noise)).square().sum(1))}

    def has_finite_outputs(self, steps: Steps) -> bool:
        with torch.no_grad():
            time = steps.actions.new_ones(len(steps.actions), 1)
            return bool(
                self._velocity(steps.observations, self._latents(steps.actions), time).isfinite().all()
            )

    def _update(self) -> Scalars:
        size = self.settings.batch_size
        steps = self.batch(self.random.integers(len(self.recording), size=size))
        pieces = np.split(np.arange(size), range(BLOCK_ROWS, size, BLOCK_ROWS))
        blocks = [Block(rows, np.ones_like(rows), [len(rows)]) for rows in pieces]
        divisor, rate = size * max(self._columns.size, 1), self.settings.learning_rate
        metrics = self.optimize("denoiser", self.loss, steps, blocks, divisor=divisor, rate=rate)
        del metrics["loss/flow"]
        metrics["loss/loss"] = metrics.pop("loss/denoiser")
        return metrics

    def batch(self, rows: Indices, *, noisy: bool = True) -> Steps:
        """A row's actions are the chunk that begins there. Past an episode's end, its last action repeats."""
        lasts = self._ends[np.searchsorted(self._ends, rows, "right")] - 1
        steps = np.minimum(rows[:, None] + np.arange(self.config.chunk_size), lasts[:, None])
        taken = self.units.standardize("decoder", self.recording.actions[steps.ravel()])
        chunks = np.empty((len(rows), self._columns.size), np.float32)
        chunks[:, self._columns.ravel()] = taken.reshape(chunks.shape)
        return replace(super().batch(rows, noisy=noisy), actions=to_device(chunks, self.device))

    def _latents(self, chunks: Tensor) -> Tensor:
        latents: Tensor = (chunks - self._offset) / self._factor
        return latents

    def _velocity(self, observations: Tensor, latents: Tensor, time: Tensor) -> Tensor:
        networks = self.agent.networks
        velocity: Tensor = networks["denoiser"](
            torch.cat([networks["encoder"](observations), latents, time], 1)
        )
        return velocity
