"""`--preset fast`: PPO in epochs, which gets further on a gather for a fraction of the work.

An update is still a critic step and a policy step, and a gather still has IterationsPerGather of them, so
versions, snapshots and IterationNum mean what they did. docs/training/algorithms.md lists the departures.
"""

import math
from dataclasses import replace

import numpy as np

from lakit.codec import PPOSettings
from lakit.reference_trainer.algorithms.agent import Metrics
from lakit.reference_trainer.algorithms.buffer import Doubles, Indices
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.algorithms.windows import Block, Windows

EPOCHS = 3
RATE_FACTOR = 3.0
HIGHEST_RAISED_POLICY_RATE, HIGHEST_RAISED_CRITIC_RATE = 3e-4, 3e-3
CRITIC_BATCH = 512
WARMUP_ROUNDS = 2
LARGEST_KL = 0.05


class FastPPO(PPO):
    def learn(self, rollout: Rollout) -> tuple[dict[str, float], dict[str, list[float]]]:
        assert isinstance(self.config.settings, PPOSettings)
        self.settings = fast_settings(self.config.settings, rollout.total)
        self._stopped_at: Metrics | None = None
        return super().learn(rollout)

    def _warmup_rounds(self) -> int:
        """In every gather, since advantages are only as good as the critic that they are measured against."""
        return super()._warmup_rounds() or min(self.settings.critic_warmup_iterations, WARMUP_ROUNDS)

    def _windows(self, rollout: Rollout) -> Windows:
        lengths, window = rollout.buffer.lengths, self.settings.policy_window
        return Epochs(
            lengths, window, self.config.memory_size > 0, self.agent.block_rows, rollout.among, self.random
        )

    def _shaped(self, advantages: Doubles) -> Doubles:
        return super()._shaped(advantages - advantages.mean() * self.settings.advantage_normalization)

    def _policy_step(self, rollout: Rollout, windows: Windows, rate: float) -> Metrics:
        """Once the policy has moved too far, the critic goes on alone and the last metrics repeat."""
        metrics = self._stopped_at or super()._policy_step(rollout, windows, rate)
        if metrics["policy/kl"] > LARGEST_KL:
            self._stopped_at = metrics
        return metrics


def fast_settings(settings: PPOSettings, rows: int) -> PPOSettings:
    """The settings for a gather of that many rows. A rate that is high already stays, as does one of 0."""

    def raised(rate: float, highest: float) -> float:
        return max(rate, min(rate * RATE_FACTOR, highest))

    windows = math.ceil(EPOCHS * rows / (settings.iterations_per_gather * settings.policy_window))
    return replace(
        settings,
        learning_rate_policy=raised(settings.learning_rate_policy, HIGHEST_RAISED_POLICY_RATE),
        learning_rate_critic=raised(settings.learning_rate_critic, HIGHEST_RAISED_CRITIC_RATE),
        policy_batch_size=min(settings.policy_batch_size, windows),
        critic_batch_size=min(settings.critic_batch_size, CRITIC_BATCH),
        advantage_min=settings.advantage_min or -settings.advantage_max,
    )


class Epochs(Windows):
    """Windows that do not overlap. Every row is drawn once before any is drawn again."""

    def __init__(
        self,
        episode_lengths: Indices,
        window: int,
        recurrent: bool,
        block_rows: int | None,
        among: tuple[int, int],
        random: np.random.Generator,
    ) -> None:
        super().__init__(episode_lengths, window, recurrent=recurrent, block_rows=block_rows)
        self._episode_lengths, self._cut = episode_lengths, window if recurrent else 1
        self._rows_per_count = window * int(episode_lengths.sum()) / among[1]
        # GlooGroup have different rows to shuffle, yet the learner's generator must stay the same on all.
        self._random = np.random.default_rng([int(random.integers(2**63)), among[0]])
        self._waiting = np.zeros((2, 0), np.int64)

    def draw(self, count: int, random: np.random.Generator) -> list[Block]:
        """The next windows, with as many rows in all as `count` full ones have."""
        rows = count * self._rows_per_count
        while self._waiting[1, : math.ceil(rows)].sum() < rows:
            self._waiting = np.hstack([self._waiting, cut(self._episode_lengths, self._cut, self._random)])
        taken = int(np.searchsorted(np.cumsum(self._waiting[1, : math.ceil(rows)]), rows)) + 1
        (starts, lengths), self._waiting = np.hsplit(self._waiting, [taken])
        return self._blocks(starts, lengths, np.ones_like(starts))


def cut(episode_lengths: Indices, window: int, random: np.random.Generator) -> Indices:
    """The starts and the lengths of windows that cover each row once, in random order.

    An episode that is longer than a window is cut at a random phase, so that no two steps are always apart.
    """
    firsts = np.cumsum(episode_lengths) - episode_lengths
    phases = random.integers(window, size=len(firsts)) * (episode_lengths > window)
    ages = np.arange(episode_lengths.sum()) - np.repeat(firsts, episode_lengths)
    starts = np.flatnonzero((ages == 0) | (ages % window == np.repeat(phases, episode_lengths)))
    return np.stack([starts, np.diff(starts, append=len(ages))])[:, random.permutation(len(starts))]
