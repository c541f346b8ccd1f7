"""One gather's rows on the device, with PPO's targets for them, and their place among the ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lakit.codec import PPOSettings, Snapshot
from lakit.reference_trainer.algorithms.agent import Agent, Heartbeat, Steps
from lakit.reference_trainer.algorithms.batches import Block, Windows
from lakit.reference_trainer.algorithms.buffer import Buffer, advantages
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.fast_path.agent import FastAgent
from lakit.reference_trainer.algorithms.learner import Learner, NotFiniteError
from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.units import Doubles

Players = Sequence[tuple[range, Mapping[str, Snapshot] | None]]
"""For each run of rows, the networks that played it. None stands for the learner's present ones."""

_LEAST_ROWS_SAVED = 2048
"""Copying the networks, to defer old log-probabilities, costs about as much as evaluating this many rows."""
_LARGEST_RATIO = 50.0
_LEAST_COVERAGE = 0.7
"""The mean probability ratio is the share of the present policy's actions that the players ever try."""
_LEAST_LOG_PROB = -10.0
"""For each value of an action. A new policy does not draw one that is less likely."""


class Rollout:
    steps: Steps
    old_log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    """The critic's targets, standardised as its output is."""

    def __init__(self, learner: Learner, buffer: Buffer, players: Players = ()) -> None:
        self.buffer = buffer
        self.players = players or [(range(len(buffer)), None)]
        self.among = self._first, self.total = learner.group.place(len(buffer))
        """Where these rows begin among those of all ranks, and how many rows all ranks have."""
        self.rows = Windows(buffer.lengths, 1, recurrent=False, among=self.among)
        self._learner = learner
        self._deferred: _DeferredLogProbs | None = None
        self.ignored = to_device(buffer.glitched, learner.device) if buffer.glitched.any() else None
        """The rows that do not train the policy, if there are any."""
        self.restart: Tensor | None = None
        """After `restart_policy`, each row's log-ratio before the first update."""
        self.standardize()

    def standardize(self) -> None:
        """Make `steps` in the learner's present units. `buffer` stays in the game's."""
        learner, buffer = self._learner, self.buffer
        seen, last = (
            learner.units.standardize("encoder", rows)
            for rows in (buffer.observations, buffer.successor_observations)
        )
        taken = learner.units.standardize("decoder", buffer.actions)
        self.steps = Steps.of(replace(buffer, observations=seen, actions=taken), learner.device)
        self._successors = [to_device(array, learner.device) for array in (last, buffer.successor_memories)]

    def windows(self, length: int) -> Windows:
        agent = self._learner.agent
        return Windows(
            self.buffer.lengths,
            length,
            recurrent=self._learner.config.memory_size > 0,
            block_rows=agent.block_rows,
            among=self.among,
            threads=agent.threads,
        )

    def tells_actions_apart(self) -> bool:
        """False if every step earns the same, unless the end of an episode puts a stop to that."""
        earned = [self.buffer.rewards.min(), self.buffer.rewards.max()]
        if self.buffer.terminal.any():
            earned.append(0)
        return bool(np.ptp(self._learner.group.all_gather(np.array(earned, np.float64))))

    def take_old_log_probs(self, settings: PPOSettings) -> None:
        """Under the networks that played each row. In a very large buffer they wait until they are needed."""
        learner = self._learner
        drawn = settings.iterations_per_gather * settings.policy_batch_size * settings.policy_window
        is_large = isinstance(learner.agent, FastAgent) and 2 * drawn + _LEAST_ROWS_SAVED < self.total
        if is_large and not any(networks for _, networks in self.players):
            self._deferred = _DeferredLogProbs(learner.agent, self.steps, learner.heartbeat)
            self.old_log_probs = self._deferred.values
        else:
            agents = ((span, learner.agent_of(n) if n else learner.agent) for span, n in self.players)
            parts = [agent.all_log_probs(self.steps, span, learner.heartbeat) for span, agent in agents]
            self.old_log_probs = torch.cat(parts)

    def need_old_log_probs(self, blocks: Sequence[Block]) -> None:
        if self._deferred:
            self._deferred.fill(blocks)

    def restart_policy(self) -> bool:
        """Take note that the first statistics have turned a new policy into quite another.

        Returns False if the rows cannot teach that one. On raw values far from 0, the networks take one wild
        action throughout, and try little of what the present policy would do.
        """
        learner, rows = self._learner, np.arange(len(self.buffer))
        self.need_old_log_probs(self.rows.at(rows))
        present = learner.agent.all_log_probs(self.steps, range(len(rows)), learner.heartbeat)
        log_ratios = present - self.old_log_probs
        is_plausible = present > _LEAST_LOG_PROB * learner.config.action_schema.vector_size
        self.ignored = self.steps.glitched | ~is_plausible
        self.restart = torch.where(self.ignored, 0, log_ratios)
        ratios = torch.where(self.ignored, 0, log_ratios.exp().clamp(max=_LARGEST_RATIO))
        coverage = learner.group.all_gather(ratios.cpu().numpy().astype(np.float64)).mean()
        return bool(coverage > _LEAST_COVERAGE)

    def estimate(self, discount: float, gae_lambda: float) -> tuple[Doubles, Doubles, dict[str, float]]:
        """The standardised advantages and critic's targets of all ranks' rows, and metrics on them."""
        found, returns = self.estimate_in_game_units(discount, gae_lambda)
        metrics = {"experience/avg_return": float(returns.mean())}
        if variance := returns.var():
            metrics["critic/explained_variance"] = float(1 - found.var() / variance)
        mean, std = self._learner.units.returns
        return found / std, (returns - mean) / std, metrics

    def estimate_in_game_units(self, discount: float, gae_lambda: float) -> tuple[Doubles, Doubles]:
        learner, buffer = self._learner, self.buffer
        successor_values = self._game_values(*self._successors)
        values = self._game_values(self.steps.observations, self.steps.memories)
        finite = np.isfinite(values).all() and np.isfinite(successor_values[~buffer.terminal]).all()
        if not learner.group.all(bool(finite)):
            raise NotFiniteError("the critic's output")
        found = advantages(buffer, values, successor_values, discount, gae_lambda)
        return learner.group.all_gather(found), learner.group.all_gather(found + values)

    def set_targets(self, advantages: Doubles, returns: Doubles) -> None:
        """Put this rank's part of all ranks' values on the device."""
        own = slice(self._first, self._first + len(self.buffer))
        with np.errstate(over="ignore"):  # an infinity shows up in the loss, and is rolled back there
            self.advantages, self.returns = (
                to_device(values[own].astype(np.float32), self._learner.device)
                for values in (advantages, returns)
            )

    def values(self, agent: Agent, rows: Tensor) -> Tensor:
        """The critic's output for these rows."""
        steps = self.steps
        return agent.value(steps.observations.index_select(0, rows), steps.memories.index_select(0, rows))

    def log_ratios(self, rows: Tensor, distribution: ActionDistribution) -> Tensor:
        """Each action's new log-probability less its old one, and 0 in a row that does not count."""
        taken, old = self.steps.actions.index_select(0, rows), self.old_log_probs.index_select(0, rows)
        log_ratios = distribution.log_prob(taken) - old
        return log_ratios if self.ignored is None else torch.where(self.ignored[rows], 0, log_ratios)

    def learnt_part(self, rows: Tensor, log_ratios: Tensor) -> Tensor:
        """The part of `log_ratios` that the updates have made, and not a restart of the policy."""
        return log_ratios if self.restart is None else log_ratios - self.restart[rows]

    def _game_values(self, observations: Tensor, memories: Tensor) -> Doubles:
        learner = self._learner
        mean, std = learner.units.returns
        values = learner.agent.all_values(observations, memories, learner.heartbeat)
        return mean + std * values.cpu().numpy().astype(np.float64)


class _DeferredLogProbs:
    """Old log-probabilities for a buffer so large that most of its rows will never be drawn."""

    def __init__(self, agent: Agent, steps: Steps, heartbeat: Heartbeat) -> None:
        """`agent` has played all the rows. It is copied as it is now."""
        snapshots = {role: network.snapshot() for role, network in agent.networks.items()}
        self._agent = type(agent)(snapshots, agent.schema, agent.device)
        for role, network in agent.networks.items():  # a snapshot may have compressed the weights
            self._agent.networks[role].load_state_dict(network.state_dict())
        self._steps, self._heartbeat = steps, heartbeat
        self._known = np.zeros(len(steps.actions), np.bool_)
        self.values = torch.full((len(steps.actions),), torch.nan, device=agent.device)
        """NaN for a row that has not been given to `fill`."""

    @torch.no_grad()
    def fill(self, blocks: Sequence[Block]) -> None:
        steps = self._steps
        for block in blocks:
            self._heartbeat()
            missing = np.unique(block.rows[~self._known[block.rows]])
            self._known[missing] = True
            if len(missing):
                rows = to_device(missing, self._agent.device)
                distribution = self._agent.act(steps, rows, [len(rows)], steps.memories[rows])
                self.values[rows] = distribution.log_prob(steps.actions[rows])
