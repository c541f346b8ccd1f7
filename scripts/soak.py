"""Soak the reference trainer: many games and many gathers, with games and the trainer killed at random.

    python scripts/soak.py [--games 8] [--gathers 500] [--seed 0]

Exits 1 unless memory stays flat, every buffer is accounted for, and the policy has learned.
"""

import argparse
import collections
import json
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from lakit.conformance.launching.resources import ReservedPort
from lakit.conformance.launching.target import Target
from lakit.conformance.playing import play
from lakit.engine.agents import prepare
from lakit.engine.networks.building import build_networks

TASK, MEMORY, LEARNED = "memory", 8, 0.9
"""An untrained policy earns 0.5 on this task, and a perfect one 1."""
SETTINGS = {
    "IterationsPerGather": 2,
    "PolicyBatchSize": 64,
    "PolicyWindow": 4,
    "CriticBatchSize": 128,
    "CriticWarmupIterations": 1,
    "LearningRatePolicy": 0.003,
}
TRAINER_KILLS = 4
GAME_KILL_CHANCE = 0.06
MOST_GROWTH_MB = 10


def game(port: int, seed: int, folder: Path) -> None:
    """Plays until it is killed, and notes each buffer that was answered under its connection's port."""
    task = prepare(TASK).game
    networks = build_networks(
        task.observation_schema, task.action_schema, memory_size=MEMORY, hidden_size=32
    )._asdict()
    with (folder / f"game-{seed}.log").open("a", buffering=1) as log:
        for attempt in range(1000):
            local = []

            def answered(iteration: object, local: list[int] = local) -> None:
                local[:] = local or [c.laddr.port for c in psutil.Process().net_connections("tcp")][:1]
                log.write(f"{local[0] if local else 0}\n")

            setup = prepare(
                TASK,
                networks=networks,
                memory=MEMORY,
                agents=16,
                steps=64,
                settings=SETTINGS,
                seed=1000 * seed + attempt,
            )
            play(setup, Target(connect=("127.0.0.1", port)), iterations=10**6, on_iteration=answered)


def read_gathers(output: Path) -> list[dict]:
    path = output / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == "gather"]


class Soak:
    def __init__(self, folder: Path, games: int, seed: int) -> None:
        self.folder, self.output, self.rng = folder, folder / "run", random.Random(seed)
        self.port = ReservedPort()
        self.memory: list[list[float]] = []
        self.started_games = 0
        self.trainer = self.start_trainer("--output")
        self.games = [self.start_game() for _ in range(games)]

    def start_trainer(self, flag: str) -> subprocess.Popen:
        self.memory.append([])
        options = [flag, str(self.output), "--keep-waiting", "--threads", "1", "--gather-deadline", "2"]
        command = [
            sys.executable,
            "-m",
            "lakit",
            "train",
            *options,
            "Soak",
            "Socket",
            f"127.0.0.1:{self.port.number}",
        ]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def start_game(self) -> multiprocessing.Process:
        self.started_games += 1
        process = multiprocessing.Process(
            target=game, args=(self.port.number, self.started_games, self.folder), daemon=True
        )
        process.start()
        return process

    def run(self, goal: int) -> None:
        # The last half is one life, long enough to show a leak.
        kills, seen, moved_at = (
            sorted(self.rng.sample(range(goal // 10, goal // 2), TRAINER_KILLS)),
            0,
            time.time(),
        )
        while seen < goal:
            time.sleep(0.5)
            if self.trainer.poll() is not None or time.time() - moved_at > 300:
                sys.exit(f"the trainer died or stalled after {seen} gathers")
            gathers = read_gathers(self.output)
            for _ in range(seen, len(gathers)):
                moved_at = time.time()
                self.memory[-1].append(psutil.Process(self.trainer.pid).memory_info().rss / 1e6)
                if self.rng.random() < GAME_KILL_CHANCE:
                    self.games.pop(self.rng.randrange(len(self.games))).kill()
                    self.games.append(self.start_game())
            seen = len(gathers)
            if kills and seen >= kills[0]:
                del kills[0]
                self.trainer.kill()
                self.trainer.wait()
                print(f"killed the trainer after {seen} gathers", flush=True)
                self.trainer = self.start_trainer("--resume")

    def close(self) -> None:
        for process in self.games:
            process.kill()
        self.trainer.terminate()
        self.trainer.wait()

    def verdicts(self, games: int) -> dict[str, bool]:
        gathers = read_gathers(self.output)
        deliveries = [delivery for gather in gathers for delivery in gather["deliveries"]]
        journaled = collections.Counter(delivery["game"].rpartition(":")[2] for delivery in deliveries)
        answered = collections.Counter(
            port for log in self.folder.glob("game-*.log") for port in log.read_text().split()
        )
        # A kill can fall between the answer and either side's note of it: one buffer for each connection.
        gaps = [abs(journaled[port] - answered[port]) for port in journaled | answered if port != "0"]
        fates = dict(collections.Counter(delivery["fate"] for delivery in deliveries))
        quarter = len(self.memory[-1]) // 4
        early, late = (
            statistics.median(part)
            for part in (self.memory[-1][quarter : 2 * quarter], self.memory[-1][-quarter:])
        )
        returns = [gather[tag] for gather in gathers if (tag := "experience/avg_reward_sum") in gather]
        first, last = statistics.mean(returns[:3]), statistics.mean(returns[-20:])
        print(
            f"{len(gathers)} gathers; {self.started_games - games} games and {TRAINER_KILLS} trainers killed"
        )
        return {
            f"memory in the last life: {early:.0f} MB, then {late:.0f} MB": late - early < MOST_GROWTH_MB,
            f"{answered.total()} buffers answered, {journaled.total()} journaled as {fates}; "
            f"{sum(gaps)} were in flight at the end of one of {len(gaps)} connections": max(gaps) <= 1,
            f"return: {first:.2f}, then {last:.2f}": last >= LEARNED,
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in (("--games", 8), ("--gathers", 500), ("--seed", 0)):
        parser.add_argument(name, type=int, default=default)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lakit-soak-") as folder:
        tempfile.tempdir = folder  # a killed game cannot remove its own
        soak = Soak(Path(folder), arguments.games, arguments.seed)
        try:
            soak.run(arguments.gathers)
        finally:
            soak.close()
        verdicts = soak.verdicts(arguments.games)
    for text, passed in verdicts.items():
        print("ok    " if passed else "FAILED", text)
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
