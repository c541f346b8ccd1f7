"""Gymnasium tasks that pay only at the goal, each with a clumsy teacher.

`lakit play benchmarks.sparse:Maze-v0` plays one, from the root of a checkout.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Seen = NDArray[np.float32]
Step = tuple[Seen, float, bool, bool, dict[str, Any]]


class Maze(gymnasium.Env[Seen, Any]):
    """A winding corridor of 40 steps. The goal pays 1, less a little for each step taken.

    The teacher moves at random four times in ten, and often runs out of time.
    """

    WIDTH, LANES, LIMIT, SLIPS = 8, 5, 70, 0.4
    RIGHT, LEFT, DOWN, UP = range(4)

    observation_space = spaces.Box(0, 1000, (2,), np.float32)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Seen, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = self._age = 0
        return self._seen(), {}

    def step(self, action: Any) -> Step:
        self._age += 1
        if action == self._onward(self._place):
            self._place += 1
        elif self._place and action == self._onward(self._place - 1) ^ 1:  # which is the opposite move
            self._place -= 1
        arrived = self._place == self.WIDTH * self.LANES
        return self._seen(), arrived * (1 - 0.5 * self._age / self.LIMIT), arrived, False, {}

    def expert_action(self) -> int:
        slips = self.np_random.random() < self.SLIPS
        return int(self.np_random.integers(4)) if slips else self._onward(self._place)

    def _onward(self, place: int) -> int:
        lane, along = divmod(place, self.WIDTH)
        return self.DOWN if along == self.WIDTH - 1 else self.LEFT if lane % 2 else self.RIGHT

    def _seen(self) -> Seen:
        """The position in centimetres."""
        lane, along = divmod(self._place, self.WIDTH)
        return 100 * np.array([self.WIDTH - 1 - along if lane % 2 else along, lane], np.float32)


class Dock(gymnasium.Env[Seen, Any]):
    """Steer to a small target far away. Arriving pays 1, less a little for each step taken.

    Thrust has a small cost, so an agent that never arrives learns to stand still. The teacher is slow.
    """

    LIMIT, SPEED, REACH = 80, 0.04, 0.05

    observation_space = spaces.Box(-10, 10, (4,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Seen, dict[str, Any]]:
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self._place, self._target, self._age = np.zeros(2), np.array([np.cos(angle), np.sin(angle)]), 0
        return self._seen(), {}

    def step(self, action: Any) -> Step:
        self._age += 1
        self._place += self.SPEED * action
        arrived = bool(np.linalg.norm(self._target - self._place) < self.REACH)
        reward = arrived * (1 - 0.5 * self._age / self.LIMIT) - 0.001 * float(np.square(action).sum())
        return self._seen(), reward, arrived, False, {}

    def expert_action(self) -> Any:
        way = self._target - self._place
        return 0.35 * way / np.linalg.norm(way) + self.np_random.normal(0, 0.4, 2)

    def _seen(self) -> Seen:
        return np.concatenate([self._place, self._target - self._place], dtype=np.float32)


gymnasium.register("Maze-v0", Maze, max_episode_steps=Maze.LIMIT)
gymnasium.register("Dock-v0", Dock, max_episode_steps=Dock.LIMIT)
