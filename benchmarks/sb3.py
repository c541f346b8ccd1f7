"""Stable-Baselines3's PPO with VecNormalize, at its defaults: `python -m benchmarks.sb3 ENV SEED FILE`.

It plays as many agents and steps as `benchmarks.locomotion`, and writes its curve as `lakit play` does.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

AGENTS, BUFFERS, STEPS = 4, 100, 10_000


def main(name: str, seed: str, file: str) -> None:
    torch.set_num_threads(1)
    games = make_vec_env(name, AGENTS, seed=int(seed))
    PPO("MlpPolicy", VecNormalize(games), seed=int(seed), device="cpu").learn(BUFFERS * STEPS)
    returns = np.concatenate(games.env_method("get_episode_rewards"))
    ends = np.concatenate([np.cumsum(lengths) for lengths in games.env_method("get_episode_lengths")])
    buffers = (ends * AGENTS - 1) // STEPS
    iterations = [{"mean_return": returns[buffers == index].mean()} for index in range(BUFFERS)]
    Path(file).write_text(json.dumps({"iterations": iterations}), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
