"""Acts out generated conversations against a trainer, side by side, with a launch for each."""

import math
import statistics
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

from lakit.codec import Method
from lakit.codec.schemas import observations
from lakit.conformance.converse import converse
from lakit.conformance.judge.findings import Finding
from lakit.conformance.judge.thresholds import INSTANT_S
from lakit.conformance.probe.base import MOMENT_S, Player, Probe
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


class Long(NamedTuple):
    """A conversation that ends once it has repaid its launch, with however many buffers are left."""

    conversation: Conversation


@dataclass(frozen=True)
class Trial:
    """A conversation that has been held, and what was found in it."""

    conversation: Conversation
    """Without the buffers that a fatal finding, or a long one's end, kept from being sent."""
    findings: Mapping[str, Finding]
    fatal: Finding | None
    """The finding that broke the conversation off."""
    buffers: int
    output: str
    """The trainer's last lines, if there are findings."""
    is_long: bool = False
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
        conversations: Iterable[Conversation | Long],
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
        rest = iter(conversations)
        # An attached trainer needs the full wait, to be started again.
        usual_s = (
            statistics.median(self.waits) if hurried and self.waits and self.target.command else math.inf
        )
        in_order, long = list[Future[Trial]](), list[Future[Trial]]()
        with ThreadPoolExecutor(self.jobs, "lakit-fuzz") as pool, closing(Group()) as launches:
            while True:
                running = [future for future in in_order + long if not future.done()]
                has_room = len(running) < self.jobs and len(in_order) < _LOOKAHEAD * self.jobs
                if due := next((future for future in in_order[:1] + long if future not in running), None):
                    (long if due in long else in_order).remove(due)
                    yield due.result()
                elif has_room and (item := next(rest, None)):
                    future = pool.submit(self._hold, launches, item, until, usual_s)
                    (long if isinstance(item, Long) else in_order).append(future)
                elif running:
                    wait(running, 0.2, FIRST_COMPLETED)  # on Windows, Ctrl-C cannot break an endless wait
                    on_wait()
                else:
                    return

    def _hold(self, launches: Group, item: Conversation | Long, until: float, usual_s: float) -> Trial:
        is_long = isinstance(item, Long)
        conversation = item.conversation if isinstance(item, Long) else item
        game, waits = conversation.game(), list[float]()
        short_s = max(_SHORTEST_WAIT_S, _TIMES_THE_USUAL * usual_s)
        scale = min(short_s / conversation.release.timing.default_timeout_s, self.timeout_scale)
        began, answers = time.monotonic(), list[float]()

        def is_over() -> bool:
            answers.append(time.monotonic() - began)
            return time.monotonic() > until or (is_long and has_repaid_its_launch(answers))

        begun: list[Team] = []
        found = converse(
            self.target,
            game,
            lambda probe: _act_out(probe, conversation, is_over, usual_s, waits, begun),
            transport=conversation.transport,
            launch={"folder": conversation.folder, "logging": conversation.logging, "group": launches},
            more_follow=True,
            timeout_scale=scale,
            seed=conversation.seed,
        )
        if found.sets and waits:
            self.waits.append(max(waits))
        if found.fatal or is_long:
            # Over a socket the next buffer may be what meets the trainer's end, so one is spared.
            conversation = replace(conversation, buffers=conversation.buffers[: found.buffers + 1])
        refused = ""
        if found.unsupported and begun:
            refused = THIRD_TEAM if len(begun) > 1 else team_key(begun[0])
        return Trial(conversation, found.findings, found.fatal, found.buffers, found.output, is_long, refused)


def has_repaid_its_launch(answers: Sequence[float]) -> bool:
    """Whether a long conversation should end. `answers` has the seconds from the launch to each answer.

    If a launch costs as much as N buffers, the conversation lasts as long as N launches, up to a limit.
    """
    launch_s, passed_s = answers[0], answers[-1]
    buffer_s = (passed_s - launch_s) / max(len(answers) - 1, 1)
    return passed_s > _LONGEST_IN_LAUNCHES * launch_s or passed_s * buffer_s > launch_s**2


@contextmanager
def _timed(probe: Probe, waits: list[float]) -> Iterator[None]:
    began = probe.clock.now()
    yield
    waits.append(probe.clock.now() - began + _TICK_S)


def _act_out(
    probe: Probe,
    conversation: Conversation,
    is_over: Callable[[], bool],
    usual_s: float,
    waits: list[float],
    begun: list[Team],
) -> None:
    """`waits` gains the time of each answer, and `begun` each further team as it begins."""
    probe.newline = "\r\n" if conversation.crlf else "\n"
    probe.edit = _add_unknown_keys if conversation.unknown_keys else None
    *earlier, last = conversation.buffers
    malformed = conversation.malformed
    if not (malformed and MALFORMATIONS[malformed].in_opening):
        with _timed(probe, waits):
            _open(probe, conversation.opening)
        referee = Referee(probe)
        answered = earlier if malformed or conversation.stop == "waiting" else conversation.buffers
        for player, buffer in _turns(referee, conversation, answered, begun):
            with referee.turn_of(player):
                _send(player, buffer)
                with _timed(player.probe, waits):
                    _give_up_if_idle(player.probe, max(_SHORTEST_WAIT_S, usual_s))
                    answer = player.await_answer()
            if answer is None:
                probe.finish(2 * INSTANT_S)
            if answer is None or is_over():
                return
    if malformed:
        provoke(probe, malformed, last.played(probe.game, probe.networks), Random(conversation.seed))
        return
    if conversation.stop == "waiting":
        _send(probe, last)
    elif conversation.method is not Method.PPO and not conversation.stop:
        probe.wait_until(lambda: probe.seen.ending.completes, _CLONING_S)
    else:
        probe.listen(MOMENT_S)
    if conversation.stop and not probe.seen.ending.completes and probe.launch.process:
        probe.send_stop()
        probe.await_exit()


def _turns(
    referee: Referee, conversation: Conversation, buffers: Sequence[Buffer], begun: list[Team]
) -> Iterator[tuple[Player, Buffer]]:
    """Every team's buffers in the order of sending. Each further team begins here when its time has come."""
    for number, buffer in enumerate(buffers):
        for team in conversation.teams:
            if min(team.begins, len(buffers) - 1) == number:
                begun.append(team)
                referee.begin(
                    _game_of(team, conversation, referee.probe.game, len(begun)), shared=team.shared
                )
        for index, (team, player) in enumerate(zip(begun, referee.players[1:], strict=True), 1):
            lengths = buffer.lengths if team.mirrored else Buffer.lengths
            for _ in range(team.pace[(number - min(team.begins, number)) % len(team.pace)]):
                yield player, Buffer(lengths, buffer.pacing, seed=index + player.team.buffers)
        yield referee.probe, buffer


def _game_of(team: Team, conversation: Conversation, first: Game, number: int) -> Game:
    unlike = Conversation(release=conversation.release, observation=observations.Continuous(11), memory=2)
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
