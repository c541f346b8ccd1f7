"""Plays a recorded game to a trainer. The probe holds the conversation."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lakit.codec import Method, ProtocolError, Release, Transport
from lakit.conformance.converse import open_probe
from lakit.conformance.judge.findings import Finding
from lakit.conformance.judge.state import ReceivedSet
from lakit.conformance.launching.launch import TrainerLaunch
from lakit.conformance.launching.target import Target
from lakit.conformance.probe.base import Probe
from lakit.conformance.recording.comparing import Distance, distance
from lakit.conformance.recording.script import Script, Turn
from lakit.conformance.recording.translation import (
    losses,
    restore_keys,
    translate_experience,
)


@dataclass(frozen=True)
class Exchange:
    episodes: int
    steps: int
    answer: str
    """`set` or `Complete`."""
    turnaround_s: float
    distance: Distance | None = None
    """From the recorded answer, if they are compared and there is one."""


@dataclass
class ReplayResult:
    exchanges: list[Exchange] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    broken_off: bool = False
    trainer_output: str = ""
    """A launched trainer's last lines, if there are findings."""


@dataclass(frozen=True)
class Replay:
    """Making one raises ProtocolError if the release or the transport would lose something."""

    script: Script
    release: Release
    transport: Transport = Transport.SOCKET
    tolerance: float | None = None
    """None: the replies are judged, but not compared with the recorded ones."""
    timeout_s: float | None = None
    """How long the trainer may be silent. None: as long as the engine allows."""
    max_wait_s: float = 600.0
    """How long an answer may take, pings or not."""

    def __post_init__(self) -> None:
        self.script.game.as_release(self.release)  # which refuses a release that cannot run it
        if lost := losses(self.script, self.release, self.transport):
            raise ProtocolError(
                f"engine {self.release.name} over {self.transport} cannot carry this recording: "
                f"it would lose {', '.join(lost)}"
            )
        if self.tolerance is not None and not any(map(self._is_comparable, self.script.turns())):
            cloning = self.script.config.method is not Method.PPO
            needed = "cloning that ran to Complete" if cloning else "an answer of the trainer"
            raise ProtocolError(f"there is nothing to compare with: the recording does not hold {needed}")

    def run(self, target: Target, on_exchange: Callable[[Exchange], object] = lambda e: None) -> ReplayResult:
        """Raises LaunchError for a trainer that cannot be started at all."""
        recorded, result = self.script.config, ReplayResult()
        game = self.script.game.as_release(self.release)
        config = game.config

        def converse(probe: Probe) -> None:
            probe.thresholds.silence_s, probe.thresholds.answer_s = self.timeout_s, self.max_wait_s
            probe.edit = lambda document: restore_keys(document, recorded, self.release)
            for turn in self.script.turns():
                result.exchanges.append(self._exchange(probe, turn, result.differences))
                on_exchange(result.exchanges[-1])
                if probe.seen.ending.completes or not probe.seen.is_ppo:
                    break
            probe.finish()
            probe.await_exit()  # it may be saving its work

        with TrainerLaunch(target, self.release, self.transport, config.method) as launch:
            outcome = open_probe(launch, game, limits=self.script.recording.limits).perform(converse)
        result.findings, result.trainer_output = list(outcome.findings.values()), outcome.output
        result.broken_off = outcome.fatal is not None
        return result

    def _is_comparable(self, turn: Turn) -> bool:
        """When a cloning trainer sends its sets is a matter of timing, so only the final one is compared."""
        if self.script.config.method is not Method.PPO:
            return turn.completed and turn.answer is not None
        return turn.completed or turn.answer is not None

    def _exchange(self, probe: Probe, turn: Turn, differences: list[str]) -> Exchange:
        experience = translate_experience(turn.experience, probe.config)
        probe.send_experience(experience)
        began = time.perf_counter()
        answer = probe.await_answer()
        if probe.config.method is not Method.PPO:
            while (
                answer and (turn.completed or len(probe.seen.team.sets) < turn.sets) and probe.await_answer()
            ):
                pass
            answer = probe.seen.team.sets[-1] if probe.seen.team.sets else None
        exchange = Exchange(
            experience.episode_count,
            experience.step_count,
            "set" if answer else "Complete",
            time.perf_counter() - began,
        )
        if self.tolerance is None or not self._is_comparable(turn):
            return exchange
        found = self._compare(probe, turn, answer)
        if found.value > self.tolerance:
            differences.append(f"buffer {probe.seen.team.buffers}: {found.place}")
        return replace(exchange, distance=found)

    def _compare(self, probe: Probe, turn: Turn, answer: ReceivedSet | None) -> Distance:
        if answer and turn.answer:
            return distance(probe.config, turn.answer, answer.snapshots)
        if answer or turn.answer:
            now, was = ("a set", "Complete") if answer else ("Complete", "a set")
            return Distance(float("inf"), f"the answer is {now}, and was {was}")
        return Distance(0.0)
