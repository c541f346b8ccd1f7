"""A game with two sides, for teams and self-play."""

import numpy as np

from lakit.codec.schemas import actions, observations
from lakit.engine.environments.base import Environment, Rows, terminated_where


class Sumo(Environment):
    """Two discs slide in a shrinking ring. The one that leaves it earns -1, and the other 1.

    Holding the centre beats waiting at the edge, a charge knocks a disc off the centre, and a sidestep lets
    a charge run out of the ring. Each side sees and thrusts along axes whose first points at its rival, so
    one policy can play either. Vectors are complex numbers here.
    """

    sides = ("Red", "Blue")
    observation_schema = observations.And(
        {name: observations.Continuous(2) for name in ("Position", "Velocity", "Rival", "RivalVelocity")}
        | {"Margins": observations.Continuous(2), "Ring": observations.Continuous(1)}
    )
    action_schema = actions.And({"Thrust": actions.Continuous(2)})

    LENGTH = 30
    """The steps after which nothing is left of the ring, whose radius starts at 1."""
    WIDTH, THRUST, GLIDE = 0.3, 0.04, 0.85

    def __init__(self, agents: int, rng: np.random.Generator) -> None:
        """`agents` is the number on each side."""
        super().__init__(2 * agents, rng)
        self._rivals = np.roll(np.arange(self.agents), agents)
        self._places = np.zeros(self.agents, complex)
        self._speeds = np.zeros(self.agents, complex)

    def observe(self) -> Rows:
        places, speeds, rivals, ring = self._places, self._speeds / self.WIDTH, self._rivals, self._ring(0)
        vectors = np.column_stack([places, speeds, places[rivals], speeds[rivals]]) / self._facing()[:, None]
        margins = ring - abs(places)
        return np.column_stack([vectors.view(float), margins, margins[rivals], ring]).astype(np.float32)

    def expert(self) -> Rows:
        """Steer for the centre, and lean into the rival."""
        thrust = 0.5 - (4 * self._places + 8 * self._speeds) / self._facing()
        return _at_most_1(thrust).view(float).reshape(-1, 2).astype(np.float32)

    def _ring(self, steps_ahead: int) -> Rows:
        radius: Rows = 1 - ((self.ages + steps_ahead) / self.LENGTH) ** 2
        return radius

    def _facing(self) -> Rows:
        facing: Rows = np.exp(1j * np.angle(self._places[self._rivals] - self._places))
        return facing

    def _reset(self, agents: Rows) -> None:
        """Rivals end together, so `agents` has the first side's, and then their rivals in the same order."""
        turns = self.rng.random(len(agents) // 2)
        turns = np.concatenate([turns, turns + self.rng.uniform(0.25, 0.75, len(turns))])
        self._places[agents] = self.rng.uniform(0.3, 0.6, len(agents)) * np.exp(2j * np.pi * turns)
        self._speeds[agents] = 0

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        rivals, thrust = self._rivals, _at_most_1(actions @ [1, 1j]) * self._facing()
        self._speeds = self.GLIDE * self._speeds + self.THRUST * thrust
        self._places += self._speeds

        facing, overlap = self._facing(), np.maximum(self.WIDTH - abs(self._places[rivals] - self._places), 0)
        closing = np.maximum(((self._speeds - self._speeds[rivals]) / facing).real, 0)
        self._speeds -= (overlap > 0) * closing * facing  # equal discs swap their speeds along the contact
        self._places -= overlap / 2 * facing

        out = abs(self._places)
        is_over = np.maximum(out, out[rivals]) >= self._ring(1)
        return is_over * np.sign(out[rivals] - out), terminated_where(is_over)


def _at_most_1(vectors: Rows) -> Rows:
    shortened: Rows = vectors / np.maximum(abs(vectors), 1)
    return shortened
