"""Stable-Baselines3's PPO on the same games, with its own defaults and rollouts of 10,000 steps."""

import time
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.harness import machine_speed
from benchmarks.solve import SOLVED
from lakit.codec import CompletionMode
from lakit.codec.schemas import actions
from lakit.engine.agents import AGENTS
from lakit.engine.environments.base import one_hot
from lakit.engine.environments.builtin import make_environment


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
    game = make_environment(task, AGENTS, np.random.default_rng(seed))
    continuous, width = isinstance(game.action_schema, actions.Continuous), game.action_schema.vector_size
    totals, returns, curve = np.zeros(AGENTS), [], []

    class Games(VecEnv):
        def reset(self) -> Any:
            game.reset(np.arange(AGENTS))
            return game.observe()

        def step_async(self, chosen: Any) -> None:
            self.chosen = chosen if continuous else one_hot(chosen, width)

        def step_wait(self) -> Any:
            rewards, modes = game.step(self.chosen)
            ended, last = np.flatnonzero(modes), game.observe()
            totals[:] += rewards
            returns.extend(totals[ended])
            totals[ended] = 0
            game.reset(ended)
            infos = [
                {"terminal_observation": seen, "TimeLimit.truncated": mode == CompletionMode.Truncated}
                for seen, mode in zip(last, modes, strict=True)
            ]
            return game.observe(), rewards, modes != CompletionMode.Running, infos

        def get_attr(self, *arguments: Any) -> list[Any]:
            return [None] * AGENTS

        set_attr = env_method = env_is_wrapped = close = get_attr

    class Watcher(BaseCallback):
        limit = cap

        def _on_step(self) -> bool:
            if self.num_timesteps % 10_000:
                return True
            wall_s, cpu_s = time.perf_counter() - began, time.process_time() - cpu_began
            curve.append({"return": fmean(returns), "wall_s": wall_s, "cpu_s": cpu_s})
            returns.clear()
            if curve[-1]["return"] >= SOLVED[task]:
                self.limit = min(self.limit, len(curve) + after)
            return len(curve) < self.limit

    seen = spaces.Box(-np.inf, np.inf, (game.observation_schema.vector_size,))
    games = Games(AGENTS, seen, spaces.Box(-1, 1, (width,)) if continuous else spaces.Discrete(width))
    PPO("MlpPolicy", games, n_steps=10_000 // AGENTS, seed=seed, device="cpu").learn(10_000 * cap, Watcher())
    return {"trainer": "Stable-Baselines3", "task": task, "seed": seed, "machine": speed, "curve": curve}
