"""`--preset fast`: textbook PPO on standardised values, with step sizes that need no tuning.

A gather still has IterationsPerGather updates, so versions, snapshots and IterationNum mean what they did,
but each is a run of small steps. docs/training/algorithms.md lists the departures.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lakit.codec.schemas import actions
from lakit.reference_trainer.algorithms.agent import Metrics
from lakit.reference_trainer.algorithms.buffer import Doubles
from lakit.reference_trainer.algorithms.epochs import Epochs
from lakit.reference_trainer.algorithms.metrics import update_metrics
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.networks.network import parameter_name
from lakit.reference_trainer.units import leaf_layers

EPOCHS = 8
ESTIMATES = 4
"""How often in a gather the advantages are estimated, each time by a better critic."""
MOST_STEPS, LEAST_ROWS = 128, 64
RATE_FACTOR, HIGHEST_RAISED_RATE = 15.0, 1.5e-3
LARGEST_KL = 0.15
LARGEST_NORM = 0.5
FIRST_LOG_STD, LOG_STD_RATE_FACTOR = -0.5, 0.3
HALVING = 100
ANNEAL = 1.0
LAM = 1.0
CRITIC = 2.0
EPS = 2.5


class FastPPO(PPO):
    always_normalizes = True

    def __init__(self, checkpoint: Checkpoint, device: torch.device, *, plain: bool = False) -> None:
        super().__init__(checkpoint, device, plain=plain)
        settings = self.settings
        self.settings = replace(
            settings,
            learning_rate_policy=raised(settings.learning_rate_policy),
            learning_rate_critic=settings.learning_rate_critic * CRITIC,
            advantage_min=settings.advantage_min or -settings.advantage_max,
            critic_batch_size=min(settings.critic_batch_size, 256),
            epsilon_clip=settings.epsilon_clip * EPS,
            gae_lambda=settings.gae_lambda * LAM,
        )
        for optimizer in self.optimizers.values():
            optimizer.amsgrad = False
            if optimizer.largest_norm is None:
                optimizer.largest_norm = LARGEST_NORM
        self.optimizers["critic_optimizer"].rate_factors["encoder"] = 0.1

    def _start(self, rollout: Rollout) -> None:
        is_new = not self.updates and self.units.are_new(self.snapshots("policy", "encoder", "decoder"))
        super()._start(rollout)
        self._free_deviations(reset=is_new and self.settings.learning_rate_policy > 0)

    def _updates(self, rollout: Rollout, critic_rate: float, policy_rate: float) -> list[Metrics]:
        settings, count = self.settings, self.settings.iterations_per_gather
        each = math.ceil(min(MOST_STEPS, EPOCHS * rollout.total / LEAST_ROWS) / count)
        rows = math.ceil(EPOCHS * rollout.total / (each * count))
        rows = min(rows, settings.policy_batch_size * settings.policy_window)
        lengths, recurrent = rollout.buffer.lengths, self.config.memory_size > 0
        singles, windows = (
            Epochs(lengths, window, recurrent, self.agent.block_rows, rollout.among, self.random)
            for window in (1, settings.policy_window)
        )
        slowing = 1 / (1 + self.updates / count / HALVING)
        kl, steps, updates = 0.0, [], []
        for step in range(each * count):
            if step and step % math.ceil(each * count / ESTIMATES) == 0:
                self._estimate(rollout)
            left = 1 - ANNEAL * step / (each * count)
            blocks = singles.draw(rows, self.random)
            critic = self.optimize(
                "critic", self.critic_loss, rollout, blocks, divisor=rows, rate=critic_rate * left
            )
            blocks = windows.draw(rows, self.random)
            rollout.need_old_log_probs(blocks)
            rate = policy_rate * slowing * min(left, (step + 1) / 8) / (1 + (kl / LARGEST_KL) ** 2)
            policy = self.optimize("policy", self.policy_loss, rollout, blocks, divisor=rows, rate=rate)
            kl = min(float(policy["policy/kl"]), 3 * LARGEST_KL)
            steps.append(update_metrics(critic, policy))
            if len(steps) == each:
                updates.append({tag: torch.stack([s[tag] for s in steps]).mean() for tag in steps[0]})
                self.updates, steps = self.updates + 1, []
        return updates

    def _critic_error(self, difference: Tensor) -> Tensor:
        return difference.square()

    def _ratio(self, log_ratio: Tensor) -> Tensor:
        return log_ratio.clamp(max=3).exp()

    def _shaped(self, advantages: Doubles) -> Doubles:
        return super()._shaped(advantages - advantages.mean() * self.settings.advantage_normalization)

    def _free_deviations(self, *, reset: bool) -> None:
        decoder, leaves = self.snapshots("decoder")["decoder"], self.units.leaves["decoder"]
        layers, weights = leaf_layers(decoder), self.weights["decoder"]
        if len(layers) != len(leaves):
            return
        factors = torch.ones_like(weights.values)
        for leaf, (path, layer) in zip(leaves, layers, strict=True):
            if isinstance(leaf.node, actions.Continuous) and layer.input_size == 2 * leaf.node.num:
                gain, offset = (weights.places[parameter_name(path, name)] for name in ("Std", "Mean"))
                gain, offset = (slice(part.start + leaf.node.num, part.stop) for part in (gain, offset))
                if reset:
                    weights.values[gain], weights.values[offset] = 0, FIRST_LOG_STD
                factors[gain], factors[offset] = weights.values[gain] != 0, LOG_STD_RATE_FACTOR
        self.optimizers["policy_optimizer"].rate_factors["decoder"] = factors


def raised(rate: float) -> float:
    """A rate that is high already stays, as does one of 0."""
    return max(rate, min(rate * RATE_FACTOR, HIGHEST_RAISED_RATE))
