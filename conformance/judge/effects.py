"""What the editor would have done, found by replaying the trainer's side into the engine stand-in.

The stand-in runs on its virtual clock. Time passes there only where the trainer is known to have been
quiet, so our own delays never count against it. Past the last event the trainer is taken to keep its
habits: it goes on pinging, or answers further buffers as it answered the last.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lakit.codec import CompletionMode, Config, Control, Experience, Party, Ping, ProtocolError, Stop
from lakit.conformance.judge import events
from lakit.conformance.judge.conversation import Conversation
from lakit.conformance.judge.state import Team
from lakit.conformance.judge.thresholds import PING_S
from lakit.engine.buffers import build_experience
from lakit.engine.stand_in import EngineCrash, EngineFreeze
from lakit.engine.stand_in.end import SharedMemoryEnd, SocketEnd
from lakit.engine.stand_in.loading import engine_load_check
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from lakit.engine.stand_in.scripted import ScriptedMemory, ScriptedSocket, VirtualClock

_MOST_BYTES, _MOST_SECONDS = 64 << 20, 3600.0
_EVENT_BYTES = 500
_MORE_ROUNDS = 4
_FROZEN_S = 60.0
_FRAME_S = 1 / 60
_LEAVING_S = 0.01
"""Delays a trainer's exit, so that the engine reads its last bytes first, as lakit did."""
_STALLED = (
    "no agent acts again, because the game cannot evaluate the {}: it logs errors on every tick, "
    "sends no more buffers, and never marks training as failed"
)
"""With the engine's default reset after an update."""


class Effect(NamedTuple):
    words: str
    is_certain: bool = True
    """False if the engine got through, perhaps by luck. The specification's reason is then added."""


@dataclass
class _Round:
    """A team's opening or buffer, and what happened until the game's next."""

    team: int = 0
    buffer: int = 0
    """The buffer's number, or 0 for an opening."""
    log: list[tuple[float, events.Event]] = field(default_factory=list)
    """Each event with the seconds since the round began."""

    @property
    def seconds(self) -> float:
        return self.log[-1][0] if self.log else 0.0


class Excerpt:
    """The events worth replaying: the openings, and every round from the one before the first finding."""

    def __init__(self, conversation: Conversation) -> None:
        self.is_cut = False
        self._c = conversation
        self._rounds = [_Round()]
        self._teams = 1
        self._buffers = self._size = 0
        self._elapsed = self._mark = self._ended_at = 0.0
        self._pings = 0
        self._pinged_at: deque[float] = deque(maxlen=2)

    def take(self, event: events.Event, *, keep: bool) -> None:
        c = self._c
        if c.ending.left_first is Party.ENGINE:
            return
        if isinstance(event, events.Quiet):
            quiet = c.time.quiet_at - c.time.held_up_s - self._mark
            self._elapsed += max(quiet, 0) / max(c.thresholds.scale, 1)
        self._mark, self._ended_at = c.time.fair, c.time.now
        while self._teams < len(c.teams):
            self._rounds.append(_Round(self._teams))
            self._teams, self._elapsed = self._teams + 1, 0.0
        if c.buffers > self._buffers:
            self._begin_round(keep)
        if c.traffic.pings > self._pings:
            self._pings = c.traffic.pings
            self._pinged_at.append(c.time.now)
        self.is_cut |= self._size > _MOST_BYTES or self._elapsed > _MOST_SECONDS
        is_trainers = isinstance(event, events.Data | events.Closed) and event.party is Party.TRAINER
        is_replayed = is_trainers or isinstance(event, events.Word | events.Offered | events.Exited)
        if is_replayed and not self.is_cut:
            self._rounds[-1].log.append((self._elapsed, event))
            self._size += _EVENT_BYTES + len(getattr(event, "data", getattr(event, "snapshot", b"")))

    def _begin_round(self, keep: bool) -> None:
        """Unless a finding needs them, the rounds before the last are dropped."""
        c = self._c
        if not keep and not c.is_inside_set:
            played = [each for each in self._rounds if each.buffer]
            if len(played) > 1 or self.is_cut:
                kept = None if self.is_cut or c.reply.queued else played[-1]
                self._rounds = [each for each in self._rounds if not each.buffer or each is kept]
                self._size, self.is_cut = 0, False
        if not self.is_cut:
            self._rounds.append(_Round(c.teams.index(c.team), c.buffers))
        self._buffers, self._elapsed = c.buffers, 0.0

    def effect(self, *, broken_off: bool) -> Effect | None:
        """What the engine does with these events, or None if they cannot be replayed."""
        c = self._c
        if c.config is None and c.ending.trainer_left:
            return Effect("training fails before it begins")  # there is no game yet to replay
        teams = c.trainer.decoder.teams
        is_numbered = [network.id for network in teams.networks] == list(range(len(teams.networks)))
        if c.link.blocked or not (teams and is_numbered and all(t.replay_buffers for t in teams) and c.timed):
            return None
        try:
            return _Replay(c, self._continued(broken_off)).run(broken_off)
        except (ProtocolError, ValueError, MemoryError):  # a recording can hold what no engine runs
            return None

    def _continued(self, broken_off: bool) -> list[_Round]:
        """The rounds, with what the trainer would have gone on to do."""
        c, rounds = self._c, [replace(each, log=list(each.log)) for each in self._rounds]
        if c.on_socket and c.ending.completes and not self._buffers:
            # Complete came while the game played, so it is already there when the game first waits.
            came = max((at for at, event in rounds[0].log if isinstance(event, events.Data)), default=0.0)
            rounds[0].log = [(max(at - came, 0.0), event) for at, event in rounds[0].log]
        if self._is_pinging() and (broken_off or c.ending.completes):
            ping: events.Event = events.Word(Party.TRAINER, Control.PingSignal, 1)
            if c.on_socket:
                ping = events.Data(Party.TRAINER, bytes([c.engine.layout(Ping).signal]))
            at = self._elapsed
            rounds[-1].log += [(at + n / 2, ping) for n in range(1, int(2 * (at + 3 * _FROZEN_S)))]
        if broken_off or c.ending.completes or c.ending.left_first is Party.TRAINER:
            rounds.append(_Round(rounds[-1].team, max(each.buffer for each in rounds) + 1))
        elif c.is_ppo:
            if rounds[-1].buffer and (c.is_waiting or c.is_inside_set or self.is_cut):
                rounds.pop()
            if (last := rounds[-1]).buffer:
                rounds += [replace(last, buffer=last.buffer + n + 1) for n in range(_MORE_ROUNDS)]
        return rounds

    def _is_pinging(self) -> bool:
        c = self._c
        if len(self._pinged_at) < 2:
            return False
        before, last = self._pinged_at
        is_recent = self._ended_at - last < max(2 * (last - before), PING_S) and c.silence < c.timeout
        return is_recent and isinstance(c.last_message, Ping | Stop) and not c.ending.trainer_left


class _Replay:
    def __init__(self, c: Conversation, rounds: list[_Round]) -> None:
        (config, snapshots), *later = [_tiny(team) for team in c.teams]
        self._rounds, self._clock = rounds, VirtualClock()
        self._trainer = trainer = (ScriptedSocket if c.on_socket else ScriptedMemory)(self._clock)
        self._longest = max(each.seconds for each in rounds)
        end = (SocketEnd if c.on_socket else SharedMemoryEnd)(
            trainer,
            config,
            snapshots,
            is_launched=c.link.start.launched,
            max_wait_s=max(self._longest, _FROZEN_S),
            load_check=engine_load_check(config.release, c.limits),
        )
        if isinstance(trainer, ScriptedMemory):
            for each in rounds:
                _script_memory(trainer, each)
        kind = PPORun if c.is_ppo else CloningRun
        self._runs = [kind(end), *(kind(end, end.add_team(*team)) for team in later)]
        self._run = self._runs[0]
        self._sent_at = 0.0
        self._number = 0

    def run(self, broken_off: bool) -> Effect:
        run, clock, problems = self._run, self._clock, list[str]()
        try:
            for each in self._rounds:
                run = self._run = self._runs[each.team]
                self._number = each.buffer or self._number
                self._script(each)
                if not isinstance(run, PPORun):
                    break
                if not (run.exchange(self._buffer()) if each.buffer else run.begin()):
                    break
                if each.buffer:
                    problems += run.use_networks()
                    if role := self._skipped_network():
                        return Effect(_STALLED.format(role))
                    clock.sleep(max(self._sent_at + each.seconds - clock.now(), 0))
            if isinstance(run, CloningRun) and run.begin(self._buffer()):
                self._script(_Round(log=[timed for each in self._rounds[1:] for timed in each.log]))
                while run.training and clock.now() < self._sent_at + self._longest + 1:
                    clock.sleep(_FRAME_S)
                    problems += run.use_networks() if run.poll() else []
        except EngineCrash as crash:
            return Effect(f"the editor crashes{self._after()}: {crash}")
        except EngineFreeze:
            return Effect("the editor stays frozen")
        return self._describe(problems, broken_off)

    def _describe(self, problems: list[str], broken_off: bool) -> Effect:
        run = self._run
        mixed = ", and the game is left with a mixed set" if run.end.loaded.mixed else ""
        if run.state is RunState.FAILED:
            at = f" at buffer {self._number}" if self._number > 0 else ""
            return Effect(f"training fails{at}{self._after()}{mixed}: {run.reason}")
        if problems:
            return Effect(f"training goes on, but {problems[0]}")
        if run.state is RunState.COMPLETED:
            frozen = self._after().replace(" after", ", after the editor has been frozen for")
            return Effect(f"training ends{frozen}{mixed}", bool(frozen or mixed or broken_off))
        if broken_off and isinstance(run, CloningRun):
            return Effect("the game polls for ever, and is told nothing")
        if (critic := run.loads.get("critic")) and critic.snapshot is None:
            return Effect("none during PPO training, which never evaluates the critic")
        return Effect("this time the engine gets through", is_certain=False)

    def _skipped_network(self) -> str | None:
        """The role of a network that agents need in order to act, and that the game can no longer run."""
        loads = self._run.loads.items()
        return next((role for role, load in loads if load and load.is_skipped and role != "critic"), None)

    def _after(self) -> str:
        seconds = self._clock.now() - self._sent_at
        return f" after {seconds:.0f} s" if seconds >= 1 and isinstance(self._run, PPORun) else ""

    def _buffer(self) -> Experience:
        return build_experience(self._run.config.replay_buffers[0], [1], [CompletionMode.Truncated], {})

    def _script(self, round: _Round) -> None:
        """A socket's trainer is scripted as each buffer goes, so that it cannot answer before that."""
        self._sent_at = self._clock.now()
        if not isinstance(trainer := self._trainer, ScriptedSocket):
            return
        for at, event in round.log:
            if isinstance(event, events.Data):
                trainer.trainer_writes(event.data, self._sent_at + at)
            elif isinstance(event, events.Exited):
                trainer.trainer_exits(self._sent_at + at + _LEAVING_S)
            else:
                trainer.trainer_closes(self._sent_at + at + _LEAVING_S)


def _tiny(team: Team) -> tuple[Config, list[bytes]]:
    """The team's config, with room for one step, and its first networks."""
    assert team.config
    buffers = tuple(replace(entry, max_episodes=1, max_steps=1) for entry in team.config.replay_buffers)
    snapshots = [team.initial.get(network.id, bytes(network.size)) for network in team.config.networks]
    return replace(team.config, replay_buffers=buffers), snapshots


def _script_memory(memory: ScriptedMemory, round: _Round) -> None:
    for at, event in round.log:
        match event:
            case events.Word(Party.ENGINE, control, value):
                memory.game_wrote(control, value, at)
            case events.Word(_, control, value):
                memory.trainer_writes(control, value, at)
            case events.Offered(network_id, snapshot):
                memory.trainer_offers(network_id, snapshot, at)
            case events.Exited():
                memory.trainer_exits(at)
