"""Old log-probabilities for a buffer so large that most of its rows will never be drawn."""

from collections.abc import Sequence

import numpy as np
import torch

from lakit.reference_trainer.algorithms.agent import Agent, Heartbeat, Steps
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.windows import Block
from lakit.reference_trainer.fast.agent import FastAgent

_LEAST_ROWS_SAVED = 2048
"""Copying the networks costs about as much as evaluating these."""


def is_worth_deferring(agent: Agent, rows: int, drawn: int) -> bool:
    return isinstance(agent, FastAgent) and 2 * drawn + _LEAST_ROWS_SAVED < rows


class DeferredLogProbs:
    """`values` holds those of the rows that have been given to `fill`."""

    def __init__(self, agent: Agent, steps: Steps, heartbeat: Heartbeat) -> None:
        """`agent` has played all the rows. It is copied as it is now."""
        self._agent = _copy(agent)
        self._steps, self._heartbeat = steps, heartbeat
        self._known = np.zeros(len(steps.actions), np.bool_)
        self.values = torch.full((len(steps.actions),), torch.nan, device=agent.device)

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


def _copy(agent: Agent) -> Agent:
    snapshots = {role: network.snapshot() for role, network in agent.networks.items()}
    copy = type(agent)(snapshots, agent.schema, agent.device)
    for role, network in agent.networks.items():
        copy.networks[role].load_state_dict(network.state_dict())  # a snapshot may have compressed them
    return copy
