"""The part of a probe that is the same on both transports: what a game does, and its waits."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lakit.codec import Config, Experience, Limits, Party, Snapshot, parse_snapshot
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.order import State
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken, Finding, Moment, Unsupported, breach
from lakit.conformance.judge.judging import Judge
from lakit.conformance.judge.state import ReceivedSet
from lakit.conformance.judge.thresholds import EXIT_S, LINGER_S, RELEASE_S, Thresholds
from lakit.conformance.launching.launch import TrainerLaunch
from lakit.conformance.probe.cpu import FairClock
from lakit.engine.game import Game

EPISODES = (5, 9, 2, 12, 7)
"""The lengths in a buffer whose shape does not matter."""
MOMENT_S = 0.02
"""For a byte too many after a set."""

_PROGRESS_S = 30.0
_SUSPICIOUS_S = 3.0
_SAMPLE_S = 2.5
"""Past the longest silence that passes without a warning."""
_AFTERMATH_S = 0.3
"""What follows a fatal finding shows its cause and its effect."""


@dataclass(frozen=True)
class Outcome:
    """What a stretch of a conversation showed."""

    findings: Mapping[str, Finding] = field(default_factory=dict)
    fatal: Finding | None = None
    """The finding that broke the conversation off."""
    unsupported: str | None = None
    confirmed: Collection[str] = ()
    evidence: tuple[str, ...] = ()
    timeline: tuple[Moment, ...] = ()
    output: str = ""
    """The trainer's last lines, if there are findings."""
    after: tuple[str, ...] = ()
    """The cases that shared its launch."""
    log: Sequence[tuple[float, events.Event]] = ()


class Probe(ABC):
    """One conversation. Any wait raises `Broken` once the judge has found that it cannot go on.

    `undisturbed` says that nobody else will ask the trainer to stop.
    """

    def __init__(
        self,
        launch: TrainerLaunch,
        game: Game,
        *,
        timeout_scale: float = 1.0,
        seed: int = 0,
        limits: Limits = DEFAULT_LIMITS,
        undisturbed: bool = True,
        keep_log: bool = False,
    ) -> None:
        self.launch, self.game, self.timeout_scale = launch, game, timeout_scale
        self.rng = np.random.default_rng(seed)
        self.clock = FairClock(launch.process)
        self.thresholds = Thresholds(timeout_scale)
        self.judge = Judge([Party.TRAINER], game.config.release, limits, self.thresholds)
        self.seen = self.judge.conversation
        self.gives_up: Callable[[Finding], bool] = lambda finding: True
        """Whether a fatal finding really ends the conversation."""
        self.log: list[tuple[float, events.Event]] | None = [] if keep_log else None
        self.confirmed: set[str] = set()
        """Requirements that have been met for good, whatever breaks later."""
        self.evidence: list[str] = []
        self.edit: Callable[[dict[str, Any]], object] | None = None
        """Changes each JSON object of the config before it is written."""
        self.newline = "\n"
        self.on_progress: Callable[[str], object] = lambda words: None
        self.warns_early = False
        """The first sign of trouble gets a line at once, since its verdict can take many seconds."""
        self._progress_due = 0.0
        self.begun = False
        self.last_buffers: deque[Experience] = deque(maxlen=2)
        self._began = time.perf_counter()
        self._held_up_s = 0.0
        self._sets_taken = 0
        self.observe(events.Started(launch.controls is not None, launch.process is not None, undisturbed))

    @property
    def config(self) -> Config:
        return self.game.config

    @property
    def networks(self) -> list[Snapshot]:
        """The newest that are fit to play with."""
        return [
            self.seen.team.playable.get(network_id, own) for network_id, own in enumerate(self._own_networks)
        ]

    @cached_property
    def _own_networks(self) -> list[Snapshot]:
        return [parse_snapshot(snapshot, self.seen.limits) for snapshot in self.game.snapshots]

    def now(self) -> float:
        return time.perf_counter() - self._began

    def progress(self, words: str) -> None:
        """Says how far a long script has come. It may be called at any rate."""
        if self.now() >= self._progress_due:
            self._progress_due = self.now() + _PROGRESS_S
            self.on_progress(words)

    def observe(self, event: events.Event, at: float | None = None) -> None:
        at = self.now() if at is None else at
        self.clock.now()
        held_up, self._held_up_s = self.clock.held_up_s - self._held_up_s, self.clock.held_up_s
        for each in [events.HeldUp(held_up)] * (held_up > 0) + [event]:
            self.judge.take(at, each)
            if self.log is not None:
                if self.log and each == self.log[-1][1] == events.Quiet():
                    self.log.pop()
                self.log.append((at, each))

    def perform(self, script: Callable[[Any], object]) -> Outcome:
        """Runs `script(self)`, and gives what was found meanwhile."""
        judge, unsupported = self.judge, None
        judge.findings.clear()
        self.confirmed, self.evidence = set(), []
        try:
            script(self)
        except Broken as broken:
            judge.record(broken.finding)
            judge.fatal = broken.finding
        except Unsupported as reason:
            unsupported = str(reason)
        judge.conclude()
        process = self.launch.process  # the script may have launched another
        return Outcome(
            dict(judge.findings),
            judge.fatal,
            unsupported,
            self.confirmed | ({"LAUNCH-READY"} if self.seen.link.ready else set()),
            tuple(self.evidence),
            self.seen.timeline.take(),
            process.output_tail() if process and judge.findings else "",
            log=tuple(self.log or ()),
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

    def buffer(self, lengths: Sequence[int] | None = None) -> Experience:
        lengths = self.game.fitted(EPISODES) if lengths is None else lengths
        return self.game.play(self.networks, lengths, self.rng)

    def send_experience(self, experience: Experience) -> None:
        """With the version that an engine would echo."""
        self.begin()
        if self.seen.has_begun:  # or else its opening is held back, to go in one write with this
            self._pump(0)  # what has come by now came while the game played
        self.last_buffers.append(replace(experience, version=self.seen.version))
        self._write_experience(self.last_buffers[-1])

    def exchange(self, experience: Experience | None = None) -> ReceivedSet:
        """Send a buffer, and wait for a set."""
        self.send_experience(experience or self.buffer())
        if (answer := self.await_answer()) is None:
            raise Unsupported("the trainer has completed its training")
        return answer

    def hurry(self, experience: Experience) -> None:
        """An exchange among thousands."""
        self.exchange(experience)

    def sample(self, experience: Experience) -> bool:
        """Send a buffer that may take long to learn from. Gives False once the trainer has shown that it
        keeps the game waiting properly, and True for an answer before that."""
        seen, sets = self.seen, len(self.seen.team.sets)
        self.send_experience(experience)
        self._await(
            lambda: (
                len(seen.team.sets) > sets
                or seen.ending.completes
                or seen.time.heard_at > seen.time.buffer_at + _SAMPLE_S
            )
        )
        if is_answered := bool(
            len(seen.team.sets) > sets or seen.ending.completes or seen.is_inside_set or seen.link.offer
        ):
            self.await_answer()
        return is_answered

    def await_answer(self) -> ReceivedSet | None:
        """The next set, or None for Complete."""
        seen = self.seen
        if seen.is_ppo:
            self._await(
                lambda: (
                    seen.ending.completes
                    or not (seen.is_waiting or (seen.reply.is_draining and seen.is_inside_set))
                )
            )
        else:
            self._await(lambda: len(seen.team.sets) > self._sets_taken or seen.ending.completes)
        is_new, self._sets_taken = len(seen.team.sets) > self._sets_taken, len(seen.team.sets)
        return seen.team.sets[-1] if seen.team.sets and (is_new or not seen.ending.completes) else None

    def finish(self, linger_s: float = LINGER_S) -> None:
        """End as a game does: with Stop, or after Complete by reading until the engine would be released.

        The game stays for `linger_s` after Complete, as one whose frame is slow would.
        """
        seen = self.seen
        self.listen(MOMENT_S)
        if not seen.ending.completes:
            self.send_stop()
            return
        while self.now() < seen.time.completed_at + linger_s and not seen.has_exited:
            self._pump(0.001)
        self._await_verdict(lambda: seen.is_released or seen.order.state is not State.COMPLETED, RELEASE_S)
        self.terminate()

    def await_exit(self) -> bool:
        """Once the game has left. Whether a launched trainer has exited in time."""
        if self.launch.process:
            self._await_verdict(lambda: self.seen.has_exited, EXIT_S)
        return self.seen.has_exited

    def die(self) -> None:
        """The game's process ends without a word. The launch must have been made with `own_parent`."""
        assert self.launch.process
        self.observe(events.Died())
        self.terminate()  # first, as Linux does: a trainer may watch its parent only while connected
        self.launch.process.kill_parent()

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
        end = self.now() + seconds
        while self.now() < end:
            self._pump()

    # For the transports.

    @abstractmethod
    def _write_experience(self, experience: Experience) -> None: ...

    @abstractmethod
    def _read(self, wait: float) -> bool:
        """Observe what has come, and Quiet if that was all. If nothing has, wait this long and give False."""

    def _await(self, condition: Callable[[], object]) -> None:
        """A wait that the judge ends, if the trainer does not."""
        while not condition():
            was_live = self.seen.is_live
            self._pump()
            if not was_live and not condition():
                raise Broken(
                    breach("REPLY-EACH", "an answer", self.seen.ending.trainer_left or "the game has left")
                )

    def _await_verdict(self, condition: Callable[[], object], limit_s: float) -> None:
        """For as long as the judge allows, and a little longer."""
        self.wait_until(condition, limit_s * self.timeout_scale + 0.3)

    def _pump(self, wait: float = 0.002) -> None:
        self._look(wait)
        judge, seen = self.judge, self.seen
        if self.warns_early and seen.team.buffers:
            self._warn()
        if judge.fatal and not self.gives_up(judge.fatal):
            judge.fatal = None
        if judge.fatal or (seen.trainer.lost_at is not None and Party.TRAINER not in seen.losses):
            end = self.now() + _AFTERMATH_S
            while self.now() < end and not seen.has_exited:
                self._look(0.01)
            judge.conclude()
            if judge.fatal:
                raise Broken(judge.fatal)

    def _warn(self) -> None:
        seen, limit = self.seen, _SUSPICIOUS_S * self.timeout_scale
        if finding := next(iter(self.judge.findings.values()), None):
            self.progress(finding.got)
        elif seen.is_waiting and seen.time.fair - seen.time.buffer_at > limit:
            self.progress(f"buffer {seen.team.buffers} has had no whole answer for {limit:g} s")

    def _look(self, wait: float) -> None:
        if self.launch.closed:
            raise InterruptedError("the run was interrupted")
        process = self.launch.process
        is_dead = process is not None and not process.alive  # before reading, so that its last words count
        if not self._read(wait) and is_dead:
            self._observe_exit()

    def _observe_exit(self) -> None:
        if self.launch.process and not self.seen.has_exited:
            self.observe(events.Exited(self.launch.process.exit_code))
