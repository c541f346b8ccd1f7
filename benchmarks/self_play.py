"""What `lakit train --self-play` learns in sumo, by the commands that a user would type."""

import json
import subprocess
import tempfile
import zipfile
from pathlib import Path

from benchmarks.harness import KIT

_EPISODES = 1000
_SMALL = ("--memory", 0, "--steps", 4000, "--agents", 64)


def self_play(seed: int, buffers: int) -> dict[str, float]:
    """The last policy's mean return against the script, and against each policy of its pool's older half."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def lakit_play(*arguments: object) -> None:
            command = [*KIT, "play", "sumo", "--seed", str(seed), *map(str, arguments)]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        def score(opponent: object) -> float:
            choices = ("--opponent", opponent, "--agents", _EPISODES, "--json", "score.json")
            lakit_play("--evaluate", folder / "run", *choices)
            return float(json.loads((folder / "score.json").read_bytes())["mean_return"])

        trainer = (*KIT, "train", "--self-play", "--threads", 1, "--output", folder / "run")
        lakit_play(*_SMALL, "--iterations", buffers, "--set", f"Seed={1234 + seed}", "--", *trainer)
        with zipfile.ZipFile(folder / "run" / "checkpoint.zip") as checkpoint:
            checkpoint.extractall(folder)
        pool = sorted((folder / "pool").iterdir(), key=lambda member: int(member.name))
        older = {f"gather {member.name}": score(member) for member in pool[: len(pool) // 2]}
        return {"script": score("scripted"), **older}
