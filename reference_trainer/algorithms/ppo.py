"""PPO, with the meaning that the engine's settings have in its own trainer. See docs/training/algorithms.md.

A gather is: the old log-probabilities; on the first, a warm-up of the critic; advantages; and then
IterationsPerGather updates, each a critic step and a policy step. Inside an update nothing is read back
from the device. The calls to `group` do nothing unless there are several ranks.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lakit.codec import PPOSettings, Snapshot
from lakit.reference_trainer.algorithms.agent import Agent, Heartbeat, Steps
from lakit.reference_trainer.algorithms.buffer import Buffer, Doubles, advantages
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.fast import DeferredLogProbs, is_worth_deferring
from lakit.reference_trainer.algorithms.learner import Learner, NotFiniteError, backward
from lakit.reference_trainer.algorithms.process_group import Metrics
from lakit.reference_trainer.algorithms.windows import Block, Windows
from lakit.reference_trainer.checkpoint import Checkpoint

_STEPS_PER_WARMUP = 25

Players = Sequence[tuple[range, Mapping[str, Snapshot] | None]]
"""For each run of rows, the networks that played it. None stands for the present ones."""


@dataclass(frozen=True, eq=False)
class Targets:
    """What the policy is held against during a gather, for each row."""

    advantages: Tensor
    old_log_probs: Tensor
    fill: Callable[[Sequence[Block]], None] | None = None
    """If given, it works out the old log-probabilities of a batch's rows, which are missing until then."""


class PPO(Learner):
    def __init__(self, checkpoint: Checkpoint, device: torch.device, *, plain: bool = False) -> None:
        super().__init__(checkpoint, device, plain=plain)
        assert isinstance(checkpoint.config.settings, PPOSettings)
        self.settings = settings = checkpoint.config.settings
        self._largest_norm = settings.grad_norm_max if settings.use_grad_norm_max_clipping else None

    def learn(
        self, buffer: Buffer, players: Players, heartbeat: Heartbeat
    ) -> tuple[dict[str, float], dict[str, list[float]]]:
        """One gather. Returns its own metrics, and those of each update."""
        settings = self.settings
        steps = Steps.of(buffer, self.device)
        among = self.group.place(len(buffer))
        own = slice(among[0], among[0] + len(buffer))
        rows = Windows(buffer.lengths, 1, recurrent=False, among=among)
        windows = self._windows(buffer, among)
        policy_rate = self.decayed(settings.learning_rate_policy)
        critic_rate = self.decayed(settings.learning_rate_critic)

        # Before the warm-up, which changes the encoder that the policy shares with the critic.
        old_log_probs, fill = self._old_log_probs(steps, players, among[1], heartbeat)

        for _ in range(self._warmup_rounds()):
            returns = self._tensor(self._estimate(buffer, steps, heartbeat)[1][own])
            for _ in range(_STEPS_PER_WARMUP):
                self._critic_step(steps, returns, rows, critic_rate, heartbeat)

        raw_advantages, raw_returns = self._estimate(buffer, steps, heartbeat)
        returns = self._tensor(raw_returns[own])
        targets = Targets(self._tensor(self._shaped(raw_advantages)[own]), old_log_probs, fill)

        updates = []
        for _ in range(settings.iterations_per_gather):
            critic = self._critic_step(steps, returns, rows, critic_rate, heartbeat)
            policy = self._policy_step(steps, targets, windows, policy_rate, heartbeat)
            encoder_norm = (critic["grads/encoder"] + policy["grads/encoder"]) / 2
            updates.append({**critic, **policy, "grads/encoder": encoder_norm})
            self.updates += 1

        metrics = {"experience/avg_return": float(raw_returns.mean())}
        if variance := raw_returns.var():
            metrics["critic/explained_variance"] = float(1 - raw_advantages.var() / variance)
        return metrics, self.conclude(updates, steps)

    def _old_log_probs(
        self, steps: Steps, players: Players, rows: int, heartbeat: Heartbeat
    ) -> tuple[Tensor, Callable[[Sequence[Block]], None] | None]:
        settings, agents = self.settings, ((span, self._player(networks)) for span, networks in players)
        drawn = settings.iterations_per_gather * settings.policy_batch_size * settings.policy_window
        if is_worth_deferring(self.agent, rows, drawn) and not any(networks for _, networks in players):
            deferred = DeferredLogProbs(self.agent, steps, heartbeat)
            return deferred.values, deferred.fill
        return torch.cat([agent.all_log_probs(steps, span, heartbeat) for span, agent in agents]), None

    def _warmup_rounds(self) -> int:
        return self.settings.critic_warmup_iterations if self.updates == 0 else 0

    def _windows(self, buffer: Buffer, among: tuple[int, int]) -> Windows:
        window, recurrent = self.settings.policy_window, self.config.memory_size > 0
        return Windows(
            buffer.lengths,
            window,
            recurrent=recurrent,
            block_rows=self.agent.block_rows,
            among=among,
            threads=self.agent.threads,
        )

    def _shaped(self, raw: Doubles) -> Doubles:
        return shaped(raw, self.settings)

    def _estimate(self, buffer: Buffer, steps: Steps, heartbeat: Heartbeat) -> tuple[Doubles, Doubles]:
        """The advantage of each of the group's rows, and the return that the critic should have predicted."""
        successors = (buffer.successor_observations, buffer.successor_memories)
        observations, memories = (to_device(array, self.device) for array in successors)
        successor_values = self.agent.all_values(observations, memories, heartbeat).cpu().numpy()
        values = self.agent.all_values(steps.observations, steps.memories, heartbeat).cpu().numpy()
        finite = np.isfinite(values).all() and np.isfinite(successor_values[~buffer.terminal]).all()
        if not self.group.all(bool(finite)):
            raise NotFiniteError("the critic's output")
        settings = self.settings
        result = advantages(buffer, values, successor_values, settings.discount_factor, settings.gae_lambda)
        return self.group.all_gather(result), self.group.all_gather(result + values)

    def _critic_step(
        self, steps: Steps, returns: Tensor, rows: Windows, rate: float, heartbeat: Heartbeat
    ) -> Metrics:
        settings, optimizer = self.settings, self.optimizers["critic_optimizer"]
        optimizer.zero_gradients()
        totals = torch.zeros(2, device=self.device)
        for block in rows.draw(settings.critic_batch_size, self.random):
            heartbeat()
            index = to_device(block.rows, self.device)
            shares = self._tensor(block.counts / settings.critic_batch_size)
            values = self.agent.value(steps.observations[index], steps.memories[index])
            error = (returns[index] - values).abs() @ shares
            penalty = settings.return_regularization_weight * (values.abs() @ shares)
            backward(error + penalty)
            totals += torch.stack([error, penalty]).detach()
        losses = {"loss/critic_ret": totals[0], "loss/critic_reg": totals[1], "loss/critic": totals.sum()}
        losses = self.group.all_reduce(optimizer.weights.values(), losses, ())
        norms = optimizer.step(rate, self._largest_norm)
        return losses | {f"grads/{role}": norm for role, norm in norms.items()}

    def _policy_step(
        self, steps: Steps, targets: Targets, windows: Windows, rate: float, heartbeat: Heartbeat
    ) -> Metrics:
        optimizer = self.optimizers["policy_optimizer"]
        optimizer.zero_gradients()
        blocks = windows.draw(self.settings.policy_batch_size, self.random)
        if targets.fill:
            targets.fill(blocks)
        metrics = self.agent.share_out(
            lambda agent, part: policy_gradients(agent, steps, targets, part, self.settings, heartbeat),
            blocks,
        )
        metrics = self.group.all_reduce(optimizer.weights.values(), metrics, blocks)
        norms = optimizer.step(rate, self._largest_norm)
        return metrics | {f"grads/{role}": norm for role, norm in norms.items()}

    def _player(self, networks: Mapping[str, Snapshot] | None) -> Agent:
        return self.agent if networks is None else self.make_agent(networks, self.agent.schema, self.device)

    def _tensor(self, values: Doubles) -> Tensor:
        with np.errstate(over="ignore"):  # an infinity shows up in the loss, and is rolled back there
            return to_device(values.astype(np.float32), self.device)


def shaped(raw: Doubles, settings: PPOSettings) -> Doubles:
    """Advantages are scaled but not centred: with AdvantageMin at 0, their sign decides which steps teach."""
    if settings.advantage_normalization:
        raw = raw / max(float(raw.std()), 1e-8)
    return np.clip(raw, settings.advantage_min, settings.advantage_max)


def policy_gradients(
    agent: Agent,
    steps: Steps,
    targets: Targets,
    blocks: Sequence[Block],
    settings: PPOSettings,
    heartbeat: Heartbeat,
) -> Metrics:
    """Add the gradient of one batch's policy loss to each parameter's `grad`, in place."""
    # Dead positions count too, as does the size of an action: the three weights were tuned that way.
    divisor = settings.policy_batch_size * settings.policy_window * max(agent.schema.action_count, 1)
    highest = math.log1p(settings.epsilon_clip)
    lowest = math.log1p(-settings.epsilon_clip) if settings.epsilon_clip < 1 else -math.inf
    losses, watched = torch.zeros(3, device=agent.device), torch.zeros(3, device=agent.device)
    for block in blocks:
        heartbeat()
        rows = to_device(block.rows, agent.device)
        counts = to_device(block.counts.astype(np.float32), agent.device)
        distribution = agent.act(steps, rows, block.live, steps.memories[rows[: block.live[0]]])
        advantage, entropy = targets.advantages[rows], distribution.entropy()

        # The ratio stays a logarithm.
        ratio = distribution.log_prob(steps.actions[rows]) - targets.old_log_probs[rows]
        clipped = ratio.clamp(lowest, highest)
        surrogate = torch.minimum(advantage * ratio, advantage * clipped)
        terms = [
            -settings.action_surrogate_weight * surrogate,
            -settings.action_entropy_weight * entropy,
            settings.action_regularization_weight * distribution.regularization(),
        ]
        loss = torch.stack(terms) @ (counts / divisor)
        backward(loss.sum())

        with torch.no_grad():
            losses += loss
            bounded = ratio.clamp(-20, 20)  # a figure that is only watched should not overflow
            watched += torch.stack([bounded.expm1() - bounded, (ratio != clipped).float(), entropy]) @ counts
    watched /= max(sum(int(block.counts.sum()) for block in blocks), 1)
    return {
        "loss/policy_surr": losses[0],
        "loss/policy_ent": losses[1],
        "loss/policy_reg": losses[2],
        "loss/policy": losses.sum(),
        "policy/kl": watched[0],
        "policy/clip_fraction": watched[1],
        "policy/entropy": watched[2],
    }
