"""Any Gymnasium environment whose spaces fit the engine's schemas. Importing this needs gymnasium."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from lakit.codec import ActionSchema, CompletionMode, ObservationSchema, Release
from lakit.codec.schemas import actions, observations
from lakit.codec.text import quoted
from lakit.engine.environments.base import Environment, Rows
from lakit.engine.game import GameError


class GymEnvironment(Environment):
    """An environment for each agent. The vectors are laid out as by `gymnasium.spaces.flatten`."""

    def __init__(self, name: str, agents: int, rng: np.random.Generator, release: Release) -> None:
        super().__init__(agents, rng)
        self._name = name
        with self._blamed("cannot be made"):
            self._envs = [gymnasium.make(name) for _ in range(agents)]
        first = self._envs[0]
        try:
            self.observation_schema = observation_schema(first.observation_space, release)
            self.action_schema = action_schema(first.action_space)
        except GameError:
            self.close()
            raise
        self.step_limit = first.spec.max_episode_steps if first.spec else None
        self.solved_at = first.spec.reward_threshold if first.spec else None
        self._seen = np.zeros((agents, self.observation_schema.vector_size), np.float32)

    def observe(self) -> Rows:
        if not np.isfinite(self._seen).all():
            raise GameError(f"the environment {quoted(self._name)} gave an observation that is not finite")
        return self._seen.copy()

    def expert(self) -> Rows | None:
        if not self.has_expert:
            return None
        with self._blamed("failed in expert_action"):
            games: list[Any] = [env.unwrapped for env in self._envs]
            rows = np.array(
                [to_row(self._envs[0].action_space, x.expert_action()) for x in games], np.float32
            )
            if not np.isfinite(rows).all():
                raise ValueError("its action is not finite")
        return rows

    @property
    def has_expert(self) -> bool:
        return hasattr(self._envs[0].unwrapped, "expert_action")

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _reset(self, agents: Rows) -> None:
        with self._blamed("failed in reset"):
            for agent in agents:
                env = self._envs[agent]
                seen, _ = env.reset(seed=int(self.rng.integers(1 << 31)))
                self._seen[agent] = np.asarray(spaces.flatten(env.observation_space, seen))

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        rewards, modes = np.zeros(self.agents), np.zeros(self.agents)
        with self._blamed("failed in step"):
            taken, space = to_actions(self._envs[0].action_space, actions), self._envs[0].observation_space
            for agent, env in enumerate(self._envs):
                seen, reward, terminated, truncated, _ = env.step(taken[agent])
                self._seen[agent] = np.asarray(spaces.flatten(space, seen))
                rewards[agent] = float(reward)
                if terminated or truncated:
                    modes[agent] = CompletionMode.Terminated if terminated else CompletionMode.Truncated
        if not np.isfinite(rewards).all():
            raise GameError(f"the environment {quoted(self._name)} gave a reward that is not finite")
        return rewards, modes

    @contextlib.contextmanager
    def _blamed(self, deed: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # the environment is someone else's code
            raise GameError(f"the Gymnasium environment {quoted(self._name)} {deed}: {error}") from error


def observation_schema(space: Space[Any], release: Release) -> ObservationSchema:
    if isinstance(space, spaces.Box):
        return observations.Continuous(spaces.flatdim(space))
    if isinstance(space, spaces.Discrete | spaces.MultiBinary):
        size, is_exclusive = spaces.flatdim(space), isinstance(space, spaces.Discrete)
        node = observations.DiscreteExclusive(size) if is_exclusive else observations.DiscreteInclusive(size)
        return node if node.type_name in release.schema_types else observations.Continuous(size)
    return observations.And(
        {name: observation_schema(child, release) for name, child in _children(space).items()}
    )


def action_schema(space: Space[Any]) -> ActionSchema:
    if isinstance(space, spaces.Box):
        return actions.Continuous(spaces.flatdim(space))
    if isinstance(space, spaces.Discrete):
        return actions.DiscreteExclusive(int(space.n))
    if isinstance(space, spaces.MultiBinary):
        return actions.DiscreteInclusive(spaces.flatdim(space))
    return actions.And({name: action_schema(child) for name, child in _children(space).items()})


def to_actions(space: Space[Any], rows: Rows) -> list[Any]:
    """A member of the space for each row. Where a Box has both bounds, -1 and 1 stand for them."""
    if isinstance(space, spaces.Box):
        middle, reach = _scale(space)
        values = middle + reach * rows.reshape(len(rows), *space.shape)
        values = np.clip(values, space.low, space.high)
        values = values if np.issubdtype(space.dtype, np.floating) else np.rint(values)
        return [np.asarray(member, space.dtype) for member in values]
    if isinstance(space, spaces.Tuple | spaces.Dict):
        children = list(_children(space).values())
        pieces = np.split(rows, np.cumsum([spaces.flatdim(child) for child in children], dtype=int), 1)
        parts = list(map(to_actions, children, pieces))
        members = [tuple(part[row] for part in parts) for row in range(len(rows))]
        if isinstance(space, spaces.Dict):
            return [dict(zip(space.spaces, member, strict=True)) for member in members]
        return members
    return [spaces.unflatten(space, row) for row in rows]


def to_row(space: Space[Any], action: Any) -> Rows:
    """The row that `to_actions` turns into this action. Raises ValueError if the space has no such action."""
    if isinstance(space, spaces.Box):
        middle, reach = _scale(space)
        values = np.clip(np.reshape(action, space.shape), space.low, space.high)
        return np.ravel((values - middle) / np.where(reach, reach, 1))
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = [action[name] for name in space.spaces] if isinstance(space, spaces.Dict) else action
        pairs = zip(_children(space).values(), parts, strict=True)
        return np.concatenate([to_row(child, part) for child, part in pairs])
    member = np.reshape(action, space.shape or ()).astype(space.dtype)
    if member not in space or not np.array_equal(member.ravel(), np.ravel(action)):
        raise ValueError(f"{action!r} is not in {space}")
    return np.asarray(spaces.flatten(space, member))


def _scale(space: spaces.Box) -> tuple[Rows, Rows]:
    """The values that an action of 0 stands for, and how far from them 1 is."""
    bounded = space.bounded_below & space.bounded_above
    low = np.where(bounded, space.low, -1.0).astype(float)
    high = np.where(bounded, space.high, 1.0).astype(float)
    return (high + low) / 2, (high - low) / 2


def _children(space: Space[Any]) -> dict[str, Space[Any]]:
    if isinstance(space, spaces.Dict):
        return {str(name): child for name, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return {f"Item{i}": child for i, child in enumerate(space.spaces)}
    if isinstance(space, spaces.MultiDiscrete):
        return {f"Item{i}": spaces.Discrete(int(n)) for i, n in enumerate(space.nvec.flat)}
    raise GameError(
        f"a {type(space).__name__} space has no schema; "
        "lakit plays Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict"
    )
