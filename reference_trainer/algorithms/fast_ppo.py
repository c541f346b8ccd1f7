"""`--preset fast`, the default: textbook PPO on standardised values, with step sizes that need no tuning.

A gather still has IterationsPerGather updates, so versions, snapshots and IterationNum keep their meaning,
but each update is a run of small steps. docs/training/algorithms.md lists the departures.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lakit.codec import PPOSettings
from lakit.codec.keys import write_object
from lakit.codec.schemas import actions
from lakit.reference_trainer.algorithms.agent import Agent, Metrics, Scalars
from lakit.reference_trainer.algorithms.batches import Block, Epochs
from lakit.reference_trainer.algorithms.fast_path.losses import Losses
from lakit.reference_trainer.algorithms.ppo import (
    DISTANCE,
    LARGEST_LOG_RATIO,
    PPO,
    clip,
    joined_metrics,
    kl_divergence,
    policy_metrics,
)
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.networks.network import parameter_name
from lakit.reference_trainer.units import leaf_layers

log = logging.getLogger("lakit.train")

EPOCHS = 8
ESTIMATES = 4
"""How often in a gather the advantages are estimated, each time by a better critic."""
MOST_STEPS = 128
"""Optimiser steps in a gather. The fixed cost of one is that of about 600 rows."""
LEAST_ROWS = 64
"""Rows in one step."""
WARMUP_ROWS = 256
RISING_STEPS = 8
"""Adam's first steps on a new buffer all point one way, and at the full rate they throw the policy off."""
BRAKING_KL = 0.15
"""The policy's rate is halved when it is this far from the policy that played."""
HALVING_GATHERS, LEAST_SLOWING = 100, 0.1
"""The policy's rate has halved after so many gathers, and never falls below this share."""
SETTLING_GATHERS = 12
"""A policy that arrives trained has much to lose, so its rate and its BRAKING_KL rise over these gathers."""
LARGEST_NORM = 0.5
ENCODER_SHARE = 0.1
"""The encoder's share of the critic's rate. Whatever the critic does to it also moves the policy."""
FIRST_LOG_STD = -0.6
FIRST_STD_SHARE, STD_SHARE_GATHERS = 0.25, 50
"""The action noise's share of the policy's rate, which doubles in so many gathers. Noise that fades early
leaves a policy with the first trick that it found."""


class FastPPO(PPO):
    always_normalizes = True

    def __init__(self, checkpoint: Checkpoint, device: torch.device, *, plain: bool = False) -> None:
        super().__init__(checkpoint, device, plain=plain)
        given = self.settings
        self.settings = fast_settings(given, recurrent=self.config.memory_size > 0)
        if not checkpoint.learner:
            log.info("%s", describe_changes(given, self.settings))
        self._policy_optimizer = self.optimizers["policy_optimizer"]
        self._critic_optimizer = self.optimizers["critic_optimizer"]
        for optimizer in (self._policy_optimizer, self._critic_optimizer):
            optimizer.amsgrad = False
            if optimizer.largest_norm is None:
                optimizer.largest_norm = LARGEST_NORM

    def _prepare(self, rollout: Rollout) -> dict[str, float]:
        settings = self.settings
        gathers = self.updates / settings.iterations_per_gather
        is_new = not (self.updates or self.arrived_trained)
        if self.updates and not self.units.scales:  # the stock loss's moments would make the steps too long
            self._policy_optimizer.forget()
            self._critic_optimizer.forget()

        self._by_hand = type(self) is FastPPO and Losses.apply_to(self.agent, rollout)
        rollout.take_old_log_probs(settings)  # before new statistics and the warm-up change the encoder
        self._follow_statistics(rollout)
        self.begin(rollout)
        self._pace_noise(gathers, reset=is_new and settings.learning_rate_policy > 0)
        self._set_rates(rollout, gathers)
        if not self.updates:
            size = min(settings.critic_batch_size, WARMUP_ROWS)
            self._warm_up(rollout, size, encoder_share=ENCODER_SHARE if is_new else 0)
        if is_new and not rollout.restart_policy():
            self._policy_rate = 0
        self._plan_steps(rollout)
        return self._estimate(rollout)

    def _pace_noise(self, gathers: float, *, reset: bool) -> None:
        """The decoder ends in `gain × x + offset` for each log deviation. A gain of 0 stays 0.

        `reset` sets the gains to 0, which leaves one learnt deviation for all states.
        """
        leaves, weights = self.units.leaves["decoder"], self.weights["decoder"]
        layers = leaf_layers(self.snapshots("decoder")["decoder"])
        if len(layers) != len(leaves):  # the game has built a decoder of its own
            return
        share = min(FIRST_STD_SHARE * (1 + gathers / STD_SHARE_GATHERS), 1)
        factors = torch.ones_like(weights.values)
        for leaf, (path, layer) in zip(leaves, layers, strict=True):
            if isinstance(leaf.node, actions.Continuous) and layer.input_size == 2 * leaf.node.num:
                places = (weights.places[parameter_name(path, name)] for name in ("Std", "Mean"))
                gain, offset = (slice(place.start + leaf.node.num, place.stop) for place in places)
                if reset:
                    weights.values[gain], weights.values[offset] = 0, FIRST_LOG_STD
                factors[gain], factors[offset] = weights.values[gain] != 0, share
        self._policy_optimizer.rate_factors["decoder"] = factors

    def _set_rates(self, rollout: Rollout, gathers: float) -> None:
        settings = self.settings
        self._settled = min((gathers + 1) / SETTLING_GATHERS, 1) if self.arrived_trained else 1
        slowing = max(1 / (1 + gathers / HALVING_GATHERS), LEAST_SLOWING)
        self._critic_rate = self.decayed(settings.learning_rate_critic)
        self._policy_rate = self.decayed(settings.learning_rate_policy) * slowing * self._settled
        self.idle = None
        if not (settings.action_entropy_weight or rollout.tells_actions_apart()):
            self._policy_rate = 0  # the advantages are the critic's noise, and following it ends exploration
            if not self.arrived_trained:
                self.idle = f"every step earned {rollout.buffer.rewards[0, 0]:g}, so no action was better"

    def _step_count(self, rollout: Rollout) -> int:
        """About EPOCHS passes over the rows, shared evenly among the gather's updates."""
        wanted = min(MOST_STEPS, EPOCHS * rollout.total / LEAST_ROWS)
        updates = self.settings.iterations_per_gather
        return math.ceil(wanted / updates) * updates

    def _step_rows(self, rollout: Rollout) -> int:
        rows = max(math.ceil(EPOCHS * rollout.total / self._step_count(rollout)), LEAST_ROWS)
        return min(rows, super()._step_rows(rollout))

    def _plan_steps(self, rollout: Rollout) -> None:
        settings = self.settings
        self._steps, self._rows = self._step_count(rollout), self._step_rows(rollout)
        self._steps_per_update = self._steps // settings.iterations_per_gather
        lengths, recurrent = rollout.buffer.lengths, self.config.memory_size > 0
        block_rows = self.agent.block_rows
        if block_rows and (threads := torch.get_num_threads()) > 1:
            # A block for each thread, with room for windows that overhang.
            block_rows = min(block_rows, self._rows // threads + 2 * settings.policy_window)
        self._singles, self._windows = (
            Epochs(lengths, window, recurrent, block_rows, rollout.among, self.random)
            for window in (1, settings.policy_window)
        )
        self._steps_made, self._kl = 0, 0.0

    def _estimate(self, rollout: Rollout) -> dict[str, float]:
        settings = self.settings
        advantages, returns, metrics = rollout.estimate(settings.discount_factor, settings.gae_lambda)
        if settings.advantage_normalization:
            advantages = (advantages - advantages.mean()) / max(float(advantages.std()), 1e-8)
        rollout.set_targets(np.clip(advantages, settings.advantage_min, settings.advantage_max), returns)
        return metrics

    def update(self, rollout: Rollout) -> Scalars:
        """A run of small steps. Returns the means of their metrics."""
        steps = [self._step(rollout) for _ in range(self._steps_per_update)]
        return {tag: sum(step[tag] for step in steps) / len(steps) for tag in steps[0]}

    def _step(self, rollout: Rollout) -> Scalars:
        made, rows = self._steps_made, self._rows
        if made and made % math.ceil(self._steps / ESTIMATES) == 0:
            self._estimate(rollout)
        left = max(1 - made / self._steps, 0)  # small last steps send the networks off without their noise
        # A trained policy may be so sure of itself that even a tenth of the rate would carry it far away.
        hardest = 100 if self.arrived_trained else 3
        brake = 1 / (1 + min(self._kl / (BRAKING_KL * self._settled), hardest) ** 2)

        encoder_share = ENCODER_SHARE
        if self.arrived_trained:
            encoder_share *= self._settled * brake if self._policy_rate else 0
        self._critic_optimizer.rate_factors["encoder"] = encoder_share
        blocks, rate = self._singles.draw(rows, self.random), self._critic_rate * left
        critic = self._optimize("critic", rollout, blocks, rows, rate)

        blocks = self._windows.draw(rows, self.random)
        rollout.need_old_log_probs(blocks)
        rate = self._policy_rate * min(left, (made + 1) / RISING_STEPS) * brake
        policy = self._optimize("policy", rollout, blocks, rows, rate)

        self._steps_made, self._kl = made + 1, float(policy.pop(DISTANCE))
        return joined_metrics(critic, policy)

    def _optimize(
        self, name: str, rollout: Rollout, blocks: Sequence[Block], divisor: int, rate: float
    ) -> Scalars:
        """fast_path/losses.py repeats `critic_loss` and `policy_terms`. Make any change to them there too."""
        if not self._by_hand:
            return super()._optimize(name, rollout, blocks, divisor, rate)
        mean, std = self.units.returns
        losses = Losses(rollout, self.settings, -mean / std, self.heartbeat)
        return self.descend(name, partial(losses.accumulate, name, divisor), blocks, rate)

    def critic_loss(self, rollout: Rollout, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        values = rollout.values(agent, rows)
        mean, std = self.units.returns
        return {
            "loss/critic_ret": (rollout.returns.index_select(0, rows) - values).square(),
            "loss/critic_reg": self.settings.return_regularization_weight * (values + mean / std).abs(),
        }

    def policy_terms(self, rollout: Rollout, rows: Tensor, distribution: ActionDistribution) -> Metrics:
        settings = self.settings
        advantages = rollout.advantages.index_select(0, rows)
        log_ratio = rollout.log_ratios(rows, distribution)
        with torch.set_grad_enabled(torch.is_grad_enabled() and settings.action_entropy_weight != 0):
            entropy = distribution.entropy()
        # The lesser of A × ratio and A × clipped ratio, with one exponential to differentiate.
        clipped = clip(log_ratio.detach(), settings.epsilon_clip)
        lesser = torch.where(advantages * (log_ratio.detach() - clipped) > 0, clipped, log_ratio)
        surrogate = advantages * lesser.clamp(max=LARGEST_LOG_RATIO).exp()
        learnt = rollout.learnt_part(rows, log_ratio)
        watched = policy_metrics(learnt, settings.epsilon_clip, entropy)
        return {
            "loss/policy_surr": -settings.action_surrogate_weight * surrogate,
            "loss/policy_ent": -settings.action_entropy_weight * entropy,
            "loss/policy_reg": settings.action_regularization_weight * distribution.regularization(),
            **watched,
            DISTANCE: watched["policy/kl"] if learnt is log_ratio else kl_divergence(log_ratio),
        }


def fast_settings(settings: PPOSettings, *, recurrent: bool) -> PPOSettings:
    """The game's settings as this preset reads them. A value that is high already stays, as does 0."""

    def raised(value: float, factor: float, highest: float) -> float:
        return max(value, min(value * factor, highest))

    boost = 6 if recurrent else 15  # a policy with memory is deeper, and at the full rate it never settles
    return replace(
        settings,
        learning_rate_policy=raised(settings.learning_rate_policy, boost, boost * 0.0001),
        learning_rate_critic=raised(settings.learning_rate_critic, 2, 0.002),
        epsilon_clip=raised(settings.epsilon_clip, 2.5, 0.5),
        advantage_min=settings.advantage_min or -settings.advantage_max,
    )


def describe_changes(given: PPOSettings, used: PPOSettings) -> str:
    before, after = write_object(given), write_object(used)
    changed = [f"{key} {before[key]:g} as {after[key]:g}" for key in before if before[key] != after[key]]
    listed = ", ".join([*changed, "PolicyBatchSize and CriticBatchSize as upper limits"])
    return f"the fast preset reads {listed}; --preset standard gives the stock trainer's algorithm"
