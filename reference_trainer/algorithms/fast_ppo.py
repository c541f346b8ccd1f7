"""`--preset fast`: textbook PPO on standardised values, with step sizes that need no tuning.

A gather still has IterationsPerGather updates, so versions, snapshots and IterationNum mean what they did,
but each is a run of small steps. docs/training/algorithms.md lists the departures.
"""

import logging
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lakit.codec import PPOSettings
from lakit.codec.keys import write_object
from lakit.codec.schemas import actions
from lakit.reference_trainer.algorithms.agent import Metrics
from lakit.reference_trainer.algorithms.epochs import Epochs
from lakit.reference_trainer.algorithms.metrics import update_metrics
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.networks.network import parameter_name
from lakit.reference_trainer.scales import Doubles
from lakit.reference_trainer.units import leaf_layers

log = logging.getLogger("lakit.train")

EPOCHS = 8
ESTIMATES = 4
"""How often in a gather the advantages are estimated, each time by a better critic."""
MOST_STEPS, LEAST_ROWS = 128, 64
"""Of a gather, and of a step. A step's fixed cost is that of about 600 rows."""
RISING_STEPS = 8
"""Adam's first steps on a new buffer all point one way, and at the full rate they throw the policy off."""
BRAKING_KL = 0.15
"""At this distance from the policy that played, its rate is halved."""
HALVING_GATHERS, LEAST_SLOWING = 100, 0.1
LARGEST_NORM = 0.5
ENCODER_SHARE = 0.1
"""Of the critic's rate. Whatever the critic does to the encoder also moves the policy."""
FIRST_LOG_STD = -0.6
FIRST_STD_SHARE, STD_SHARE_GATHERS = 0.25, 50
"""Of the policy's rate. Noise that fades early leaves a policy with the first trick that it found."""
_WARMUP_BATCH = 256
_LARGEST_LOG_RATIO = 3.0


class FastPPO(PPO):
    always_normalizes = True

    def __init__(self, checkpoint: Checkpoint, device: torch.device, *, plain: bool = False) -> None:
        super().__init__(checkpoint, device, plain=plain)
        self.settings = fast_settings(self.settings, recurrent=self.config.memory_size > 0)
        if not checkpoint.learner:
            log.info("%s", differences(checkpoint.config.settings, self.settings))
        for optimizer in (self.optimizers["policy_optimizer"], self.optimizers["critic_optimizer"]):
            optimizer.amsgrad = False
            if optimizer.largest_norm is None:
                optimizer.largest_norm = LARGEST_NORM
        self.optimizers["critic_optimizer"].rate_factors["encoder"] = ENCODER_SHARE

    @property
    def _gathers(self) -> float:
        return self.updates / self.settings.iterations_per_gather

    def _start(self, rollout: Rollout) -> None:
        is_new = not self.updates and self.units.are_new(self.snapshots("policy", "encoder", "decoder"))
        if self.updates and not self.units.scales:  # moments of other losses would make the steps too long
            for optimizer in (self.optimizers["policy_optimizer"], self.optimizers["critic_optimizer"]):
                optimizer.forget()
        super()._start(rollout)
        self._pace_deviations(reset=is_new and self.settings.learning_rate_policy > 0)

    def _updates(self, rollout: Rollout, critic_rate: float, policy_rate: float) -> list[Metrics]:
        settings, count = self.settings, self.settings.iterations_per_gather
        per_update = math.ceil(min(MOST_STEPS, EPOCHS * rollout.total / LEAST_ROWS) / count)
        steps = per_update * count
        rows = math.ceil(EPOCHS * rollout.total / steps)
        rows = min(max(rows, LEAST_ROWS), settings.policy_batch_size * settings.policy_window)
        lengths, recurrent = rollout.buffer.lengths, self.config.memory_size > 0
        singles, windows = (
            Epochs(lengths, window, recurrent, self.agent.block_rows, rollout.among, self.random)
            for window in (1, settings.policy_window)
        )
        policy_rate *= max(1 / (1 + self._gathers / HALVING_GATHERS), LEAST_SLOWING)
        if not (settings.action_entropy_weight or self._tells_actions_apart(rollout)):
            policy_rate = 0.0  # the advantages are the critic's noise, and following it would end exploration

        kl, made, updates = 0.0, [], []
        for step in range(steps):
            if step and step % math.ceil(steps / ESTIMATES) == 0:
                self._estimate(rollout)
            left = 1 - step / steps  # the last steps are small, so the networks are sent without their noise
            blocks, rate = singles.draw(rows, self.random), critic_rate * left
            critic = self.optimize("critic", self.critic_loss, rollout, blocks, divisor=rows, rate=rate)

            blocks = windows.draw(rows, self.random)
            rollout.need_old_log_probs(blocks)
            rate = policy_rate * min(left, (step + 1) / RISING_STEPS) / (1 + min(kl / BRAKING_KL, 3) ** 2)
            policy = self.optimize("policy", self.policy_loss, rollout, blocks, divisor=rows, rate=rate)
            kl = float(policy["policy/kl"])

            made.append(update_metrics(critic, policy))
            if len(made) == per_update:
                updates.append({tag: torch.stack([each[tag] for each in made]).mean() for tag in made[0]})
                self.updates, made = self.updates + 1, []
        return updates

    def _tells_actions_apart(self, rollout: Rollout) -> bool:
        """Not if every step earns the same, unless an episode's end puts a stop to that."""
        rewards, ended = rollout.buffer.rewards, rollout.buffer.terminal.any()
        earned = self.group.all_gather(np.array([rewards.min(), rewards.max(), 0][: 2 + ended], np.float64))
        return bool(np.ptp(earned))

    def _critic_error(self, difference: Tensor) -> Tensor:
        return difference.square()

    def _ratio(self, log_ratio: Tensor) -> Tensor:
        return log_ratio.clamp(max=_LARGEST_LOG_RATIO).exp()

    def _shaped(self, advantages: Doubles) -> Doubles:
        return super()._shaped(advantages - advantages.mean() * self.settings.advantage_normalization)

    def _pace_deviations(self, *, reset: bool) -> None:
        """The decoder ends in `gain × x + offset` for each log deviation. A gain of 0 stays 0.

        `reset` sets it so, which leaves one learnt deviation for all states.
        """
        leaves, weights = self.units.leaves["decoder"], self.weights["decoder"]
        layers = leaf_layers(self.snapshots("decoder")["decoder"])
        if len(layers) != len(leaves):  # the game has built a decoder of its own
            return
        share = min(FIRST_STD_SHARE * (1 + self._gathers / STD_SHARE_GATHERS), 1)
        factors = torch.ones_like(weights.values)
        for leaf, (path, layer) in zip(leaves, layers, strict=True):
            if isinstance(leaf.node, actions.Continuous) and layer.input_size == 2 * leaf.node.num:
                places = (weights.places[parameter_name(path, name)] for name in ("Std", "Mean"))
                gain, offset = (slice(place.start + leaf.node.num, place.stop) for place in places)
                if reset:
                    weights.values[gain], weights.values[offset] = 0, FIRST_LOG_STD
                factors[gain], factors[offset] = weights.values[gain] != 0, share
        self.optimizers["policy_optimizer"].rate_factors["decoder"] = factors


def fast_settings(settings: PPOSettings, *, recurrent: bool) -> PPOSettings:
    """A value that is high already stays, as does one of 0."""

    def raised(value: float, factor: float, highest: float) -> float:
        return max(value, min(value * factor, highest))

    boost = 6 if recurrent else 15  # a policy with memory is deeper, and at the full rate it never settles
    return replace(
        settings,
        learning_rate_policy=raised(settings.learning_rate_policy, boost, boost * 0.0001),
        learning_rate_critic=raised(settings.learning_rate_critic, 2, 0.002),
        epsilon_clip=raised(settings.epsilon_clip, 2.5, 0.5),
        advantage_min=settings.advantage_min or -settings.advantage_max,
        critic_batch_size=min(settings.critic_batch_size, _WARMUP_BATCH),
    )


def differences(games: object, used: PPOSettings) -> str:
    """The line that tells the user which of the game's settings the preset reads in its own way."""
    before, after = write_object(games), write_object(used)
    changed = [f"{key} {before[key]:g} as {after[key]:g}" for key in before if before[key] != after[key]]
    return (
        f"the fast preset reads {', '.join([*changed, 'PolicyBatchSize as an upper limit'])}; "
        "--preset standard gives the stock trainer's algorithm"
    )
