"""The part of a probe that is the same on both transports: the waits, and the order of what comes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from lakit.aliases.arguments import renamed
from lakit.codec import NO_VERSION, Config, Experience, Method, Party, Snapshot, parse_snapshot
from lakit.conformance.games.sample import SampleGame
from lakit.conformance.launching import TrainerLaunch
from lakit.conformance.probe.fair_clock import FairClock
from lakit.conformance.probe.findings import FAILS, Broken, Finding, wrong_id
from lakit.conformance.probe.snapshots import judge_snapshot
from lakit.conformance.probe.timeline import Timeline

ANSWER_LIMIT_S = 30.0
"""Pings would keep an engine waiting for ever. This is far above what a tiny buffer takes."""

EPISODES = (5, 9, 2, 12, 7)
"""The lengths in a buffer whose shape does not matter."""


@dataclass(frozen=True)
class ReceivedSet:
    snapshots: tuple[bytes, ...]
    versions: tuple[int, ...]
    queued: bool
    """The game was not waiting for it."""
    pause: float
    """A lower bound on its longest pause before a signal byte. The probe's own delays do not add to it."""


@renamed(stage="launch", world="game", patience="timeout_scale")
class Probe(ABC):
    """One conversation. A fault that ends it raises `Broken`; the others gather in `findings`.

    `timeout_scale` multiplies every time limit.
    """

    def __init__(
        self, launch: TrainerLaunch, game: SampleGame, *, timeout_scale: float = 1.0, seed: int = 0
    ) -> None:
        self.launch, self.game, self.timeout_scale = launch, game, timeout_scale
        self.rng = np.random.default_rng(seed)
        self.clock = FairClock(launch.process)
        self.timeline = Timeline()
        self.findings: dict[str, Finding] = {}
        self.confirmed: set[str] = set()
        """Requirements that have been met for good, whatever breaks later."""
        self.evidence: list[str] = []
        self.edit: Callable[[dict[str, Any]], object] | None = None
        """Changes each JSON object of the config before it is written."""
        self.newline = "\n"
        self.answer_limit = ANSWER_LIMIT_S
        self.networks: list[Snapshot] = [parse_snapshot(snapshot) for snapshot in game.snapshots]
        """The newest that are fit to play with."""
        self.sets: list[ReceivedSet] = []
        """Only the last one keeps its snapshots."""
        self.buffers = self.pings = self.completes = self.pings_after_complete = 0
        self.longest_silence = 0.0
        self.completed_at: float | None = None
        """By the wall clock."""
        self.begun = False
        self._partial: list[tuple[bytes, int]] = []
        self._queued, self._pause = False, 0.0
        self._heard_at = 0.0
        self._sets_taken = 0

    @property
    def config(self) -> Config:
        return self.game.config

    @property
    def timeout(self) -> float:
        return self.config.release.timing.default_timeout_s * self.timeout_scale

    @property
    def version(self) -> int:
        """What an engine would echo."""
        return self.sets[-1].versions[-1] if self.sets else NO_VERSION

    @property
    def networks_due(self) -> int:
        """How many networks of the set under way have yet to come. 0 between sets."""
        return -len(self._partial) % len(self.game.snapshots)

    @property
    def released(self) -> bool:
        """Whether the engine would be done reading after a Complete."""
        reads_on = self.config.method is Method.PPO and self.config.release.timing.reads_on_after_failure
        return self.completes >= (len(self.game.snapshots) if reads_on else 1) or (
            self.completes > 0 and self.gone() is not None
        )

    # What a game does.

    @abstractmethod
    def connect(self) -> None:
        """Does nothing if it is connected already."""

    @abstractmethod
    def send_config(self) -> None: ...

    @abstractmethod
    def send_networks(self, count: int | None = None) -> None:
        """All of them, or the first `count`."""

    @abstractmethod
    def send_stop(self) -> None:
        """Stop, and terminate at once as the engine does."""

    @abstractmethod
    def terminate(self) -> None:
        """Close the socket, or free the regions."""

    def begin(self) -> None:
        """Everything before the first buffer. Does nothing the second time."""
        if not self.begun:
            self.connect()
            self.send_config()
            self.send_networks()

    def buffer(self, lengths: Sequence[int] = EPISODES) -> Experience:
        return self.game.play(self.networks, lengths, self.rng)

    def send_experience(self, experience: Experience) -> None:
        """With the version that an engine would echo."""
        self.begin()
        self.buffers += 1
        self.timeline.add(
            Party.ENGINE, f"experience: {experience.episode_count} episodes, {experience.step_count} steps"
        )
        self._write_experience(replace(experience, version=self.version))

    def exchange(self, experience: Experience | None = None) -> ReceivedSet:
        """Send a buffer, and wait for a set."""
        self.send_experience(experience or self.buffer())
        answer = self.await_answer()
        if answer is None:
            got = (
                f"buffer {self.buffers} got Complete and no set, "
                f"with IterationNum at {self.config.settings.iteration_num}"
            )
            self.fail("REPLY-EACH", "a set of networks", got, "training ends with nothing learnt from it")
        return answer

    def await_answer(self) -> ReceivedSet | None:
        """The next set, or None for Complete."""
        began = self._heard_at = self.clock.now()
        while True:
            # Both are looked at before reading, so that whatever had come by then still counts.
            gone, now = self.gone(), self.clock.now()
            self._pump()
            if len(self.sets) > self._sets_taken:
                self._sets_taken = len(self.sets)
                return self.sets[-1]
            if self.completes:
                return None
            if gone:
                self.fail(
                    "REPLY-EACH", "an answer", f"{gone} {self._position()}", self._after_losing_trainer()
                )
            if self.config.method is Method.PPO or self._mid_set():  # a cloning game polls without a limit
                self.longest_silence = max(self.longest_silence, now - self._heard_at)
                if now - self._heard_at > self.timeout:
                    raise Broken(self._silence())
            if now - began > (limit := self.answer_limit * self.timeout_scale):
                if self._mid_set():
                    raise Broken(self._silence())
                waits = (
                    "the editor stays frozen"
                    if self.config.method is Method.PPO
                    else "the game learns nothing"
                )
                self.fail(
                    "REPLY-EACH",
                    "an answer",
                    f"buffer {self.buffers} had no answer after {limit:g} s",
                    waits,
                    needs_retry=True,
                )

    def wait_until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Keep reading until the condition holds, for at most this much of the trainer's time."""
        began = self.clock.now()
        while True:
            late = self.clock.now() - began > seconds
            self._pump()
            if condition():
                return True
            if late:
                return False

    def listen(self, seconds: float) -> None:
        """Keep reading for this long by the wall clock."""
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            self._pump(0.01)

    def die(self) -> None:
        """The game's process ends without a word. The launch must have been made with `own_parent`."""
        assert self.launch.process
        self.timeline.add(Party.ENGINE, "the game dies")
        self.launch.process.kill_parent()
        self.terminate()

    def gone(self) -> str | None:
        """How the trainer has left, if it has."""
        process = self.launch.process
        return f"the trainer exited with code {process.exit_code}" if process and not process.alive else None

    # Judging.

    def note(
        self, requirement: str, expected: str, got: str, consequence: str, *, needs_retry: bool = False
    ) -> None:
        self.record(Finding(requirement, expected, got, consequence, needs_retry))

    def record(self, finding: Finding) -> None:
        if self.findings.setdefault(finding.requirement, finding) is finding:
            self.timeline.add(None, f"{finding.requirement}: {finding.got}")

    def fail(
        self, requirement: str, expected: str, got: str, consequence: str, *, needs_retry: bool = False
    ) -> NoReturn:
        raise Broken(Finding(requirement, expected, got, consequence, needs_retry))

    # For the transports.

    @abstractmethod
    def _write_experience(self, experience: Experience) -> None: ...

    @abstractmethod
    def _read(self, wait: float) -> None:
        """Take what has come, waiting about this long if nothing has."""

    def _pump(self, wait: float = 0.002) -> None:
        if self.launch.closed:
            raise InterruptedError("the run was interrupted")
        self._read(wait)

    def _mid_set(self) -> bool:
        return bool(self._partial)

    def _position(self) -> str:
        return (
            f"with {self.networks_due} networks of a set still due"
            if self._partial
            else f"before answering buffer {self.buffers}"
        )

    def _after_losing_trainer(self) -> str:
        return FAILS if self.config.method is Method.PPO or self._mid_set() else "the game polls for ever"

    def _silence(self) -> Finding:
        if self._partial:
            got = f"the set broke off after {len(self._partial)} of {len(self.game.snapshots)} networks"
            return Finding(
                "REPLY-ORDER", f"network {len(self._partial)}", got, f"{FAILS}, with a mixed set", True
            )
        late = (
            ", and a set that comes later crashes the editor"
            * self.config.release.timing.reads_on_after_failure
        )
        got = f"nothing came for {self.timeout:g} s after buffer {self.buffers}"
        return Finding(
            "TIME-SILENCE", f"a Ping or an answer within {self.timeout:g} s", got, FAILS + late, True
        )

    def _heard(self) -> None:
        self._heard_at = self.clock.now()

    def _on_ping(self, count: int = 1) -> None:
        self.timeline.add(Party.TRAINER, "Ping", count=count)
        self.pings += count
        if self.completes and not self.released:
            self.pings_after_complete += count

    def _on_complete(self) -> None:
        self.timeline.add(Party.TRAINER, "Complete")
        if self._partial and not self.completes:
            got = f"Complete came after {len(self._partial)} of {len(self.game.snapshots)} networks"
            self.fail(
                "END-BETWEEN-SETS", f"network {len(self._partial)}", got, "the game is left with a mixed set"
            )
        self.completes += 1
        self.completed_at = self.completed_at or time.perf_counter()

    def _check_id(self, network_id: int) -> None:
        if network_id != len(self._partial) and not self.completes:
            self.timeline.add(Party.TRAINER, f"network {network_id}")
            raise Broken(wrong_id(len(self._partial), network_id))

    def _on_network(self, network_id: int, snapshot: bytes, version: int = NO_VERSION) -> None:
        self._check_id(network_id)
        label = f"network {network_id}" + (f", version {version}" if version != NO_VERSION else "")
        self.timeline.add(Party.TRAINER, label, len(snapshot))
        if self.completes:
            self._after_complete(network_id, snapshot)
            return
        if not self._partial:
            # One set too many puts every later one ahead of its buffer as well.
            self._queued |= self.config.method is Method.PPO and len(self.sets) >= self.buffers
        self._partial.append((snapshot, version))
        if len(self._partial) == len(self.game.snapshots):
            self._on_set()

    def _after_complete(self, network_id: int, snapshot: bytes) -> None:
        got = f"network {network_id} came after Complete"
        if self.config.method is Method.PPO and not self.released:
            self.note(
                "END-LAST-WORD",
                "nothing but Complete",
                got,
                "the engine is still reading, and the editor crashes on the id",
            )
        elif not self.sets or snapshot != self.sets[-1].snapshots[network_id]:
            self.note(
                "END-LAST-WORD",
                "the last networks before Complete",
                got,
                "the game has ended training, and never gets it",
            )

    def _on_set(self) -> None:
        snapshots, versions = zip(*self._partial, strict=True)
        for network_id, snapshot in enumerate(snapshots):
            network, findings = judge_snapshot(
                self.config, network_id, self.game.snapshots[network_id], snapshot
            )
            self.networks[network_id] = network or self.networks[network_id]
            for finding in findings:
                self.record(replace(finding, got=f"in set {len(self.sets) + 1}, {finding.got}"))
        if len(set(versions)) > 1 or (self.sets and versions[0] < self.version):
            got = f"set {len(self.sets) + 1} has the versions {list(versions)}, after {self.version}"
            self.note(
                "REPLY-VERSION",
                "one version for a set, never falling",
                got,
                "the echoed version no longer tells which set played",
            )
        if self._queued and not (self.sets and self.sets[-1].queued):
            got = f"set {len(self.sets) + 1} came after only {self.buffers} buffers"
            self.note(
                "REPLY-ONCE",
                "one set for each buffer",
                got,
                "it is queued: it answers a later buffer, or can trip the drain",
            )
        if self.sets:
            self.sets[-1] = replace(self.sets[-1], snapshots=())
        self.sets.append(ReceivedSet(snapshots, versions, self._queued, self._pause))
        self._partial, self._pause = [], 0.0
