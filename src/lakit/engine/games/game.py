"""What the stand-in needs from a game."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import ActionSchema, CompletionMode, ObservationSchema
from lakit.codec.errors import InputError

Rows = NDArray[Any]
"""An array with a row, or a value, for each agent."""


class GameError(InputError):
    """A game cannot be set up or played as asked. It is no fault of the trainer's."""


class Game(ABC):
    """Many agents, each in a world of its own, stepped together."""

    observation_schema: ObservationSchema
    action_schema: ActionSchema
    step_limit: int | None = None
    """The length at which the game itself truncates an episode."""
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

    def expert(self) -> Rows | None:
        """What a good player would do now, if the game knows."""
        return None

    def close(self) -> None:  # noqa: B027 (most games hold nothing)
        pass

    @abstractmethod
    def _reset(self, agents: Rows) -> None: ...

    @abstractmethod
    def _step(self, actions: Rows) -> tuple[Rows, Rows]: ...


def terminated_where(condition: Rows) -> Rows:
    return np.where(condition, CompletionMode.Terminated, CompletionMode.Running)


def one_hot(choices: Rows, count: int) -> Rows:
    return np.eye(count, dtype=np.float32)[choices.astype(np.intp)]
