"""Tasks whose return says how well an expert has been imitated."""

import numpy as np

from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import Normalization
from lakit.engine.games.game import Game, Rows, terminated_where

_PER_DIMENSION = {"Normalization": Normalization.AutoPerDimension.value}


class Courier(Game):
    """Everything is in centimetres, far from the origin. The return is the actions' R² against the expert's.

    Each step shows a new position and target. The expert heads for the target, and leans into a wind.
    """

    LENGTH = 20
    CENTRE, SPREAD = np.array([12_000.0, -8_000.0, 3_000.0]), np.array([500.0, 300.0, 50.0])
    GAIN, WIND = 0.5, np.array([400.0, -250.0, 100.0])

    observation_schema = observations.And(
        {name: observations.Continuous(3, extra=_PER_DIMENSION) for name in ("Position", "Target")}
    )
    action_schema = actions.And({"Velocity": actions.Continuous(3, extra=_PER_DIMENSION)})

    def __init__(self, agents: int, rng: np.random.Generator) -> None:
        super().__init__(agents, rng)
        self._places = np.zeros((agents, 2, 3))

    def observe(self) -> Rows:
        return self._places.reshape(self.agents, 6).astype(np.float32)

    def expert(self) -> Rows:
        velocity: Rows = self.GAIN * (self._places[:, 1] - self._places[:, 0]) + self.WIND
        return velocity.astype(np.float32)

    def _reset(self, agents: Rows) -> None:
        self._places[agents] = self.rng.normal(self.CENTRE, self.SPREAD, (len(agents), 2, 3))

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        variance = 2 * (self.GAIN * self.SPREAD) ** 2
        unexplained = np.mean((actions.astype(np.float64) - self.expert()) ** 2 / variance, axis=1)
        self._reset(np.arange(self.agents))
        rewards = np.maximum(1 - unexplained, -1e30) / self.LENGTH  # a reward has to fit a float32
        return rewards, terminated_where(self.ages == self.LENGTH - 1)


class Slalom(Game):
    """Each step shows a new pole, which the expert passes on either side at random.

    The return is twice the share of the steps on the rarer side: about 0.92 for the expert, and 0 for a
    policy that keeps to one side or steers for their mean.
    """

    LENGTH, OFFSET, LEEWAY = 100, 1.0, 0.3

    observation_schema = observations.And({"Pole": observations.Continuous(1)})
    action_schema = actions.And({"Steer": actions.Continuous(1)})

    def __init__(self, agents: int, rng: np.random.Generator) -> None:
        super().__init__(agents, rng)
        self._poles = np.zeros((agents, 1))
        self._passes = np.zeros((agents, 2))

    def observe(self) -> Rows:
        return self._poles.astype(np.float32)

    def expert(self) -> Rows:
        sides = self.rng.choice([-self.OFFSET, self.OFFSET], self._poles.shape)
        steering: Rows = self.rng.normal(self._poles + sides, 0.05)
        return steering.astype(np.float32)

    def _reset(self, agents: Rows) -> None:
        self._passes[agents] = 0
        self._poles[agents] = self.rng.uniform(-0.5, 0.5, (len(agents), 1))

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        before = self._passes.min(axis=1)
        self._passes += np.abs(actions - self._poles - [-self.OFFSET, self.OFFSET]) < self.LEEWAY
        self._poles = self.rng.uniform(-0.5, 0.5, self._poles.shape)
        pairs = self._passes.min(axis=1) - before
        return 2 * pairs / self.LENGTH, terminated_where(self.ages == self.LENGTH - 1)
