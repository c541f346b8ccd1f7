"""One gather's rows on the device, with what PPO holds them against, and their place among the ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lakit.codec import PPOSettings, Snapshot
from lakit.reference_trainer.algorithms.agent import Steps
from lakit.reference_trainer.algorithms.buffer import Buffer, advantages
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.learner import Learner, NotFiniteError
from lakit.reference_trainer.algorithms.windows import Block, Windows
from lakit.reference_trainer.fast import DeferredLogProbs, is_worth_deferring
from lakit.reference_trainer.scales import Doubles

Players = Sequence[tuple[range, Mapping[str, Snapshot] | None]]
"""For each run of rows, the networks that played it. None stands for the present ones."""


class Rollout:
    steps: Steps
    old_log_probs: Tensor
    advantages: Tensor
    returns: Tensor

    def __init__(self, learner: Learner, buffer: Buffer, players: Players = ()) -> None:
        self.buffer = buffer
        self.players = players or [(range(len(buffer)), None)]
        self.among = self._first, self.total = learner.group.place(len(buffer))
        """Where these rows begin among those of all ranks, and how many those are."""
        self.rows = Windows(buffer.lengths, 1, recurrent=False, among=self.among)
        self._learner = learner
        self._deferred: DeferredLogProbs | None = None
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

    def take_old_log_probs(self, settings: PPOSettings) -> None:
        """Under the networks that played each row. In a very large buffer they wait until they are needed."""
        learner = self._learner
        drawn = settings.iterations_per_gather * settings.policy_batch_size * settings.policy_window
        if is_worth_deferring(learner.agent, self.total, drawn) and not any(n for _, n in self.players):
            self._deferred = DeferredLogProbs(learner.agent, self.steps, learner.heartbeat)
            self.old_log_probs = self._deferred.values
        else:
            agents = ((span, learner.agent_of(n) if n else learner.agent) for span, n in self.players)
            parts = [agent.all_log_probs(self.steps, span, learner.heartbeat) for span, agent in agents]
            self.old_log_probs = torch.cat(parts)

    def need_old_log_probs(self, blocks: Sequence[Block]) -> None:
        if self._deferred:
            self._deferred.fill(blocks)

    def estimate(self, discount: float, gae_lambda: float) -> tuple[Doubles, Doubles]:
        """In the game's units: the advantage of every rank's rows, and the critic's target for each."""
        learner, buffer = self._learner, self.buffer
        successor_values = self._values(*self._successors)
        values = self._values(self.steps.observations, self.steps.memories)
        finite = np.isfinite(values).all() and np.isfinite(successor_values[~buffer.terminal]).all()
        if not learner.group.all(bool(finite)):
            raise NotFiniteError("the critic's output")
        result = advantages(buffer, values, successor_values, discount, gae_lambda)
        return learner.group.all_gather(result), learner.group.all_gather(result + values)

    def own(self, values: Doubles) -> Tensor:
        """This rank's part of them, on the device."""
        with np.errstate(over="ignore"):  # an infinity shows up in the loss, and is rolled back there
            part = values[self._first : self._first + len(self.buffer)].astype(np.float32)
        return to_device(part, self._learner.device)

    def _values(self, observations: Tensor, memories: Tensor) -> Doubles:
        learner = self._learner
        mean, std = learner.units.returns
        values = learner.agent.all_values(observations, memories, learner.heartbeat)
        return mean + std * values.cpu().numpy().astype(np.float64)
