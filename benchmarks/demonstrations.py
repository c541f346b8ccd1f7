"""PPO on a sparse task, alone and with a clumsy teacher's recording, through lakit's own commands."""

import json
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

import click

from benchmarks.harness import KIT
from lakit.engine.agents import prepare

TASKS = {"maze": "benchmarks.sparse:Maze-v0", "dock": "benchmarks.sparse:Dock-v0"}
HEADER = ("Seed", "Teacher", "PPO alone, best buffer", "With the recording, last 3 buffers", "Ahead from")
_STEPS = {"maze": 700, "dock": 3000}
_SMALL_GAME = ("--memory=0", "--agents=4", "--set=CriticWarmupIterations=2")


def compare(task: str, seed: int, buffers: int) -> list[object]:
    """A row under `HEADER`. The teacher's mean return is over 15,000 steps, and its recording has 3,000."""
    _, episodes = prepare(TASKS[task], agents=1, steps=15_000, seed=seed).gather(expert=True)
    teacher = fmean(episode.total_reward for episode in episodes)
    with tempfile.TemporaryDirectory() as name:
        folder, play = (
            Path(name),
            ("play", TASKS[task], f"--seed={seed}", f"--steps={_STEPS[task]}", *_SMALL_GAME),
        )

        def returns(run: str, *flags: str) -> list[float]:
            results = folder / f"{run}.json"
            train = ("train", "--threads=1", f"--output={folder / run}", f"--set=Seed={1234 + seed}", *flags)
            _lakit(*play, f"--iterations={buffers}", f"--json={results}", "--", *KIT, *train)
            return [row["mean_return"] for row in json.loads(results.read_bytes())["iterations"]]

        _lakit(*play[:3], "--method=cloning", "--steps=3000", f"--export={folder / 'teacher'}")
        taught, alone = returns("taught", f"--demonstrations={folder / 'teacher'}"), returns("alone")
    behind = max((number for number, value in enumerate(taught, 1) if value <= teacher), default=0)
    ahead = f"buffer {behind + 1}" if behind < len(taught) else "never"
    return [seed, *(f"{value:.2f}" for value in (teacher, max(alone), fmean(taught[-3:]))), ahead]


def _lakit(*arguments: str) -> None:
    """A trainer that finds no reward ends with an error, which says that it has learnt nothing."""
    done = subprocess.run([*KIT, *arguments], capture_output=True, encoding="utf-8", check=False)
    if done.returncode and "nothing was learnt" not in done.stderr:
        raise click.ClickException(done.stderr)
