"""One trainer, launched as the engine would launch it, and what can be measured of it from outside."""

import contextlib
import json
import os
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

from lakit.codec import Experience, Party, Transport
from lakit.conformance.converse import open_conversation
from lakit.conformance.judge.findings import Broken, Unsupported
from lakit.conformance.probe.base import Probe
from lakit.conformance.target import REFERENCE_TRAINER, Target
from lakit.engine.agents import Agents, prepare
from lakit.engine.game import Game
from lakit.processes.child import ChildProcess

KIT = (sys.executable, "-m", "lakit")
PATIENCE_S = 1800.0


@dataclass(frozen=True)
class Contender:
    name: str
    command: tuple[str, ...]
    threads: int = 1

    @property
    def environment(self) -> dict[str, str]:
        return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads))


def ours(*flags: str) -> Contender:
    return Contender(" ".join(["lakit", *flags]), (*REFERENCE_TRAINER.command, *flags))


def other(command: str, threads: int = 1) -> Contender:
    words = shlex.split(command, posix=os.name != "nt")
    return Contender("other", tuple(word.strip('"') for word in words), threads)


class Match:
    """A game and a trainer in conversation."""

    def __init__(self, agents: Agents, probe: Probe) -> None:
        assert probe.launch.process is not None
        self.agents, self.probe, self.process = agents, probe, probe.launch.process
        self.longest_silence_s = 0.0
        """The longest wait for a ping or a network."""
        probe.seen.on_message = self._note_silence

    def exchange(self, experience: Experience) -> float:
        """The turnaround: seconds from the first byte sent until the last has arrived."""
        began = self.probe.now()
        self.probe.exchange(experience)
        return self.probe.seen.time.set_at - began

    def adopt_networks(self) -> None:
        self.agents.sides[0].networks = self.probe.by_role

    def peak_megabytes(self) -> float:
        root = psutil.Process(self.process.pid)
        return sum(map(peak_megabytes, [root, *root.children(recursive=True)]))

    def _note_silence(self, party: Party, piece: object) -> None:
        seen = self.probe.seen
        if party is Party.TRAINER and seen.is_waiting:
            self.longest_silence_s = max(self.longest_silence_s, seen.time.last_silence)


@contextlib.contextmanager
def patient_game(target: Target, game: Game, **options: Any) -> Iterator[Probe]:
    """A probe that has sent its config and networks, and waits for a slow trainer however long it takes."""
    with open_conversation(target, game, **options) as probe:
        probe.thresholds.silence_s = probe.thresholds.answer_s = PATIENCE_S
        if process := probe.launch.process:
            pass_on_priority(process.pid)
        try:
            probe.begin()
            yield probe
            probe.finish()
        except (Broken, Unsupported) as error:
            output = process.output_tail() if process else ""
            raise click.ClickException(f"the trainer stopped: {error}\n{output}") from None


@contextlib.contextmanager
def match(contender: Contender, agents: Agents, transport: Transport = Transport.SOCKET) -> Iterator[Match]:
    target, launch = Target(contender.command), {"env": contender.environment}
    with patient_game(target, agents.game, transport=transport, launch=launch) as probe:
        yield Match(agents, probe)


def recorded(task: str, steps: int, **choices: Any) -> tuple[Agents, Experience]:
    """A game with room for a buffer of that size, and one such buffer. A large one repeats 10,000 steps."""
    agents = prepare(task, steps=min(steps, 10_000), **choices)
    played, _ = agents.gather()
    copies = max(steps // played.step_count, 1)
    lengths = np.tile(played.lengths, copies)
    streams: dict[str, Any] = {
        name: tuple(np.tile(stream, (copies, 1)) for stream in value)
        for name, value in vars(played).items()
        if isinstance(value, tuple)
    }
    modes = played.completion_modes  # a recording for cloning has none
    experience = replace(
        played,
        step_count=played.step_count * copies,
        starts=(np.cumsum(lengths) - lengths).astype(np.int32),
        lengths=lengths,
        completion_modes=None if modes is None else np.tile(modes, copies),
        **streams,
    )
    first = agents.config.replay_buffers[0]
    room = replace(first, max_steps=steps, max_episodes=max(first.max_episodes, len(lengths)))
    game = replace(agents.game, config=replace(agents.config, replay_buffers=(room,)))
    return Agents(agents.environment, game), experience


def settle(process: ChildProcess) -> None:
    """Wait for a trainer to finish loading, as it would while a game plays its first buffer."""
    for _ in range(30):
        before = process.cpu_seconds()
        time.sleep(1)
        if process.cpu_seconds() - before < 0.05:
            return


def pass_on_priority(pid: int) -> None:
    """A launched trainer leads a session, and Linux shares cores among sessions before it heeds `nice`."""
    if sys.platform == "linux" and os.nice(0) and os.getsid(pid) == pid:
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/autogroup").write_text(str(os.nice(0)), encoding="ascii")


def peak_megabytes(process: psutil.Process) -> float:
    """The most that was ever resident. macOS tells only what is resident now."""
    if sys.platform == "linux":
        status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    memory = process.memory_info()
    return float(getattr(memory, "peak_wset", memory.rss)) / 1e6


def machine_speed() -> float:
    """G multiply-adds per CPU second in a fixed product, to compare runs that were not interleaved."""
    rows, weights = np.ones((2048, 128), np.float32), np.ones((128, 128), np.float32)
    out, repeats = rows @ weights, 300
    began = time.thread_time()
    for _ in range(repeats):
        np.matmul(rows, weights, out=out)
    return repeats * rows.size * 128 / (time.thread_time() - began) / 1e9


def record(path: Path | None, result: Mapping[str, Any]) -> None:
    if path:
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(result) + "\n")


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        click.echo("| " + " | ".join(map(str, row)) + " |")
