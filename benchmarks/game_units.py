"""Learning in a game's own units with no options: `python -m benchmarks.game_units`.

Each run is `lakit play TASK --memory 0 -- lakit train --threads 1`. It stops at the first buffer whose mean
return meets the task's mark, and fails if none does within the task's number of buffers.

The tasks are Gymnasium environments, so they also serve `lakit play benchmarks.game_units:Loot-v0`.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, NamedTuple

import click
import gymnasium
import numpy as np
from gymnasium.spaces import Box

from lakit.artifacts.runs import METRICS, RETURN, read_events

GLITCH_VARIABLE = "LAKIT_BENCHMARK_GLITCH"
GLITCH_PERIOD = 1500
_steps = itertools.count(1)
"""Counts the steps of all agents together."""


class Loot(gymnasium.Env):
    """Walk to a target 15 m away, at up to 50 cm a step along each axis. Each metre gained earns 1.

    The agent sees both positions in centimetres, about 250 m from the origin.
    """

    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.position = self.np_random.uniform(-1000, 1000, 2) + np.array([24_000, -9_000])
        self.target = self.position + 1500 * np.array([np.cos(angle), np.sin(angle)])
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        before = np.linalg.norm(self.target - self.position)
        self.position = self.position + 50 * np.nan_to_num(action)
        after = np.linalg.norm(self.target - self.position)
        return self._observe(), (before - after) / 100, bool(after < 100), False, {}

    def expert_action(self) -> np.ndarray:
        way = self.target - self.position
        return way / abs(way).max()

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.position, self.target], dtype=np.float32)


class GameUnits(gymnasium.Wrapper):
    """Scales and shifts the observation, and plants the glitch that the environment variable describes."""

    def __init__(self, env: gymnasium.Env, scale: Any = 1, offset: Any = 0) -> None:
        super().__init__(env)
        self.observation_space = Box(-np.inf, np.inf, env.observation_space.shape)
        self._scale, self._offset = np.float32(scale), np.float32(offset)
        self._glitch = json.loads(os.environ.get(GLITCH_VARIABLE, "null"))

    def reset(self, **how: Any) -> tuple[np.ndarray, dict]:
        seen, info = self.env.reset(**how)
        return seen * self._scale + self._offset, info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        seen, reward, *rest = self.env.step(action)
        seen, step = seen * self._scale + self._offset, next(_steps)
        if self._glitch:
            place, value, when = self._glitch
            if step == GLITCH_PERIOD or (when == "often" and step % GLITCH_PERIOD == 0):
                if place == "reward":
                    reward = value
                else:
                    seen[0] = value
        return seen, reward, *rest


class Task(NamedTuple):
    mark: float
    buffers: int
    step_limit: int
    make: Callable[[], gymnasium.Env]


_DEGREES = 180 / np.pi
TASKS = {
    "CentimetreCartPole-v0": Task(
        475,
        10,
        500,
        lambda: GameUnits(_bare("CartPole-v1"), [100, 100, _DEGREES, _DEGREES], [12_000, 0, 0, 0]),
    ),
    "CentimetreAcrobot-v0": Task(
        -110,
        20,
        500,
        lambda: GameUnits(_bare("Acrobot-v1"), [100] * 4 + [_DEGREES] * 2, [12_000, -5_000] * 2 + [0, 0]),
    ),
    "Loot-v0": Task(13.5, 12, 100, lambda: GameUnits(Loot())),
}


def _bare(name: str) -> gymnasium.Env:
    return gymnasium.make(name).unwrapped


if __name__ != "__main__":  # `lakit play` imports this module to find the tasks
    for task_name, task in TASKS.items():
        gymnasium.register(task_name, task.make, max_episode_steps=task.step_limit, disable_env_checker=True)


def play(name: str, seed: int, glitch: tuple[str, float, str] | None) -> tuple[list[float], list[str]]:
    """Each buffer's return and the diagnoses' codes, as the trainer logs them.

    The game's own return would include a glitched reward.
    """
    task, lakit = TASKS[name], [sys.executable, "-m", "lakit"]
    environment = os.environ | {GLITCH_VARIABLE: json.dumps(glitch)}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        flags = f"--memory 0 --iterations {task.buffers} --seed {seed} --set Seed={1234 + seed}".split()
        trainer = [*lakit, "train", "--threads", "1", "--output", folder]
        command = [*lakit, "play", f"benchmarks.game_units:{name}", *flags, "--", *trainer]
        with subprocess.Popen(command, env=environment, stdout=DEVNULL, stderr=DEVNULL) as game:
            while True:
                time.sleep(0.5)
                has_ended = game.poll() is not None
                events = list(read_events(file)) if (file := Path(folder, METRICS)).exists() else []
                returns = [event[RETURN] for event in events if RETURN in event]
                if has_ended and not returns:
                    raise click.ClickException(f"this played no buffer: {' '.join(command)}")
                if has_ended or any(value >= task.mark for value in returns):
                    game.terminate()
                    return returns, [event["code"] for event in events if "code" in event]


@click.command(help=__doc__)
@click.option("--task", "names", type=click.Choice(list(TASKS)), multiple=True, default=list(TASKS))
@click.option("--seed", "seeds", type=int, multiple=True, default=(0, 1, 2), show_default=True)
@click.option(
    "--glitch",
    type=(click.Choice(["observation", "reward"]), float, click.Choice(["once", "often"])),
    metavar="observation|reward VALUE once|often",
    help=f"Put VALUE there once in the first buffer, or in one step of {GLITCH_PERIOD}.",
)
def main(names: tuple[str, ...], seeds: tuple[int, ...], glitch: tuple[str, float, str] | None) -> None:
    click.echo("| Task | Seed | Buffers | Allowed | Returns | Diagnoses |\n|---|---|---|---|---|---|")
    missed = False
    for name, seed in itertools.product(names, seeds):
        returns, codes = play(name, seed, glitch)
        needed = next((count for count, value in enumerate(returns, 1) if value >= TASKS[name].mark), None)
        curve = " ".join(f"{value:.3g}" for value in returns)
        row = [name, seed, needed or "missed", TASKS[name].buffers, curve, " ".join(codes)]
        click.echo(f"| {' | '.join(map(str, row))} |")
        missed |= not needed
    sys.exit(missed)


if __name__ == "__main__":
    main()
