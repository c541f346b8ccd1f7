"""Stable-Baselines3's PPO on the same games, with the settings that its makers tuned for them.

They are those of hyperparams/ppo.yml in rl-baselines3-zoo. It learns as it plays, so in place of a buffer,
the mark applies to the latest episodes that make up 10,000 steps, and is checked whenever an episode ends.
The CPU time is that of the one process that plays and learns, from before it imports torch.
"""

import time
from collections import deque
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.harness import machine_speed
from benchmarks.solve import SOLVED
from lakit.codec import CompletionMode
from lakit.codec.schemas import actions
from lakit.engine.environments.base import one_hot
from lakit.engine.environments.builtin import make_environment

BUFFER_STEPS = 10_000
TUNED: dict[str, dict[str, Any]] = {
    "cartpole": {
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "learning_rate": lambda left: 0.001 * left,
        "clip_range": lambda left: 0.2 * left,
    },
    "pendulum": {
        "n_steps": 1024,
        "gamma": 0.9,
        "learning_rate": 0.001,
        "use_sde": True,
        "sde_sample_freq": 4,
    },
}
"""The settings that differ from the defaults. A task that is not here gets the defaults."""
AGENTS = {"cartpole": 8, "pendulum": 4}
CARTPOLE_STEPS = 100_000
"""CartPole's rate and clip range fall to 0 over these steps, so its run ends there."""
TORQUE = 2.0
"""The settings were tuned on a Pendulum whose actions reach this, where ours reach 1."""


def solve_with_sb3(task: str, seed: int, cap: int, after: int) -> dict[str, Any]:
    """Call it in a new process, so that loading torch is timed as it is for a trainer."""
    speed = machine_speed()
    began, cpu_began = time.perf_counter(), time.process_time()
    import torch
    from gymnasium import spaces
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import VecEnv

    torch.set_num_threads(1)
    agents = AGENTS.get(task, 16)
    game = make_environment(task, agents, np.random.default_rng(seed))
    continuous, width = isinstance(game.action_schema, actions.Continuous), game.action_schema.vector_size
    totals, ages, curve = np.zeros(agents), np.zeros(agents, np.int64), []
    latest: deque[tuple[float, int]] = deque()
    """The return and the length of each of the latest episodes."""

    class Games(VecEnv):
        seconds = 0.0

        def reset(self) -> Any:
            game.reset(np.arange(agents))
            return game.observe()

        def step_async(self, chosen: Any) -> None:
            self.chosen = chosen / TORQUE if continuous else one_hot(chosen, width)

        def step_wait(self) -> Any:
            before = time.process_time()
            rewards, modes = game.step(self.chosen)
            ended, last = np.flatnonzero(modes), game.observe()
            totals[:] += rewards
            ages[:] += 1
            if len(ended):
                latest.extend(zip(totals[ended], ages[ended], strict=True))
                totals[ended] = ages[ended] = 0
                game.reset(ended)
            infos = [
                {"terminal_observation": row, "TimeLimit.truncated": mode == CompletionMode.Truncated}
                for row, mode in zip(last, modes, strict=True)
            ]
            seen = game.observe() if len(ended) else last
            self.seconds += time.process_time() - before
            return seen, rewards, modes != CompletionMode.Running, infos

        def get_attr(self, *arguments: Any) -> list[Any]:
            return [None] * agents

        set_attr = env_method = env_is_wrapped = close = get_attr

    class Watcher(BaseCallback):
        limit, is_solved, next_point = cap, False, BUFFER_STEPS

        def _on_step(self) -> bool:
            is_due = self.num_timesteps >= self.next_point
            if not (is_due or self.locals["dones"].any()):
                return True
            steps = sum(length for _, length in latest)
            while steps - latest[0][1] >= BUFFER_STEPS:
                steps -= latest.popleft()[1]
            mean = fmean(total for total, _ in latest)
            if not self.is_solved and steps >= BUFFER_STEPS and mean >= SOLVED[task]:
                self.is_solved = is_due = True
                self.limit = min(cap, len(curve) + 1 + after)
            if is_due:
                wall_s, cpu_s = time.perf_counter() - began, time.process_time() - cpu_began
                curve.append({"return": mean, "wall_s": wall_s, "cpu_s": cpu_s, "game_s": games.seconds})
                self.next_point = self.num_timesteps + BUFFER_STEPS
            return len(curve) < self.limit

    seen = spaces.Box(-np.inf, np.inf, (game.observation_schema.vector_size,))
    games = Games(
        agents, seen, spaces.Box(-TORQUE, TORQUE, (width,)) if continuous else spaces.Discrete(width)
    )
    model = PPO("MlpPolicy", games, seed=seed, device="cpu", **TUNED.get(task, {}))
    model.learn(CARTPOLE_STEPS if task == "cartpole" else BUFFER_STEPS * cap, Watcher())
    return {"trainer": "Stable-Baselines3", "task": task, "seed": seed, "machine": speed, "curve": curve}
