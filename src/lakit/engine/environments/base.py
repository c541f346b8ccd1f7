"""What agents need from the world that they act in, and a world of noise that fits any schemas."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import ActionSchema, CompletionMode, ObservationSchema
from lakit.codec.schemas import actions, observations
from lakit.engine.networks.sampling import random_modifiers, random_observations, sample_actions

Rows = NDArray[Any]
"""An array with a row, or a value, for each agent."""

_OBSERVATIONS = observations.Continuous(8)
_ACTIONS = actions.And({"Move": actions.Continuous(2), "Use": actions.DiscreteExclusive(3)})
_ENDINGS = {CompletionMode.Running: 0.98, CompletionMode.Truncated: 0.01, CompletionMode.Terminated: 0.01}


class Environment(ABC):
    """Many small worlds with an agent of each side, stepped together."""

    observation_schema: ObservationSchema
    action_schema: ActionSchema
    sides: tuple[str, ...] = ("",)
    """The teams' names. Each has an equal run of the agents, and those at one place in each share a world."""
    step_limit: int | None = None
    """The length at which the environment itself truncates an episode."""
    solved_at: float | None = None
    """The mean return from which the task counts as solved."""

    def __init__(self, agents: int, rng: np.random.Generator) -> None:
        self.agents = agents
        self.rng = rng
        self.ages = np.zeros(agents, np.int64)
        """The steps since each agent's reset."""

    def reset(self, agents: Rows) -> None:
        """Begin new episodes for the agents with these indices."""
        self.ages[agents] = 0
        self._reset(agents)

    def step(self, actions: Rows) -> tuple[Rows, Rows]:
        """The rewards and completion modes. An agent that has ended stays as it is until it is reset."""
        rewards, modes = self._step(actions)
        self.ages += 1
        if self.step_limit:
            out_of_time = (self.ages >= self.step_limit) & (modes == CompletionMode.Running)
            modes = np.where(out_of_time, CompletionMode.Truncated, modes)
        return rewards.astype(np.float32), modes.astype(np.uint8)

    @abstractmethod
    def observe(self) -> Rows:
        """A new float32 array."""

    def modifiers(self) -> Rows:
        return np.zeros((self.agents, self.action_schema.modifier_size), np.float32)

    @property
    def has_expert(self) -> bool:
        return self.expert() is not None

    def expert(self) -> Rows | None:
        """What a good player would do now, or None if the environment has no expert."""
        return None

    def close(self) -> None:  # noqa: B027 (most environments hold nothing)
        pass

    @abstractmethod
    def _reset(self, agents: Rows) -> None: ...

    @abstractmethod
    def _step(self, actions: Rows) -> tuple[Rows, Rows]: ...


class RandomEnvironment(Environment):
    """Valid random observations and modifiers, standard normal rewards, and episodes of about 50 steps."""

    def __init__(
        self,
        agents: int,
        rng: np.random.Generator,
        observation_schema: ObservationSchema = _OBSERVATIONS,
        action_schema: ActionSchema = _ACTIONS,
    ) -> None:
        super().__init__(agents, rng)
        self.observation_schema, self.action_schema = observation_schema, action_schema
        self._seen = np.zeros((agents, observation_schema.vector_size), np.float32)

    def observe(self) -> Rows:
        return self._seen.copy()

    def modifiers(self) -> Rows:
        return random_modifiers(self.action_schema, self.agents, self.rng)

    def expert(self) -> Rows:
        even = np.zeros((self.agents, self.action_schema.distribution_size))
        return sample_actions(self.action_schema, even, None, self.rng)

    def _reset(self, agents: Rows) -> None:
        self._seen[agents] = random_observations(self.observation_schema, len(agents), self.rng)

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        self._reset(np.arange(self.agents))
        modes = self.rng.choice(list(_ENDINGS), self.agents, p=list(_ENDINGS.values()))
        return self.rng.standard_normal(self.agents), modes


def terminated_where(condition: Rows) -> Rows:
    return np.where(condition, CompletionMode.Terminated, CompletionMode.Running)


def one_hot(choices: Rows, count: int) -> Rows:
    return np.eye(count, dtype=np.float32)[choices.astype(np.intp)]
