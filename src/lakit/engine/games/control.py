"""Two classic control tasks, with the constants of Gymnasium's CartPole-v1 and Pendulum-v1."""

import numpy as np

from lakit.codec.schemas import actions, observations
from lakit.engine.games.game import Game, Rows, one_hot, terminated_where


class CartPole(Game):
    """Push a cart left or right to keep a pole upright. Each step earns 1."""

    observation_schema = observations.Continuous(4)
    action_schema = actions.DiscreteExclusive(2)
    step_limit = 500
    solved_at = 475.0

    GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, FORCE, DT = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
    TRACK, LEAN = 2.4, np.radians(12)

    def __init__(self, agents: int, rng: np.random.Generator) -> None:
        super().__init__(agents, rng)
        self.state = np.zeros((agents, 4))
        """Position, speed, angle and spin."""

    def observe(self) -> Rows:
        return self.state.astype(np.float32)

    def expert(self) -> Rows:
        return one_hot(self.state @ [0.1, 0.3, 3.0, 1.0] > 0, 2)

    def _reset(self, agents: Rows) -> None:
        self.state[agents] = self.rng.uniform(-0.05, 0.05, (len(agents), 4))

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        _, speed, angle, spin = self.state.T
        sin, cos = np.sin(angle), np.cos(angle)
        mass = self.CART_MASS + self.POLE_MASS
        moment = self.POLE_MASS * self.HALF_LENGTH / mass
        push = np.where(actions[:, 1] > 0, self.FORCE, -self.FORCE) / mass + moment * spin**2 * sin
        turn = (self.GRAVITY * sin - cos * push) / (self.HALF_LENGTH * 4 / 3 - moment * cos**2)
        self.state += self.DT * np.column_stack([speed, push - moment * turn * cos, spin, turn])
        fallen = (abs(self.state[:, 0]) > self.TRACK) | (abs(self.state[:, 2]) > self.LEAN)
        return np.ones(self.agents), terminated_where(fallen)


class Pendulum(Game):
    """Swing a pendulum up and hold it there. An action of ±1 is the full torque."""

    observation_schema = observations.Continuous(3)
    action_schema = actions.Continuous(1)
    step_limit = 200
    solved_at = -200.0

    FALL, PUSH, TORQUE, TOP_SPIN, DT = 15.0, 3.0, 2.0, 8.0, 0.05

    def __init__(self, agents: int, rng: np.random.Generator) -> None:
        super().__init__(agents, rng)
        self.state = np.zeros((agents, 2))
        """The angle from upright, and the spin."""

    def observe(self) -> Rows:
        angle, spin = self.state.T
        return np.column_stack([np.cos(angle), np.sin(angle), spin]).astype(np.float32)

    def expert(self) -> Rows:
        """Pump in the energy that reaches the top, and balance once there."""
        angle, spin = self.state.T
        missing = self.FALL * (1 - np.cos(angle)) - spin**2 / 2
        balance = -5 * np.sin(angle) - spin
        effort = np.where(np.cos(angle) > 0.9, balance, missing * np.where(spin < 0, -1, 1))
        return np.asarray(np.clip(effort, -1, 1)[:, None], np.float32)

    def _reset(self, agents: Rows) -> None:
        self.state[agents] = self.rng.uniform([-np.pi, -1], [np.pi, 1], (len(agents), 2))

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        angle, spin = self.state.T
        torque = self.TORQUE * np.clip(actions[:, 0], -1, 1)
        off_top = (angle + np.pi) % (2 * np.pi) - np.pi
        cost = off_top**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = spin + (self.FALL * np.sin(angle) + self.PUSH * torque) * self.DT
        spin = np.clip(spin, -self.TOP_SPIN, self.TOP_SPIN)
        self.state = np.column_stack([angle + spin * self.DT, spin])
        return -cost, np.zeros(self.agents)
