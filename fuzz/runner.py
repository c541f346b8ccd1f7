"""Acts out generated conversations against a trainer, side by side, with a launch for each."""

import math
import statistics
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from lakit.codec import Method
from lakit.codec.schemas import observations
from lakit.conformance.converse import converse
from lakit.conformance.judge.thresholds import INSTANT_S
from lakit.conformance.probe.base import MOMENT_S, Outcome, Player, Probe
from lakit.conformance.probe.referee import Referee, named_for, with_other_weights
from lakit.conformance.probe.socket_probe import Pacing, SocketProbe
from lakit.conformance.target import Target
from lakit.engine.game import Game
from lakit.fuzz.conversation import Buffer, Conversation, Team
from lakit.fuzz.hostile import MALFORMATIONS, provoke
from lakit.fuzz.traits import THIRD_TEAM, team_key
from lakit.processes.registry import Group

_PACINGS = {"fields": Pacing.FIELDS, "split": Pacing.DRIBBLE, "joined": Pacing.JOINED}
_CONFIG_GAP_S = 0.04
_TICK_S = 0.25
"""The probe's clock can be this far behind."""
_CLONING_S = 2.0
_SHORTEST_WAIT_S = 1.0
_TIMES_THE_USUAL = 3
_IDLE_SHARE = 0.1
"""The share of a core above which a trainer is computing. Polling for input takes less."""
_LOOKAHEAD = 3
"""For each job, how many conversations may begin while an earlier one is unfinished."""
_LONGEST_IN_LAUNCHES = 40


@dataclass
class Trial:
    """A conversation to hold, and afterwards what was found in it."""

    conversation: Conversation
    """Afterwards without the buffers that a fatal finding, or a long one's end, kept from being sent."""
    is_long: bool = False
    """It ends once it has repaid its launch, with however many buffers are left."""
    outcome: Outcome = field(default_factory=Outcome)
    refused: str = ""
    """The key of the trait for the team that the trainer has cleanly refused."""


class ConversationRunner:
    def __init__(self, target: Target, jobs: int, timeout_scale: float) -> None:
        self.target, self.timeout_scale = target, timeout_scale
        self.jobs = jobs if target.command else 1
        self.waits: list[float] = []
        """For each conversation that got an answer, the longest that the trainer took to start or answer."""

    def hold(
        self,
        trials: Iterable[Trial],
        *,
        until: float = math.inf,
        hurried: bool = False,
        on_wait: Callable[[], object] = lambda: None,
    ) -> Generator[Trial, None, None]:
        """Side by side, each as soon as a job is free. Closing the generator ends those that are under way.

        Trials come in the order given, so that no race decides which failure is first. Only a long one
        comes whenever it ends. Once `time.monotonic()` has passed `until`, each stops after its present
        buffer. `hurried` cuts the timeouts to what this trainer has needed so far.
        """
        rest = iter(trials)
        hurried &= bool(self.waits and self.target.command)  # an attached trainer needs time to restart
        usual_s = statistics.median(self.waits) if hurried else math.inf
        in_order, long = list[Future[Trial]](), list[Future[Trial]]()
        with ThreadPoolExecutor(self.jobs, "lakit-fuzz") as pool, closing(Group()) as launches:
            while True:
                running = [future for future in in_order + long if not future.done()]
                has_room = len(running) < self.jobs and len(in_order) < _LOOKAHEAD * self.jobs
                if due := next((future for future in in_order[:1] + long if future not in running), None):
                    (long if due in long else in_order).remove(due)
                    yield due.result()
                elif has_room and (trial := next(rest, None)):
                    future = pool.submit(self._hold, _Script(trial, until, usual_s), launches)
                    (long if trial.is_long else in_order).append(future)
                elif running:
                    wait(running, 0.2, FIRST_COMPLETED)  # on Windows, Ctrl-C cannot break an endless wait
                    on_wait()
                else:
                    return

    def _hold(self, script: "_Script", launches: Group) -> Trial:
        c, short_s = script.trial.conversation, max(_SHORTEST_WAIT_S, _TIMES_THE_USUAL * script.usual_s)
        outcome = converse(
            self.target,
            c.game(),
            script,
            transport=c.transport,
            launch={"folder": c.folder, "logging": c.logging, "group": launches},
            more_follow=True,
            timeout_scale=min(short_s / c.release.timing.default_timeout_s, self.timeout_scale),
            seed=c.seed,
        )
        if outcome.sets and script.waits:
            self.waits.append(max(script.waits))
        if outcome.fatal or script.trial.is_long:
            # Over a socket the next buffer may be what meets the trainer's end, so one is spared.
            c = replace(c, buffers=c.buffers[: outcome.buffers + 1])
        refused = ""
        if outcome.unsupported and script.begun:
            refused = THIRD_TEAM if len(script.begun) > 1 else team_key(script.begun[0])
        return Trial(c, script.trial.is_long, outcome, refused)


def has_repaid_its_launch(answers: Sequence[float]) -> bool:
    """Whether a long conversation should end. `answers` has the seconds from the launch to each answer.

    If a launch costs as much as N buffers, the conversation lasts as long as N launches, up to a limit.
    """
    launch_s, passed_s = answers[0], answers[-1]
    buffer_s = (passed_s - launch_s) / max(len(answers) - 1, 1)
    return passed_s > _LONGEST_IN_LAUNCHES * launch_s or passed_s * buffer_s > launch_s**2


@dataclass
class _Script:
    """Acts out one conversation through a probe."""

    trial: Trial
    until: float
    usual_s: float
    waits: list[float] = field(default_factory=list)
    """How long the trainer took to start, and for each answer."""
    begun: list[Team] = field(default_factory=list)
    """The further teams that have begun."""

    def __call__(self, probe: Probe) -> None:
        c = self.trial.conversation
        probe.newline = "\r\n" if c.crlf else "\n"
        probe.edit = _add_unknown_keys if c.unknown_keys else None
        *earlier, last = c.buffers
        spoils_opening = c.malformed and MALFORMATIONS[c.malformed].in_opening
        answered = earlier if c.malformed or c.stop == "waiting" else c.buffers
        if not (spoils_opening or self._play(probe, answered)):
            return
        if c.malformed:
            provoke(probe, c.malformed, last.played(probe.game, probe.networks), Random(c.seed))
            return
        if c.stop == "waiting":
            _send(probe, last)
        elif c.method is not Method.PPO and not c.stop:
            probe.wait_until(lambda: probe.seen.ending.completes, _CLONING_S)
        else:
            probe.listen(MOMENT_S)
        if c.stop and not probe.seen.ending.completes and probe.launch.process:
            probe.send_stop()
            probe.await_exit()

    def _play(self, probe: Probe, buffers: Sequence[Buffer]) -> bool:
        """Opens the conversation and exchanges these buffers. Returns whether it goes on after them."""
        referee, answers = Referee(probe), []
        with self._timed(probe):
            _open(probe, self.trial.conversation.opening)
        for player, buffer in self._turns(referee, buffers):
            with referee.turn_of(player):
                _send(player, buffer)
                with self._timed(player.probe):
                    _give_up_if_idle(player.probe, max(_SHORTEST_WAIT_S, self.usual_s))
                    answer = player.await_answer()
            if answer is None:
                probe.finish(2 * INSTANT_S)
                return False
            answers.append(probe.now())
            if time.monotonic() > self.until or (self.trial.is_long and has_repaid_its_launch(answers)):
                return False
        return True

    def _turns(self, referee: Referee, buffers: Sequence[Buffer]) -> Iterator[tuple[Player, Buffer]]:
        """Every team's buffers in the order of sending. A further team begins here when its time has come."""
        for number, buffer in enumerate(buffers):
            for team in self.trial.conversation.teams:
                if min(team.begins, len(buffers) - 1) == number:
                    self.begun.append(team)
                    referee.begin(_game_of(team, referee.probe.game, len(self.begun)), shared=team.shared)
            for index, (team, player) in enumerate(zip(self.begun, referee.players[1:], strict=True), 1):
                lengths = buffer.lengths if team.mirrored else Buffer.lengths
                for _ in range(team.pace[(number - min(team.begins, number)) % len(team.pace)]):
                    yield player, Buffer(lengths, buffer.pacing, seed=index + player.team.buffers)
            yield referee.probe, buffer

    @contextmanager
    def _timed(self, probe: Probe) -> Iterator[None]:
        began = probe.clock.now()
        yield
        self.waits.append(probe.clock.now() - began + _TICK_S)


def _game_of(team: Team, first: Game, number: int) -> Game:
    unlike = Conversation(release=first.config.release, observation=observations.Continuous(11), memory=2)
    return named_for(with_other_weights(first if team.mirrored else unlike.game(), number), f"Team{number}Of")


def _give_up_if_idle(probe: Probe, limit_s: float) -> None:
    """Cuts the timeout short once the trainer has used no CPU for `limit_s`: no answer is coming."""
    seen, process, busy_at = probe.seen, probe.launch.process, probe.clock.now()
    if process is None or limit_s >= seen.timeout:
        return
    while probe.clock.now() - busy_at < limit_s:
        before = process.cpu_seconds()
        if probe.wait_until(lambda: seen.ending.completes or not (seen.is_waiting and seen.is_live), _TICK_S):
            return
        if process.cpu_seconds() - before > _IDLE_SHARE * _TICK_S:
            busy_at = probe.clock.now()
    probe.thresholds.silence_s = limit_s


def _open(probe: Probe, pacing: str) -> None:
    probe.connect()
    if isinstance(probe, SocketProbe):
        probe.pacing = _PACINGS[pacing]
        if pacing == "split":
            probe.send_config_in_pieces(_CONFIG_GAP_S)
            probe.send_networks()
    probe.begin()


def _send(player: Player, buffer: Buffer) -> None:
    probe, experience = player.probe, buffer.played(player.game, player.networks)
    if isinstance(probe, SocketProbe):
        if buffer.pacing != "joined":
            probe.flush()
        probe.pacing = _PACINGS[buffer.pacing]
    player.send_experience(experience)


def _add_unknown_keys(document: dict[str, Any]) -> None:
    for node in (document, *document.get("Networks", ()), *document.get("ReplayBuffers", ())):
        node["FromALaterRelease"] = {"Enabled": True, "Levels": [1, 0.5]}
