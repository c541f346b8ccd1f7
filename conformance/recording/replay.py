"""Plays a recorded game to a trainer. The probe holds the conversation and judges the replies."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lakit.aliases.arguments import renamed
from lakit.codec import Method, PPOSettings, ProtocolError, Release, Transport
from lakit.conformance.games import SampleGame
from lakit.conformance.launching import Target, TrainerLaunch
from lakit.conformance.probe import Broken, Finding, Probe, ReceivedSet, open_probe
from lakit.conformance.recording.comparing import Distance, distance
from lakit.conformance.recording.script import Script, Turn
from lakit.conformance.recording.translation import (
    losses,
    restore_keys,
    translate_config,
    translate_experience,
)

_RELEASE_S = 5.0
_GRACE_S = 5.0
_AFTERMATH_S = 0.1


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
    """A launched trainer's last lines, if the conversation broke off."""


@renamed(patience_s="max_wait_s")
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
        if lost := losses(self.script, self.release, self.transport):
            raise ProtocolError(
                f"engine {self.release.name} over {self.transport} cannot carry this recording: "
                f"it would lose {', '.join(lost)}"
            )
        if self.tolerance is not None and not any(map(self._is_comparable, self.script.turns())):
            cloning = self.script.config.method is Method.CLONING
            needed = "cloning that ran to Complete" if cloning else "an answer of the trainer"
            raise ProtocolError(f"there is nothing to compare with: the recording does not hold {needed}")

    def run(self, target: Target, on_exchange: Callable[[Exchange], object] = lambda e: None) -> ReplayResult:
        """Raises LaunchError for a trainer that cannot be started at all."""
        recorded, result = self.script.config, ReplayResult()
        config = translate_config(recorded, self.release)
        usual = self.release.timing.default_timeout_s
        with TrainerLaunch(target, self.release, self.transport, config.method) as launch:
            probe = open_probe(
                launch,
                SampleGame(config, self.script.snapshots),
                timeout_scale=(self.timeout_s or usual) / usual,
            )
            probe.answer_limit = self.max_wait_s / probe.timeout_scale
            probe.edit = lambda document: restore_keys(document, recorded, self.release)
            try:
                for turn in self.script.turns():
                    result.exchanges.append(self._exchange(probe, turn, result.differences))
                    on_exchange(result.exchanges[-1])
                    if probe.completes or config.method is Method.CLONING:
                        break
                self._end(probe)
            except Broken as broken:
                probe.findings[broken.finding.requirement], result.broken_off = broken.finding, True
            if launch.process:
                launch.process.wait(0.5 if result.broken_off else _GRACE_S)  # it may be saving its work
                result.trainer_output = launch.process.output_tail() if result.broken_off else ""
        result.findings = list(probe.findings.values())
        return result

    def _is_comparable(self, turn: Turn) -> bool:
        """When a cloning trainer sends its sets is a matter of timing, so only the final one is compared."""
        if self.script.config.method is Method.CLONING:
            return turn.completed and turn.answer is not None
        return turn.completed or turn.answer is not None

    def _exchange(self, probe: Probe, turn: Turn, differences: list[str]) -> Exchange:
        experience = translate_experience(turn.experience, probe.config)
        probe.send_experience(experience)
        began = time.perf_counter()
        answer = probe.await_answer()
        if probe.config.method is Method.CLONING:
            while answer and (turn.completed or len(probe.sets) < turn.sets) and probe.await_answer():
                pass
            answer = probe.sets[-1] if probe.sets else None
        exchange = Exchange(
            experience.episode_count,
            experience.step_count,
            "set" if answer else "Complete",
            time.perf_counter() - began,
        )
        if answer is None and turn.answer:
            _judge_early_complete(probe)
        if self.tolerance is None or not self._is_comparable(turn):
            return exchange
        found = self._compare(probe, turn, answer)
        if found.value > self.tolerance:
            differences.append(f"buffer {probe.buffers}: {found.place}")
        return replace(exchange, distance=found)

    def _compare(self, probe: Probe, turn: Turn, answer: ReceivedSet | None) -> Distance:
        if answer and turn.answer:
            return distance(probe.config, turn.answer, answer.snapshots)
        if answer or turn.answer:
            now, was = ("a set", "Complete") if answer else ("Complete", "a set")
            return Distance(float("inf"), f"the answer is {now}, and was {was}")
        return Distance(0.0)

    def _end(self, probe: Probe) -> None:
        if not probe.completes:
            probe.listen(_AFTERMATH_S)  # for a byte too many after the last set
            probe.send_stop()
            return
        if not probe.wait_until(lambda: probe.released, _RELEASE_S * probe.timeout_scale):
            got = f"the trainer neither repeated Complete nor left for {_RELEASE_S * probe.timeout_scale:g} s"
            probe.note("END-RELEASE", "a Complete for each network", got, "the editor stays frozen")
        if probe.pings_after_complete:
            probe.note(
                "END-LAST-WORD", "only Complete", "a Ping came after Complete", "the editor stays frozen"
            )
        probe.terminate()


def _judge_early_complete(probe: Probe) -> None:
    """Another trainer may count updates in its own way, but not skip a buffer that they clearly need."""
    settings = probe.config.settings
    done = probe.buffers * settings.iterations_per_gather if isinstance(settings, PPOSettings) else 0
    if done < settings.iteration_num:
        got = f"buffer {probe.buffers} got Complete and no set, with IterationNum at {settings.iteration_num}"
        probe.note("REPLY-EACH", "a set of networks", got, "training ends early")
