"""Small tasks that a trainer solves only if it handles one feature properly."""

import numpy as np

from lakit.codec.schemas import actions, observations
from lakit.engine.games.game import Game, Rows, one_hot, terminated_where


class Memory(Game):
    """A side is shown on the first step and asked for on the last. The right answer earns 1.

    Without memory the best mean return is 0.5.
    """

    observation_schema = observations.And(
        {"Cue": observations.Continuous(1), "Asked": observations.Continuous(1)}
    )
    action_schema = actions.DiscreteExclusive(2)

    LENGTH = 4

    def __init__(self, agents: int, rng: np.random.Generator) -> None:
        super().__init__(agents, rng)
        self._sides = np.zeros(agents, np.int64)

    def observe(self) -> Rows:
        cue = np.where(self.ages == 0, 2 * self._sides - 1, 0)
        return np.column_stack([cue, self.ages == self.LENGTH - 1]).astype(np.float32)

    def expert(self) -> Rows:
        return one_hot(self._sides, 2)

    def _reset(self, agents: Rows) -> None:
        self._sides[agents] = self.rng.integers(2, size=len(agents))

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        asked = self.ages == self.LENGTH - 1
        return asked & (actions.argmax(axis=1) == self._sides), terminated_where(asked)


class Skirmish(Game):
    """Each step shows a new set of enemies, all on one side, and earns up to 1.

    With no enemy, Wait. Otherwise Attack on their side or, if a mask forbids that, Flee to the other.
    Only the mask tells that the agent is disarmed.
    """

    ENEMIES, LENGTH = 4, 10
    ATTACK, FLEE, WAIT = range(3)

    observation_schema = observations.Set(
        ENEMIES,
        observations.Continuous(2),
        attention_encoding_size=8,
        attention_head_num=2,
        value_encoding_size=8,
    )
    action_schema = actions.OrExclusive(
        {"Attack": actions.DiscreteExclusive(2), "Flee": actions.Continuous(1), "Wait": actions.Null()}
    )

    def __init__(self, agents: int, rng: np.random.Generator) -> None:
        super().__init__(agents, rng)
        self._present = np.zeros((agents, self.ENEMIES), bool)
        self._places = np.zeros((agents, self.ENEMIES, 2))
        self._sides = np.zeros(agents, np.int64)
        self._disarmed = np.zeros(agents, bool)

    def observe(self) -> Rows:
        slots = np.where(self._present[..., None], self._places, 0).reshape(self.agents, -1)
        return np.hstack([slots, self._present]).astype(np.float32)

    def modifiers(self) -> Rows:
        modifiers = super().modifiers()
        modifiers[:, 0] = 1
        modifiers[:, 1 + self.ATTACK] = self._disarmed
        return modifiers

    def expert(self) -> Rows:
        right = self._right_choice()[:, None]
        away = np.column_stack([1 - 2 * self._sides, np.zeros(self.agents)])
        child = (right == self.ATTACK) * one_hot(self._sides, 2) + (right == self.FLEE) * away
        return np.hstack([child, one_hot(right[:, 0], 3)]).astype(np.float32)

    def _right_choice(self) -> Rows:
        return np.where(self._present[:, 0], np.where(self._disarmed, self.FLEE, self.ATTACK), self.WAIT)

    def _reset(self, agents: Rows) -> None:
        count, rng = len(agents), self.rng
        self._present[agents] = np.arange(self.ENEMIES) < rng.integers(self.ENEMIES + 1, size=(count, 1))
        self._sides[agents] = sides = rng.integers(2, size=count)
        self._disarmed[agents] = rng.random(count) < 0.3
        places = rng.uniform([0.5, -1], [1.5, 1], (count, self.ENEMIES, 2))
        places[..., 0] *= 2 * sides[:, None] - 1
        self._places[agents] = places

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        child, choice = actions[:, :2], actions[:, 2:].argmax(axis=1)
        aimed = child.argmax(axis=1) == self._sides
        fled = np.clip(child[:, 0] * (1 - 2 * self._sides), 0, 1)
        rewards = (choice == self._right_choice()) * np.choose(choice, [aimed, fled, np.ones(self.agents)])
        self._reset(np.arange(self.agents))
        return rewards, terminated_where(self.ages == self.LENGTH - 1)
