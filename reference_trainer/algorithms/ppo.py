"""PPO, with the meaning that the engine's settings have in its own trainer. See docs/training/algorithms.md.

The settings are the fields of `lakit.codec.PPOSettings`. An update reads nothing back from the device.
"""

import math

import numpy as np
import torch
from torch import Tensor

from lakit.reference_trainer.algorithms.agent import Agent, Metrics
from lakit.reference_trainer.algorithms.algorithm import Algorithm
from lakit.reference_trainer.algorithms.metrics import critic_metrics, policy_metrics, update_metrics
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.algorithms.windows import Windows
from lakit.reference_trainer.networks import ActionDistribution
from lakit.reference_trainer.scales import Doubles

_STEPS_PER_WARMUP = 25


class PPO(Algorithm):
    """The losses are written for each row. To add one, extend `policy_terms` or `critic_loss`."""

    def learn(self, rollout: Rollout) -> tuple[dict[str, float], dict[str, list[float]]]:
        settings = self.settings
        policy_rate = self.decayed(settings.learning_rate_policy)
        critic_rate = self.decayed(settings.learning_rate_critic)

        # Before new statistics and the warm-up, which change the encoder that the policy shares.
        rollout.take_old_log_probs(settings)
        self._start(rollout)

        for _ in range(settings.critic_warmup_iterations if self.updates == 0 else 0):
            self._estimate(rollout)
            for _ in range(_STEPS_PER_WARMUP):
                self._critic_step(rollout, critic_rate)

        metrics = self._estimate(rollout)
        return metrics, self.conclude(self._updates(rollout, critic_rate, policy_rate), rollout.steps)

    def _estimate(self, rollout: Rollout) -> dict[str, float]:
        advantages, returns = rollout.estimate(self.settings.discount_factor, self.settings.gae_lambda)
        mean, std = self.units.returns
        rollout.advantages = rollout.own(self._shaped(advantages / std))
        rollout.returns = rollout.own((returns - mean) / std)
        return critic_metrics(advantages, returns)

    def _updates(self, rollout: Rollout, critic_rate: float, policy_rate: float) -> list[Metrics]:
        windows, updates = rollout.windows(self.settings.policy_window), []
        for _ in range(self.settings.iterations_per_gather):
            critic = self._critic_step(rollout, critic_rate)
            policy = self._policy_step(rollout, windows, policy_rate)
            updates.append(update_metrics(critic, policy))
            self.updates += 1
        return updates

    def critic_loss(self, rollout: Rollout, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        """The terms of the loss, for each row."""
        steps = rollout.steps
        values = agent.value(steps.observations.index_select(0, rows), steps.memories.index_select(0, rows))
        mean, std = self.units.returns
        return {
            "loss/critic_ret": self._critic_error(rollout.returns[rows] - values),
            "loss/critic_reg": self.settings.return_regularization_weight * (values + mean / std).abs(),
        }

    def policy_loss(self, rollout: Rollout, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        steps = rollout.steps
        return self.policy_terms(rollout, rows, agent.act(steps, rows, live, steps.memories[rows[: live[0]]]))

    def policy_terms(self, rollout: Rollout, rows: Tensor, distribution: ActionDistribution) -> Metrics:
        """A value for each row. The tags that begin with `loss/` are minimised, and the others watched."""
        settings, steps = self.settings, rollout.steps
        advantages, entropy = rollout.advantages[rows], distribution.entropy()

        log_ratio = distribution.log_prob(steps.actions[rows]) - rollout.old_log_probs[rows]
        lowest = math.log1p(-settings.epsilon_clip) if settings.epsilon_clip < 1 else -math.inf
        clipped = log_ratio.clamp(lowest, math.log1p(settings.epsilon_clip))
        surrogate = torch.minimum(advantages * self._ratio(log_ratio), advantages * self._ratio(clipped))
        return {
            "loss/policy_surr": -settings.action_surrogate_weight * surrogate,
            "loss/policy_ent": -settings.action_entropy_weight * entropy,
            "loss/policy_reg": settings.action_regularization_weight * distribution.regularization(),
            **policy_metrics(log_ratio, clipped, entropy),
        }

    def _critic_step(self, rollout: Rollout, rate: float) -> Metrics:
        size = self.settings.critic_batch_size
        blocks = rollout.rows.draw(size, self.random)
        return self.optimize("critic", self.critic_loss, rollout, blocks, divisor=size, rate=rate)

    def _policy_step(self, rollout: Rollout, windows: Windows, rate: float) -> Metrics:
        settings = self.settings
        blocks = windows.draw(settings.policy_batch_size, self.random)
        rollout.need_old_log_probs(blocks)
        # Dead positions count too, as does the size of an action: the three weights were tuned that way.
        divisor = settings.policy_batch_size * settings.policy_window * max(self.agent.schema.action_count, 1)
        return self.optimize("policy", self.policy_loss, rollout, blocks, divisor=divisor, rate=rate)

    def _critic_error(self, difference: Tensor) -> Tensor:
        return difference.abs()

    def _ratio(self, log_ratio: Tensor) -> Tensor:
        """Unlike the textbook's, the stock surrogate weighs the logarithm of the ratio."""
        return log_ratio

    def _shaped(self, advantages: Doubles) -> Doubles:
        """They are scaled but not centred: with AdvantageMin at 0, their sign decides which steps teach."""
        if self.settings.advantage_normalization:
            advantages = advantages / max(float(advantages.std()), 1e-8)
        return np.clip(advantages, self.settings.advantage_min, self.settings.advantage_max)
