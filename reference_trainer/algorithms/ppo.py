"""`--preset standard`: PPO as the engine's stock trainer does it. See docs/training/algorithms.md.

The settings are the fields of `lakit.codec.PPOSettings`. An update reads nothing back from the device.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lakit.reference_trainer.algorithms.agent import Agent, Metrics, Scalars
from lakit.reference_trainer.algorithms.algorithm import Algorithm
from lakit.reference_trainer.algorithms.batches import Block
from lakit.reference_trainer.algorithms.devices import threads_for
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.units import are_untrained

STEPS_PER_WARMUP = 25
LARGEST_KL_LOG_RATIO = 20.0
"""The largest log-ratio that counts towards the KL, which must not overflow."""
LARGEST_LOG_RATIO = 3.0
"""The largest log-ratio that the fast preset's surrogate rewards."""
DISTANCE = "distance"
"""The fast preset's tag for the KL from the policy that played. Unlike `policy/kl`, it includes a restart."""


class PPO(Algorithm):
    """The losses are written for each row. To add one, extend `policy_terms` or `critic_loss`."""

    def learn(self, rollout: Rollout) -> tuple[dict[str, float], dict[str, list[float]]]:
        weights = self.optimizers["policy_optimizer"].weights.values()
        with threads_for(self._step_rows(rollout) * sum(own.values.numel() for own in weights)):
            return super().learn(rollout)

    def _step_rows(self, rollout: Rollout) -> int:
        """How many rows a step of the policy has, at most."""
        return self.settings.policy_batch_size * self.settings.policy_window

    def _prepare(self, rollout: Rollout) -> dict[str, float]:
        settings = self.settings
        self._policy_rate = self.decayed(settings.learning_rate_policy)
        self._critic_rate = self.decayed(settings.learning_rate_critic)
        self._windows = rollout.windows(settings.policy_window)
        is_first = not self.updates
        # A new critic's errors are large, and through the shared encoder they would wreck a trained policy.
        spares_encoder = is_first and self.arrived_trained and are_untrained(self.snapshots("critic"))

        rollout.take_old_log_probs(settings)  # before new statistics and the warm-up change the encoder
        self._follow_statistics(rollout)
        self.begin(rollout)
        if is_first:
            self._warm_up(rollout, settings.critic_batch_size, encoder_share=0 if spares_encoder else 1)
            if self.normalizer and not self.arrived_trained and not rollout.restart_policy():
                self._policy_rate = 0
        return self._estimate(rollout)

    def _warm_up(self, rollout: Rollout, batch_size: int, encoder_share: float) -> None:
        """Train the critic alone. The encoder learns at `encoder_share` of its rate."""
        factors = self.optimizers["critic_optimizer"].rate_factors
        factors["encoder"] = encoder_share
        try:
            for _ in range(self.settings.critic_warmup_iterations):
                self._estimate(rollout)
                for _ in range(STEPS_PER_WARMUP):
                    self._critic_step(rollout, batch_size)
        finally:
            del factors["encoder"]

    def _estimate(self, rollout: Rollout) -> dict[str, float]:
        """Advantages are scaled but not centred: with AdvantageMin at 0, their sign picks what teaches."""
        settings = self.settings
        advantages, returns, metrics = rollout.estimate(settings.discount_factor, settings.gae_lambda)
        if settings.advantage_normalization:
            advantages = advantages / max(float(advantages.std()), 1e-8)
        rollout.set_targets(np.clip(advantages, settings.advantage_min, settings.advantage_max), returns)
        return metrics

    def update(self, rollout: Rollout) -> Scalars:
        """One step of the critic, and one of the policy."""
        critic = self._critic_step(rollout, self.settings.critic_batch_size)
        return joined_metrics(critic, self._policy_step(rollout))

    def _critic_step(self, rollout: Rollout, size: int) -> Scalars:
        blocks, rate = rollout.rows.draw(size, self.random), self._critic_rate
        return self._optimize("critic", rollout, blocks, size, rate)

    def _optimize(
        self, name: str, rollout: Rollout, blocks: Sequence[Block], divisor: int, rate: float
    ) -> Scalars:
        loss = self.critic_loss if name == "critic" else self.policy_loss
        return self.optimize(name, loss, rollout, blocks, divisor=divisor, rate=rate)

    def critic_loss(self, rollout: Rollout, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        """The terms of the critic's loss, for each row."""
        values = rollout.values(agent, rows)
        mean, std = self.units.returns
        return {
            "loss/critic_ret": (rollout.returns[rows] - values).abs(),
            "loss/critic_reg": self.settings.return_regularization_weight * (values + mean / std).abs(),
        }

    def _policy_step(self, rollout: Rollout) -> Scalars:
        settings, rate = self.settings, self._policy_rate
        blocks = self._windows.draw(settings.policy_batch_size, self.random)
        rollout.need_old_log_probs(blocks)
        # Dead positions count too, as does the size of an action: the three weights were tuned that way.
        divisor = settings.policy_batch_size * settings.policy_window * max(self.agent.schema.action_count, 1)
        return self._optimize("policy", rollout, blocks, divisor, rate)

    def policy_loss(self, rollout: Rollout, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        steps = rollout.steps
        memory = steps.memories.index_select(0, rows[: live[0]])
        return self.policy_terms(rollout, rows, agent.act(steps, rows, live, memory))

    def policy_terms(self, rollout: Rollout, rows: Tensor, distribution: ActionDistribution) -> Metrics:
        """A value for each row. The tags that begin with `loss/` are minimised, and the others logged."""
        settings = self.settings
        advantages, entropy = rollout.advantages[rows], distribution.entropy()
        log_ratio = rollout.log_ratios(rows, distribution)
        clipped = clip(log_ratio, settings.epsilon_clip)
        # Unlike the textbook's, the stock surrogate weighs the logarithm of the ratio.
        surrogate = torch.minimum(advantages * log_ratio, advantages * clipped)
        return {
            "loss/policy_surr": -settings.action_surrogate_weight * surrogate,
            "loss/policy_ent": -settings.action_entropy_weight * entropy,
            "loss/policy_reg": settings.action_regularization_weight * distribution.regularization(),
            **policy_metrics(rollout.learnt_part(rows, log_ratio), settings.epsilon_clip, entropy),
        }


def clip_range(epsilon: float) -> tuple[float, float]:
    """The log-ratios at which the ratio is 1 - epsilon and 1 + epsilon."""
    return math.log1p(-epsilon) if epsilon < 1 else -math.inf, math.log1p(epsilon)


def clip(log_ratio: Tensor, epsilon: float) -> Tensor:
    return log_ratio.clamp(*clip_range(epsilon))


def kl_divergence(log_ratio: Tensor) -> Tensor:
    """An estimate for each row, without a gradient."""
    bounded = log_ratio.detach().clamp(-LARGEST_KL_LOG_RATIO, LARGEST_KL_LOG_RATIO)
    return bounded.expm1() - bounded


@torch.no_grad()
def policy_metrics(log_ratio: Tensor, epsilon: float, entropy: Tensor) -> Metrics:
    return {
        "policy/kl": kl_divergence(log_ratio),
        "policy/clip_fraction": (log_ratio != clip(log_ratio, epsilon)).float(),
        "policy/entropy": entropy.detach(),
    }


def joined_metrics(critic: Scalars, policy: Scalars) -> Scalars:
    """The metrics of a critic step and a policy step, which both have a gradient for the encoder."""
    return {**critic, **policy, "grads/encoder": (critic["grads/encoder"] + policy["grads/encoder"]) / 2}
