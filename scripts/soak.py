"""Soak `lakit train --game`: kill a game every minute, freeze one every five, and at last kill the trainer.

    python scripts/soak.py [--games 4] [--minutes 30] [--seed 0] [--output DIR]

Exits with 1 unless those games and no others were replaced, every buffer is accounted for, memory stays flat,
the policy has learnt, and the killed trainer leaves no game behind and can be resumed.
"""

import argparse
import contextlib
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from lakit.artifacts.runs import GAME_LOGS, LOG, METRICS, RETURN, read_events
from lakit.conformance.playing import play
from lakit.conformance.target import Target
from lakit.engine.agents import prepare
from lakit.engine.networks.building import build_networks
from lakit.processes.tree import is_alive

TASK, LEARNT = "pendulum", -300
"""An untrained policy earns about -1,200 on this task, and a good one -150."""
SETTINGS = {
    "IterationsPerGather": 4,
    "PolicyBatchSize": 512,
    "CriticBatchSize": 512,
    "PolicyWindow": 1,
    "LearningRatePolicy": 0.0004,
    "LearningRateCritic": 0.003,
}
BUFFER_S = 6.0
"""A game sleeps this long for each buffer, as if it ran in real time."""
FREEZE_EVERY_MINUTES = 5
MOST_GROWTH_MB = 10
PATIENCE_S = 120


def be_a_game(port: int) -> None:
    def after_answer(iteration: object) -> None:
        print("answered")
        time.sleep(BUFFER_S)

    task = prepare(TASK).environment
    networks = build_networks(task.observation_schema, task.action_schema, memory_size=0, hidden_size=32)
    agents = prepare(
        TASK,
        networks=networks._asdict(),
        memory=0,
        agents=4,
        steps=800,
        settings=SETTINGS,
        seed=random.getrandbits(31),
    )
    with threadpool_limits(1):
        play(agents, Target(connect=("127.0.0.1", port)), iterations=10**6, on_iteration=after_answer)


class Soak:
    def __init__(self, output: Path, games: int, seed: int) -> None:
        self.output, self.games, self.rng = output, games, random.Random(seed)
        self.killed: list[psutil.Process] = []
        self.frozen: list[psutil.Process] = []
        self.memory: list[float] = []
        self.verdicts: dict[str, bool] = {}

    def run(self, minutes: int) -> None:
        with self._trainer("--output") as trainer:
            self._disturb(trainer, minutes)
            cpu_s = sum(sum(p.cpu_times()[:4]) for p in [trainer, *trainer.children()])
            share = cpu_s / (time.time() - trainer.create_time())
            print(f"the trainer and its games used {share:.0%} of a core")
            games = self._games_of(trainer)
            trainer.kill()
            _wait_for(lambda: not any(map(is_alive, games)))
            left = sum(map(is_alive, games))
            self.verdicts[f"the killed trainer left {left} of {len(games)} games behind"] = not left
        self._judge(before := self._gathers())
        with self._trainer("--resume"):
            _wait_for(lambda: len(self._returns(self._gathers()[len(before) :])) >= 5)
        resumed = fmean(self._returns(self._gathers()[len(before) :]) or [float("nan")])
        self.verdicts[f"return after resuming: {resumed:.0f}"] = resumed >= LEARNT

    @contextlib.contextmanager
    def _trainer(self, flag: str) -> Iterator[psutil.Process]:
        join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
        game = join([sys.executable, __file__, "--play", "{port}"])
        options = [flag, str(self.output), "--threads", "1", "--game", game, "--games", str(self.games)]
        command = [sys.executable, "-m", "lakit", "train", *options, "Soak", "Socket", "127.0.0.1:0"]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as trainer:
            try:
                yield trainer
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    trainer.terminate()

    def _disturb(self, trainer: psutil.Process, minutes: int) -> None:
        for minute in range(1, minutes + 1):
            time.sleep(60)
            if not is_alive(trainer):
                sys.exit(f"the trainer ended in minute {minute}")
            largest = max(
                p.memory_info().rss for p in [trainer, *trainer.children()] if "train" in p.cmdline()
            )
            self.memory.append(largest / 1e6)
            first, second = self.rng.sample([g for g in self._games_of(trainer) if g not in self.frozen], 2)
            first.kill()
            self.killed.append(first)
            if minute % FREEZE_EVERY_MINUTES == 2:
                second.suspend()
                self.frozen.append(second)
        _wait_for(lambda: not any(map(is_alive, self.frozen)) and len(self._games_of(trainer)) == self.games)

    def _games_of(self, trainer: psutil.Process) -> list[psutil.Process]:
        """The games that are connected."""
        found = []
        for process in trainer.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "--play" in process.cmdline() and process.net_connections("tcp"):
                    found.append(process)
        return found

    def _gathers(self) -> list[dict[str, Any]]:
        return [event for event in read_events(self.output / METRICS) if event["event"] == "gather"]

    def _returns(self, gathers: list[dict[str, Any]]) -> list[float]:
        return [gather[RETURN] for gather in gathers if RETURN in gather]

    def _judge(self, gathers: list[dict[str, Any]]) -> None:
        log = (self.output / LOG).read_text("utf-8")
        faults = re.findall(r"game \d+ (.*)(?:is started|is tried) again", log)
        hung = sum("sent nothing" in fault for fault in faults)
        crashed, killed, frozen = len(faults) - hung, len(self.killed), len(self.frozen)
        said = f"{killed} games killed and {frozen} frozen; {crashed} replaced as crashed and {hung} as hung"
        self.verdicts[said] = (crashed, hung) == (killed, frozen)

        fates = Counter(delivery["fate"] for gather in gathers for delivery in gather["deliveries"])
        answered = sum(file.read_text().count("answered") for file in (self.output / GAME_LOGS).iterdir())
        # A kill can fall between an answer and either side's note of it: one buffer for each start.
        said = f"{answered} buffers answered, and {fates.total()} in {len(gathers)} gathers: {dict(fates)}"
        self.verdicts[said] = abs(answered - fates.total()) <= self.games + killed + frozen

        pause = max(b["time"] - a["time"] - b["time/learning_seconds"] for a, b in pairwise(gathers))
        self.verdicts[f"the trainer's longest wait for its games: {pause:.0f} s"] = pause < 60

        quarter = max(len(self.memory) // 4, 1)
        early, late = median(self.memory[quarter : 2 * quarter]), median(self.memory[-quarter:])
        self.verdicts[f"the trainer's memory: {early:.0f} MB, then {late:.0f} MB"] = (
            late - early < MOST_GROWTH_MB
        )

        returns = self._returns(gathers)
        sixths = [fmean(returns[n * len(returns) // 6 : (n + 1) * len(returns) // 6]) for n in range(6)]
        said = "return in each sixth of the run: " + ", ".join(f"{mean:.0f}" for mean in sixths)
        self.verdicts[said] = sixths[-1] >= LEARNT


def _wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in (("--games", 4), ("--minutes", 30), ("--seed", 0)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--output", type=Path, help="keep the run in this new folder")
    parser.add_argument("--play", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.play:
        be_a_game(arguments.play)
        return
    if arguments.games < 3 or arguments.minutes < 2:
        parser.error("it takes at least 3 games and 2 minutes")
    with tempfile.TemporaryDirectory(prefix="lakit-soak-") as folder:
        os.environ["TMPDIR"] = folder  # a killed game cannot remove its own files
        soak = Soak(arguments.output or Path(folder, "run"), arguments.games, arguments.seed)
        soak.run(arguments.minutes)
    for text, passed in soak.verdicts.items():
        print("ok    " if passed else "FAILED", text)
    sys.exit(not all(soak.verdicts.values()))


if __name__ == "__main__":
    main()
