"""One trainer with many games. They replay a recorded buffer at once, so the trainer is the bottleneck.

Run as a module, it is the games of one place.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import psutil

from benchmarks.harness import (
    PATIENCE_S,
    Contender,
    pass_on_priority,
    patient_game,
    peak_megabytes,
    recorded,
    settle,
)
from benchmarks.namespaces import Place
from lakit.conformance.target import Target
from lakit.processes.child import ChildProcess


def many_games(
    contender: Contender, places: Sequence[Place], games: int, rounds: int, settings: Mapping[str, object]
) -> dict[str, Any]:
    """The games are dealt out to the places, the last first."""
    counts = [len(range(index, games, len(places))) for index in range(len(places))][::-1]
    host = "0.0.0.0" if len(places) > 1 else "127.0.0.1"  # all addresses of a namespace of our own
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = [*places[0].prefix, *contender.command, "--output", str(folder), "Socket", f"{host}:0"]
        trainer = stack.enter_context(ChildProcess(command, env=contender.environment))
        pass_on_priority(trainer.pid)
        while not (ready := re.search(r"listening on \S+:(\d+)", trainer.output_tail())):
            if trainer.wait(0.05):
                raise click.ClickException(f"the trainer exited:\n{trainer.output_tail()}")
        groups = []
        for place, count in zip(places, counts, strict=True):
            if count:
                job = json.dumps([place.trainer_host, int(ready[1]), count, rounds, dict(settings)])
                group = subprocess.Popen(
                    [*place.prefix, sys.executable, "-m", __name__, job],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                groups.append(stack.enter_context(group))
                stack.callback(group.kill)
        _hear(groups)
        settle(trainer)
        began = time.perf_counter()
        _tell(groups)
        _hear(groups)
        seconds, peak = time.perf_counter() - began, peak_megabytes(psutil.Process(trainer.pid))
        _tell(groups)
        trainer.wait(PATIENCE_S)
        end = json.loads((folder / "metrics.jsonl").read_text(encoding="utf-8").splitlines()[-1])
    buffers = Counter(end["buffers"])
    return {
        "games": games,
        "remote": games - counts[0] if len(places) > 1 else 0,
        "gathers": end["gathers"],
        "steps_per_second": end["steps"] / seconds,
        "share_used": buffers["learnt"] / buffers.total(),
        "peak_megabytes": peak,
    }


def _tell(groups: Sequence[subprocess.Popen[str]]) -> None:
    for group in groups:
        print(file=group.stdin, flush=True)


def _hear(groups: Sequence[subprocess.Popen[str]]) -> None:
    if not all(group.stdout and group.stdout.readline() for group in groups):
        raise click.ClickException("a game failed")


def _play(host: str, port: int, count: int, rounds: int, settings: Mapping[str, object]) -> None:
    agents, experience = recorded("pendulum", 10_000, settings=settings)
    target = Target(connect=(host, port))
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(patient_game(target, agents.game)) for _ in range(count)]
        input("joined\n")
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(lambda probe: [probe.exchange(experience) for _ in range(rounds)], probes))
        input("done\n")


if __name__ == "__main__":
    _play(*json.loads(sys.argv[1]))
