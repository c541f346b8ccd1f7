"""The part of a probe that is the same on both transports: what a game does, and its waits."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lakit.codec import Config, Control, Experience, InitialNetwork, Party, Snapshot
from lakit.codec.config import Teams
from lakit.codec.forks import with_fork_values
from lakit.codec.order import State
from lakit.conformance.judge import events
from lakit.conformance.judge.events import Event
from lakit.conformance.judge.findings import Broken, Finding, Moment, Unsupported, Verdict, breach, verdict_on
from lakit.conformance.judge.judging import Judge
from lakit.conformance.judge.numbers import Numbers
from lakit.conformance.judge.state import ReceivedSet, Team
from lakit.conformance.judge.thresholds import EXIT_S, LINGER_S, RELEASE_S, Thresholds
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.probe.cpu import FairClock
from lakit.engine.game import Game

EPISODES = (5, 9, 2, 12, 7)
"""The episode lengths of a buffer whose shape does not matter."""
MOMENT_S = 0.02
"""How long to keep reading after a set of networks, in case the trainer sends extra bytes."""
MAX_WAIT_S = 600.0
"""How long `play` and `replay` wait for an answer while the trainer pings."""

_PROGRESS_S = 30.0
_SUSPICIOUS_S = 3.0
_SAMPLE_S = 2.5
"""A little more than the longest silence that passes without a warning."""
_AFTERMATH_S = 0.3
"""How long to keep reading after a fatal finding, since what follows shows its cause and its effect."""


@dataclass(frozen=True)
class Outcome:
    """What happened during one script, and what the judge found in it."""

    findings: Mapping[str, Finding] = field(default_factory=dict)
    fatal: Finding | None = None
    """The finding that broke the conversation off."""
    unsupported: str | None = None
    """Why the script could not judge this trainer."""
    confirmed: Collection[str] = ()
    """Requirements that were met before anything broke."""
    evidence: tuple[str, ...] = ()
    timeline: tuple[Moment, ...] = ()
    output: str = ""
    """A launched trainer's last lines, if there are findings or it has failed."""
    after: tuple[str, ...] = ()
    """The cases that shared the script's launch."""
    events: Sequence[tuple[float, Event]] = ()
    """Every event with its time, if the probe was opened with `keep_log`."""
    trainer_failure: str = ""
    """The exit code and last line of a launched trainer that has failed."""
    buffers: int = 0
    sets: int = 0
    completed: bool = False
    numbers: Numbers | None = None
    """What the trainer has computed, if the script has collected that for a baseline."""

    def failures(self, strict: bool = False) -> list[Finding]:
        """The findings that fail a run: a fatal one, each MUST, and with `strict` each SHOULD."""
        return [
            f
            for f in self.findings.values()
            if f == self.fatal or verdict_on(f.requirement, strict=strict) is Verdict.FAIL
        ]


class Player:
    """Acts as one team of the game. `Probe.join` adds one, and a probe is its own first."""

    def __init__(self, probe: "Probe", game: Game) -> None:
        self.probe, self.game = probe, game
        self.begun = False

    @property
    def config(self) -> Config:
        return self.game.config

    @property
    def team(self) -> Team:
        """What the judge has seen of this team."""
        teams = (
            t for t in self.probe.seen.teams if t.config and t.config.network_ids == self.config.network_ids
        )
        return next(teams, Team())

    @property
    def networks(self) -> list[Snapshot]:
        """The newest networks that are fit to play with, in the order of their roles."""
        trained = self.team.playable
        own = zip(self.config.network_ids, self.game.networks.values(), strict=False)
        return [trained.get(network_id, network) for network_id, network in own]

    @property
    def by_role(self) -> dict[str, Snapshot]:
        return dict(zip(self.config.roles, self.networks, strict=True))

    def begin(self) -> None:
        """Connect, and send the config and the networks, unless that has been done."""
        if not self.begun:
            self.probe.connect()
            self.send_config()
            self.send_networks()

    def send_config(self) -> None:
        self.probe._write_config(self.config)

    def send_networks(self, count: int | None = None) -> None:
        """Send the initial networks, or the first `count`. Once the team has begun, they are sent again."""
        self.begun = True
        self.probe._write_networks(map(InitialNetwork, self.config.network_ids, self.game.snapshots[:count]))

    def buffer(self, lengths: Sequence[int] | None = None) -> Experience:
        lengths = self.game.fitted(EPISODES) if lengths is None else lengths
        return self.game.play(self.networks, lengths, self.probe.rng)

    def send_experience(self, experience: Experience) -> None:
        """Send a buffer, with the version that an engine would echo. A first buffer gets this team's id."""
        self.begin()
        probe, ids = self.probe, self.config.buffer_ids
        if probe.seen.has_begun:  # otherwise the opening is held back, to go in one write with the buffer
            probe._pump(0)  # what has come by now came while the game played
        buffer_id = experience.buffer_id or min(ids, default=0)
        experience = with_fork_values(replace(experience, buffer_id=buffer_id), self.config, probe.rng)
        probe.last_buffers.append(replace(experience, version=probe.seen.version))
        probe._write_experience(probe.last_buffers[-1])

    def await_answer(self) -> ReceivedSet | None:
        """The next set, or None for Complete."""
        is_new, sets = self.probe._await_set(), self.team.sets
        return sets[-1] if sets and (is_new or not self.probe.seen.ending.completes) else None

    def exchange(self, experience: Experience | None = None) -> ReceivedSet:
        """Send a buffer, and wait for a set."""
        self.send_experience(experience or self.buffer())
        if (answer := self.await_answer()) is None:
            raise Unsupported("the trainer has completed its training")
        return answer


class Probe(Player, ABC):
    """One communicator's conversation. Any wait raises `Broken` once the judge finds that it cannot go on.

    `undisturbed` says that nobody else will ask the trainer to stop. `keep_log` keeps every event.
    `slot` is the communicator's place among those of the game.
    """

    def __init__(
        self,
        launch: TrainerLaunch,
        game: Game,
        *,
        timeout_scale: float = 1.0,
        seed: int = 0,
        undisturbed: bool = True,
        keep_log: bool = False,
        slot: int = 0,
    ) -> None:
        super().__init__(self, game)
        self.launch, self.timeout_scale, self.slot = launch, timeout_scale, slot
        self.players: list[Player] = [self]
        """The teams on this communicator."""
        self.others: list[Probe] = []
        """The game's other communicators, whose findings count as this probe's."""
        self._patience: tuple[float | None, float, float] | None = None
        self.rng = np.random.default_rng(seed)
        self.clock = FairClock(launch.process)
        self.thresholds = Thresholds(timeout_scale)
        self.judge = Judge([Party.TRAINER], game.config.release, game.limits, self.thresholds)
        self.seen = self.judge.conversation
        self.gives_up: Callable[[Finding], bool] = lambda finding: True
        """Whether a fatal finding really ends the conversation."""
        self.log: list[tuple[float, Event]] | None = [] if keep_log else None
        self.confirmed: set[str] = set()
        """Requirements that have been met for good, whatever breaks later."""
        self.evidence: list[str] = []
        self.numbers: Numbers | None = None
        self.edit: Callable[[dict[str, Any]], object] | None = None
        """Changes each JSON object of the config before it is written."""
        self.newline = "\n"
        self.on_progress: Callable[[str], object] = lambda words: None
        self.warns_early = False
        """Whether to report the first sign of trouble as progress, since its verdict can take long."""
        self._progress_due = 0.0
        self.has_finished = False
        self.last_buffers: deque[Experience] = deque(maxlen=2)
        self._began = time.perf_counter()
        self._sets_taken = 0
        self.observe(events.Started(launch.controls is not None, launch.process is not None, undisturbed))

    @property
    def configs(self) -> Teams:
        return Teams(tuple(player.config for player in self.players))

    @property
    def communicators(self) -> list["Probe"]:
        return [self, *self.others]

    def join(self, game: Game, *, shared: bool) -> Player:
        """Another team, on this communicator if `shared` and otherwise on a new one to the same trainer.

        It sends nothing before its `begin` or its first buffer, and teams begin in the order of joining. As
        in an engine, send nothing for one team while another waits. Ending this probe ends every team.
        """
        if shared:
            config = self.configs.next_ids(game.config)
            self.players.append(Player(self, replace(game, config=config)))
            return self.players[-1]
        other = type(self)(
            self.launch,
            game,
            timeout_scale=self.timeout_scale,
            seed=int(self.rng.integers(2**31)),
            undisturbed=self.seen.link.start.undisturbed,
            slot=len(self.others) + 1,
        )
        other.edit, other.newline = self.edit, self.newline
        if self._patience:
            other.set_patience(*self._patience)
        self.others.append(other)
        return other

    def now(self) -> float:
        return time.perf_counter() - self._began

    def progress(self, words: str) -> None:
        """Reports how far a long script has come, at most twice a minute."""
        if self.now() >= self._progress_due:
            self._progress_due = self.now() + _PROGRESS_S
            self.on_progress(words)

    def observe(self, event: Event, at: float | None = None) -> None:
        at = self.now() if at is None else at
        self.clock.now()
        if (held_up := self.clock.held_up_s - self.seen.time.held_up_s) > 0:
            self._take(at, events.HeldUp(held_up))
        self._take(at, event)

    def _take(self, at: float, event: Event) -> None:
        self.judge.take(at, event)
        if self.log is not None:
            if self.log and event == self.log[-1][1] == events.Quiet():
                self.log.pop()
            self.log.append((at, event))

    def perform(self, script: Callable[[Any], object]) -> Outcome:
        """Runs `script(self)`, and gives what was found meanwhile."""
        judge, unsupported = self.judge, None
        for probe in self.communicators:
            probe.judge.findings.clear()
        self.confirmed, self.evidence = set(), []
        try:
            script(self)
        except Broken as broken:
            judge.record(broken.finding)
            judge.fatal = broken.finding
        except Unsupported as reason:
            unsupported = str(reason)
        judge.conclude()
        for other in self.others:
            for finding in other.judge.conclude():
                judge.record(finding)
        seen, process, failure = self.seen, self.launch.process, self.launch.failure()
        return Outcome(
            findings=dict(judge.findings),
            fatal=judge.fatal,
            unsupported=unsupported,
            confirmed=self.confirmed | ({"LAUNCH-READY"} if seen.link.ready else set()),
            evidence=tuple(self.evidence),
            timeline=seen.timeline.take(),
            output=process.output_tail() if process and (judge.findings or failure) else "",
            events=tuple(self.log or ()),
            trainer_failure=failure,
            buffers=sum(probe.seen.buffers for probe in self.communicators),
            sets=sum(probe.seen.sets for probe in self.communicators),
            completed=bool(seen.ending.completes),
            numbers=self.numbers,
        )

    def set_patience(self, silence_s: float | None, answer_s: float, start_s: float = 0.0) -> None:
        """Sets how long to wait for a silent trainer, and for the answer of one that pings.

        Without `silence_s`, that is `start_s` until the first set, and at least the engine's timeout.
        A silence that an editor would not have survived is a finding, however long the probe waits.
        """
        seen, self.thresholds.answer_s = self.seen, answer_s
        self._patience = (silence_s, answer_s, start_s)
        if silence_s and silence_s < seen.timeout:
            self.thresholds.silence_s = silence_s

        def gives_up(finding: Finding) -> bool:
            allowed = silence_s or (0.0 if seen.team.sets else start_s)
            untaken_since = seen.link.untaken_since if Control.ExperienceSignal in seen.link.raised else None
            waited = max(seen.silence, seen.time.fair - (untaken_since or seen.time.fair))
            return not finding.needs_retry or waited > allowed or seen.time.stalled_s > seen.max_wait

        self.gives_up = gives_up

    # What a game does.

    @abstractmethod
    def connect(self) -> None:
        """Connect to the trainer, unless that has been done."""

    @abstractmethod
    def terminate(self) -> None:
        """Close the socket, or free the regions."""

    def send_stop(self) -> None:
        """Stop on every communicator, and terminate at once as the engine does."""
        self.stop_others()
        self._write_stop()
        self.terminate()
        self.has_finished = True

    def stop_others(self) -> None:
        for other in self.others:
            if not other.has_finished:
                other.send_stop()

    def hurry(self, experience: Experience) -> None:
        """Like `exchange`, but as fast as the transport allows. For runs of thousands of buffers."""
        self.exchange(experience)

    def sample(self, experience: Experience) -> bool:
        """Send a buffer that may take long to learn from, and wait only until the trainer has pinged a while.

        Returns whether the answer came before that.
        """
        seen, sets = self.seen, self.seen.sets

        def has_come() -> bool:
            return bool(seen.sets > sets or seen.ending.completes)

        self.send_experience(experience)
        self._await(lambda: has_come() or seen.time.heard_at > seen.time.buffer_at + _SAMPLE_S)
        if is_answered := bool(has_come() or seen.is_inside_set or seen.link.offer):
            self.await_answer()
        return is_answered

    def finish(self, linger_s: float = LINGER_S) -> None:
        """End as a game does: with Stop, or after Complete by reading until the engine would be released.

        The game stays for `linger_s` after Complete, as one whose frame is slow would.
        """
        for other in self.others:
            if not other.has_finished:
                other.finish(linger_s)
        seen = self.seen
        self.listen(MOMENT_S)
        if seen.ending.completes:
            while self.now() < seen.time.completed_at + linger_s and not seen.has_exited:
                self._pump(0.001)
            self._await_verdict(lambda: seen.is_released or seen.state is not State.COMPLETED, RELEASE_S)
            self.terminate()
            self.has_finished = True
        else:
            self.send_stop()

    @contextlib.contextmanager
    def until_exit(self) -> Iterator[None]:
        """After the block, finish and wait for a launched trainer to exit.

        The trainer gets that time after Ctrl-C too, to save its work, and after refusing the game with
        Complete, since its exit says why.
        """
        process = self.launch.process
        try:
            yield
        except Broken:
            if process and self.seen.ending.completes:
                self.terminate()
                process.wait(EXIT_S * self.timeout_scale)
            raise
        except KeyboardInterrupt:
            if process and self.seen.sets:
                self.send_stop()
                process.wait(EXIT_S * self.timeout_scale)
            raise
        self.finish()
        self.await_exit()

    def await_exit(self) -> bool:
        """After the game has left, wait for a launched trainer. Returns whether it has exited in time."""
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
    def _write_config(self, config: Config) -> None: ...

    @abstractmethod
    def _write_networks(self, networks: Iterable[InitialNetwork]) -> None: ...

    @abstractmethod
    def _write_experience(self, experience: Experience) -> None: ...

    @abstractmethod
    def _write_stop(self) -> None: ...

    @abstractmethod
    def _read(self, wait: float) -> bool:
        """Observe what has come, then Quiet if that was all. With nothing, wait so long and return False."""

    def _await_set(self) -> bool:
        """Waits for a set or Complete. Returns whether a set has come since the last call."""
        seen = self.seen

        def has_come() -> bool:
            if seen.is_ppo:
                return not (seen.is_waiting or (seen.reply.is_draining and seen.is_inside_set))
            return seen.sets > self._sets_taken

        self._await(lambda: seen.ending.completes or has_come())
        is_new, self._sets_taken = seen.sets > self._sets_taken, seen.sets
        return is_new

    def _await(self, condition: Callable[[], object]) -> None:
        """A wait that the judge ends, if the trainer does not."""
        while not condition():
            was_live = self.seen.is_live
            self._pump()
            if not was_live and not condition():
                got = self.seen.ending.trainer_left or "the game has left"
                raise Broken(breach("REPLY-EACH", "an answer", got))

    def _await_verdict(self, condition: Callable[[], object], limit_s: float) -> None:
        """Wait for as long as the judge allows, and a little longer."""
        self.wait_until(condition, limit_s * self.timeout_scale + 0.3)

    def _pump(self, wait: float = 0.002) -> None:
        self._look(wait)
        judge, seen = self.judge, self.seen
        if self.warns_early and seen.buffers:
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
        # A retry may take back a finding that rests on time, so that one waits for its verdict.
        if finding := next((f for f in self.judge.findings.values() if not f.needs_retry), None):
            self.progress(finding.got)
        elif seen.is_waiting and seen.time.fair - seen.time.buffer_at > limit:
            self.progress(f"waiting for the answer to buffer {seen.buffers}")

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
