"""The built-in environments, by name.

CartPole and Pendulum have the constants of Gymnasium's CartPole-v1 and Pendulum-v1. A trainer solves Memory
and Skirmish only if it handles one feature properly. The returns of Courier and Slalom say how well their
experts have been imitated. Sumo has two sides, for teams and self-play.
"""

import difflib
import importlib.util
from collections.abc import Callable, Mapping

import numpy as np

from lakit.codec import Release
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import Normalization
from lakit.codec.text import quoted
from lakit.engine.environments.base import Environment, RandomEnvironment, Rows, one_hot, terminated_where
from lakit.engine.game import GameError

_PER_DIMENSION = {"Normalization": Normalization.AutoPerDimension.value}


class CartPole(Environment):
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


class Pendulum(Environment):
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


class Memory(Environment):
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


class Skirmish(Environment):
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


class Courier(Environment):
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


class Slalom(Environment):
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


ENVIRONMENTS: Mapping[str, Callable[[int, np.random.Generator], Environment]] = {
    "cartpole": CartPole,
    "pendulum": Pendulum,
    "memory": Memory,
    "skirmish": Skirmish,
    "courier": Courier,
    "slalom": Slalom,
    "sumo": Sumo,
    "random": RandomEnvironment,
}


def make_environment(
    name: str, agents: int, rng: np.random.Generator, release: Release = DEFAULT_RELEASE
) -> Environment:
    """A built-in environment, or else the Gymnasium environment with that id."""
    if name in ENVIRONMENTS:
        return ENVIRONMENTS[name](agents, rng)
    near = difflib.get_close_matches(name.lower(), ENVIRONMENTS, 1)
    hint = f"did you mean {near[0]}?" if near else f"the built-in games are {', '.join(ENVIRONMENTS)}"
    if not importlib.util.find_spec("gymnasium"):
        raise GameError(
            f"{quoted(name)} is not built in, and a Gymnasium id needs `pip install gymnasium`; {hint}"
        )
    import gymnasium

    from lakit.engine.environments.gym import GymEnvironment

    try:
        return GymEnvironment(name, agents, rng, release)
    except GameError as error:
        if isinstance(error.__cause__, gymnasium.error.UnregisteredEnv):
            raise GameError(f"{quoted(name)} is neither built in nor a Gymnasium id; {hint}") from None
        raise
