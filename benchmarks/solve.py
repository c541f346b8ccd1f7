"""The time from launch until a task is solved, at the engine's default settings.

The CPU time is all of the trainer's, with its start-up, and what this process spends on being the game.
"""

import time
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from benchmarks.harness import Contender, machine_speed, match
from lakit.codec import Release
from lakit.engine.agents import prepare

SOLVED = {"cartpole": 475.0, "pendulum": -200.0, "memory": 0.95}
"""The mean return of one buffer, played with action noise."""
HEADER = (
    "Task",
    "Trainer",
    "Seed",
    "Buffers",
    "Seconds",
    "CPU seconds",
    "Of which the game",
    "Final return",
    "Machine, GMAC/s",
)


def solve(
    contender: Contender, task: str, seed: int, release: Release, memory: int, cap: int, after: int
) -> dict[str, Any]:
    """Play until `after` buffers past the first that meets the mark, or `cap` buffers in all."""
    agents = prepare(task, release=release, memory=memory, seed=seed, settings={"Seed": 1234 + seed})
    speed, began, cpu_began = machine_speed(), time.perf_counter(), time.process_time()
    curve: list[dict[str, float]] = []
    with match(contender, agents) as playing:
        while True:
            experience, episodes = playing.agents.gather()
            mean = fmean(episode.total_reward for episode in episodes)
            wall_s, game_s = time.perf_counter() - began, time.process_time() - cpu_began
            cpu_s = playing.process.cpu_seconds() + game_s
            curve.append({"return": mean, "wall_s": wall_s, "cpu_s": cpu_s, "game_s": game_s})
            if mean >= SOLVED[task]:
                cap = min(cap, len(curve) + after)
            if len(curve) >= cap:
                break
            playing.exchange(experience)
            playing.adopt_networks()
    name = f"{contender.name}, memory {memory}"
    return {"trainer": name, "task": task, "seed": seed, "machine": speed, "curve": curve}


def summary(result: Mapping[str, Any]) -> list[object]:
    """A row under `HEADER`. The final return is the mean of the last two buffers."""
    curve, mark = result["curve"], SOLVED[result["task"]]
    solved = next((index for index, point in enumerate(curve) if point["return"] >= mark), None)
    point, more = (curve[-1], "> ") if solved is None else (curve[solved], "")
    return [
        result["task"],
        result["trainer"],
        result["seed"],
        f"{more}{len(curve) if solved is None else solved + 1}",
        f"{more}{point['wall_s']:.0f}",
        f"{more}{point['cpu_s']:.1f}",
        f"{point['game_s']:.1f}",
        f"{fmean(point['return'] for point in curve[-2:]):.3g}",
        f"{result['machine']:.1f}",
    ]
