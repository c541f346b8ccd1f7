"""What the editor would have done, found by replaying the trainer's side into the engine stand-in.

The stand-in runs on its virtual clock. Time passes there only where the trainer is known to have been
quiet, so our own delays never count against it. Past the last event the trainer is taken to keep its
habits: it goes on pinging, or answers further buffers as it answered the last.
"""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lakit.codec import CompletionMode, Config, Control, Experience, Party, Ping, ProtocolError, Stop
from lakit.conformance.judge import events
from lakit.conformance.judge.conversation import Conversation
from lakit.conformance.judge.thresholds import PING_S
from lakit.engine.stand_in.calls import EngineCrash, EngineFreeze
from lakit.engine.stand_in.loading import engine_load_check
from lakit.engine.stand_in.replay_buffer import ReplayBuffer
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from lakit.engine.stand_in.scripted import ScriptedMemory, ScriptedSocket, VirtualClock
from lakit.engine.stand_in.shm_end import SharedMemoryEnd
from lakit.engine.stand_in.socket_end import SocketEnd

Round = list[tuple[float, events.Event]]
"""The events from one buffer to the next, each with the seconds since that buffer."""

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


class Excerpt:
    """The events worth replaying: the opening, and every round from the one before the first finding."""

    def __init__(self, conversation: Conversation) -> None:
        self.is_cut = False
        self._c = conversation
        self._rounds: list[Round] = [[]]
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
        if c.team.buffers > self._buffers:
            if not keep and not c.is_inside_set and (len(self._rounds) > 2 or self.is_cut):
                del self._rounds[1 : len(self._rounds) - (not self.is_cut and not c.reply.queued)]
                self._size, self.is_cut = 0, False
            if not self.is_cut:
                self._rounds.append([])
            self._buffers, self._elapsed = c.team.buffers, 0.0
        if c.traffic.pings > self._pings:
            self._pings = c.traffic.pings
            self._pinged_at.append(c.time.now)
        self.is_cut |= self._size > _MOST_BYTES or self._elapsed > _MOST_SECONDS
        is_trainers = isinstance(event, events.Data | events.Closed) and event.party is Party.TRAINER
        if not self.is_cut and (
            is_trainers or isinstance(event, events.Word | events.Offered | events.Exited)
        ):
            self._rounds[-1].append((self._elapsed, event))
            self._size += _EVENT_BYTES + len(getattr(event, "data", getattr(event, "snapshot", b"")))

    def effect(self, *, broken_off: bool) -> Effect | None:
        """What the engine does with these events, or None if they cannot be replayed."""
        c, rounds = self._c, [list(each) for each in self._rounds]
        if c.config is None and c.ending.trainer_left:
            return Effect("training fails before it begins")  # there is no game yet to replay
        if (
            not (c.config and c.config.replay_buffers and c.timed)
            or c.link.blocked
            or c.order.has_two_configs
        ):
            return None
        first = self._buffers - len(rounds) + 2
        if c.on_socket and c.ending.completes and not self._buffers:
            # Complete came while the game played, so it is already there when the game first waits.
            came = max((at for at, event in rounds[0] if isinstance(event, events.Data)), default=0.0)
            rounds[0] = [(max(at - came, 0.0), event) for at, event in rounds[0]]
        if self._is_pinging() and (broken_off or c.ending.completes):
            signal = bytes([c.engine.layout(Ping).signal])
            ping = (
                events.Data(Party.TRAINER, signal)
                if c.on_socket
                else events.Word(Party.TRAINER, Control.PingSignal, 1)
            )
            at = self._elapsed
            rounds[-1] += [(at + n / 2, ping) for n in range(1, int(2 * (at + 3 * _FROZEN_S)))]
        if broken_off or c.ending.completes or c.ending.left_first is Party.TRAINER:
            rounds.append([])
        elif c.is_ppo:
            del rounds[max(len(rounds) - (c.is_waiting or c.is_inside_set or self.is_cut), 1) :]
            rounds += rounds[1:][-1:] * _MORE_ROUNDS
        try:
            return _Replay(c, c.config, rounds).run(first, broken_off)
        except (ProtocolError, ValueError, MemoryError):  # a recording can hold what no engine runs
            return None

    def _is_pinging(self) -> bool:
        c = self._c
        if len(self._pinged_at) < 2:
            return False
        before, last = self._pinged_at
        is_recent = self._ended_at - last < max(2 * (last - before), PING_S) and c.silence < c.timeout
        return is_recent and isinstance(c.piece.message, Ping | Stop) and not c.ending.trainer_left


class _Replay:
    def __init__(self, c: Conversation, config: Config, rounds: list[Round]) -> None:
        tiny = tuple(replace(entry, max_episodes=1, max_steps=1) for entry in config.replay_buffers)
        self._config = config = replace(config, replay_buffers=tiny)
        self._rounds, self._clock = rounds, VirtualClock()
        self._trainer = trainer = (ScriptedSocket if c.on_socket else ScriptedMemory)(self._clock)
        self._longest = max((each[-1][0] for each in rounds if each), default=0.0)
        snapshots = [c.team.initial.get(network.id, bytes(network.size)) for network in config.networks]
        options = {
            "clock": self._clock,
            "process": trainer if c.link.start and c.link.start.launched else None,
            "max_wait_s": max(self._longest - _FROZEN_S, 0) + _FROZEN_S,
            "load_check": engine_load_check(config.release, c.limits),
        }
        if isinstance(trainer, ScriptedSocket):
            end: SocketEnd | SharedMemoryEnd = SocketEnd(trainer, config, snapshots, **options)
        else:
            end = SharedMemoryEnd(
                trainer, trainer.create_regions, trainer.free_regions, config, snapshots, **options
            )
            for each in rounds:
                _script_memory(trainer, each)
        self._run = (PPORun if c.is_ppo else CloningRun)(end)
        self._sent_at = 0.0
        self._number = 0

    def run(self, first: int, broken_off: bool) -> Effect:
        run, clock, problems = self._run, self._clock, list[str]()
        try:
            self._script(self._rounds[0])
            if isinstance(run, PPORun) and run.begin():
                for number, each in enumerate(self._rounds[1:], first):
                    self._number = number
                    self._script(each)
                    if not run.exchange(self._buffer()):
                        break
                    problems += run.use_networks()
                    if role := self._skipped_network():
                        return Effect(_STALLED.format(role))
                    clock.sleep(max(self._sent_at + (each[-1][0] if each else 0) - clock.now(), 0))
            elif isinstance(run, CloningRun) and run.begin(self._buffer()):
                self._script([timed for each in self._rounds[1:] for timed in each])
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
        loads = dict(zip(self._config.roles, run.end.loaded.loads, strict=False))
        if (critic := loads.get("critic")) and critic.snapshot is None:
            return Effect("none during PPO training, which never evaluates the critic")
        return Effect("this time the engine gets through", is_certain=False)

    def _skipped_network(self) -> str | None:
        """The role of a network that agents need in order to act, and that the game can no longer run."""
        loads = zip(self._config.roles, self._run.end.loaded.loads, strict=False)
        return next((role for role, load in loads if load and load.is_skipped and role != "critic"), None)

    def _after(self) -> str:
        seconds = self._clock.now() - self._sent_at
        return f" after {seconds:.0f} s" if seconds >= 1 and isinstance(self._run, PPORun) else ""

    def _buffer(self) -> Experience:
        buffer, zeros = ReplayBuffer(self._config.replay_buffers[0]), np.zeros((1, 1), np.float32)
        buffer.add({"observations": zeros}, CompletionMode.Truncated, zeros[0], zeros[0])
        return buffer.take()

    def _script(self, round: Round) -> None:
        """A socket's trainer is scripted as each buffer goes, so that it cannot answer before that."""
        self._sent_at = self._clock.now()
        if not isinstance(trainer := self._trainer, ScriptedSocket):
            return
        for at, event in round:
            if isinstance(event, events.Data):
                trainer.trainer_writes(event.data, self._sent_at + at)
            elif isinstance(event, events.Exited):
                trainer.trainer_exits(self._sent_at + at + _LEAVING_S)
            else:
                trainer.trainer_closes(self._sent_at + at + _LEAVING_S)


def _script_memory(memory: ScriptedMemory, round: Round) -> None:
    for at, event in round:
        match event:
            case events.Word(Party.ENGINE, control, value):
                memory.game_wrote(control, value, at)
            case events.Word(_, control, value):
                memory.trainer_writes(control, value, at)
            case events.Offered(network_id, snapshot):
                memory.trainer_offers(network_id, snapshot, at)
            case events.Exited():
                memory.trainer_exits(at)
