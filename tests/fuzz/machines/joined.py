"""A state machine in which lakit's own trainer's end is joined to the stand-in, on a virtual clock.

The bytes are split anywhere and delayed up to the engine's limits, and learning takes any time. The engine
must never fail, and each side must end up with exactly what the other sent.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from lakit.codec import Config, Experience, Method, Release, Transport
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations
from lakit.codec.words import NO_VERSION
from lakit.engine.stand_in.end import EngineEnd, SharedMemoryEnd, SocketEnd
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from lakit.engine.stand_in.scripted import ScriptedMemory, VirtualClock
from lakit.fuzz.strategies import messages, releases
from lakit.transport import Cause, SessionOptions
from lakit.transport.hub import Hub
from lakit.transport.shared_memory import Attachment, SharedMemoryLink
from lakit.transport.sockets import SocketLink
from tests.engine.stand_in.scripts import TappedSocket
from tests.fuzz.machines.timeouts import SNAPSHOT_SIZE, tiny_load, tiny_snapshot

_FRAME_S = 1 / 30
_MOST_STALLS = 4
_STALLS = st.lists(
    st.tuples(st.integers(0, 60), st.sampled_from((1.0, 0.0, 0.01, 0.5))), max_size=_MOST_STALLS
)
"""After how many more bytes the stream stalls, and for what share of the longest that a stall may be."""
_LEARNING_S = st.sampled_from((0.0, 0.001, 0.1, 0.95, 9.99, 10.5, 45.0))


class _Line:
    """One direction of a connection."""

    def __init__(
        self, clock: VirtualClock, deliver: Callable[[bytes], object], longest_stall_s: float
    ) -> None:
        self.stalls: deque[tuple[int, float]] = deque()
        self.free_at = 0.0
        self._clock, self._deliver, self._longest = clock, deliver, longest_stall_s

    def carry(self, data: bytes) -> None:
        while data:
            count, share = self.stalls.popleft() if self.stalls else (len(data), 0.0)
            if count > len(data):
                self.stalls.appendleft((count - len(data), share))
                share = 0.0
            piece, data = data[:count], data[count:]
            self.then(lambda piece=piece: self._deliver(piece))  # type: ignore[misc]
            self.free_at += share * self._longest

    def then(self, action: Callable[[], object]) -> None:
        self.free_at = max(self.free_at, self._clock.now())
        self._clock.call_at(self.free_at, action)


class _TrainerSocket:
    """The trainer's side of a `TappedSocket`. No call moves more than `piece` bytes."""

    def __init__(self, wire: TappedSocket, piece: int, longest_stall_s: float) -> None:
        self._wire, self._piece, self._arrived = wire, piece, bytearray()
        self.inward = _Line(wire.clock, self._arrived.extend, longest_stall_s)
        self.outward = _Line(wire.clock, wire.trainer_writes, longest_stall_s)
        wire.on_sent = self._take_from_engine

    @property
    def unread(self) -> bool:
        return bool(self._arrived)

    def recv_into(self, buffer: memoryview, /) -> int:
        count = min(len(buffer), len(self._arrived), self._piece)
        if not count and not (self._wire.closed_by_engine and self.inward.free_at < self._wire.clock.now()):
            raise BlockingIOError
        buffer[:count] = self._arrived[:count]
        del self._arrived[:count]
        return count

    def send(self, data: memoryview, /) -> int:
        self.outward.carry(bytes(data[: self._piece]))
        return min(len(data), self._piece)

    def shutdown(self, how: int, /) -> None:
        self.close()

    def close(self) -> None:
        self.outward.then(self._wire.trainer_closes)

    def _take_from_engine(self) -> None:
        self.inward.carry(bytes(self._wire.sent))
        self._wire.sent.clear()


class JoinedEnds(RuleBasedStateMachine):
    end: EngineEnd
    run: PPORun | CloningRun

    @initialize(
        release=releases(),
        transport=st.sampled_from(Transport),
        method=st.sampled_from((Method.PPO, Method.PPO, Method.CLONING)),
        piece=st.sampled_from((1 << 20, 1, 3, 16)),
        data=st.data(),
    )
    def begin(
        self, release: Release, transport: Transport, method: Method, piece: int, data: st.DataObject
    ) -> None:
        schemas = observations.Continuous(2), actions.Continuous(1)
        sizes = [SNAPSHOT_SIZE] * (4 if method is Method.PPO else 3)
        self.config = standard_config(
            *schemas, sizes, method=method, max_episodes=3, max_steps=5, release=release
        )
        self.clock = VirtualClock()
        self.hub = Hub(self.clock, SessionOptions(admit=lambda run, limits: None))
        self.published, self.sent, self.gathered = 0, list[Experience](), list[Experience]()
        self.learning_s, self.complete = 0.0, False
        self.socket: _TrainerSocket | None = None
        self._connect(transport, piece)
        self._tick()
        if method is Method.PPO:
            self.run = PPORun(self.end)
            assert self.run.begin(), self.run.reason
        else:
            self.run = CloningRun(self.end)
            assert self.run.begin(self._buffer(data)), self.run.reason
        self._wait_for(lambda: self.hub.run and (method is Method.PPO or self.gathered))
        assert self.hub.run and self.hub.run.snapshots == self._snapshots(0)

    @rule(seconds=st.sampled_from((0.0, 0.05, 12.0)))
    def play(self, seconds: float) -> None:
        self.clock.sleep(seconds)

    @precondition(lambda self: self.run.training)
    @rule(data=st.data(), inward=_STALLS, outward=_STALLS, learning_s=_LEARNING_S, last=st.integers(0, 4))
    def learn(self, data: st.DataObject, inward: Any, outward: Any, learning_s: float, last: int) -> None:
        if self.socket:
            self.socket.inward.stalls, self.socket.outward.stalls = deque(inward), deque(outward)
        self.learning_s, self.complete = learning_s, last == 4
        if isinstance(self.run, PPORun):
            self.run.exchange(self._buffer(data))
        else:
            self._learn()
            self._poll(self.run)
        assert self.run.state in (RunState.TRAINING, RunState.COMPLETED), self.run.reason
        assert tuple(self.end.loaded.snapshots) == self._snapshots(self.published)
        assert self.gathered == self.sent[: len(self.gathered)]
        assert self.complete or len(self.gathered) == len(self.sent)
        if self.complete and self.run.training:  # the last set came first
            if isinstance(self.run, PPORun):
                self.run.exchange(self._buffer(data))
            else:
                self._poll(self.run)
        assert self.run.state is (RunState.COMPLETED if self.complete else RunState.TRAINING), self.run.reason

    def teardown(self) -> None:
        if hasattr(self, "run") and self.run.state is not RunState.FAILED:  # or it would hide that failure
            self.run.stop()
            self._wait_for(lambda: self.hub.ending)
            assert self.hub.ending
            assert self.hub.ending.cause is (Cause.COMPLETED if self.complete else Cause.STOPPED)

    def _connect(self, transport: Transport, piece: int) -> None:
        config, first = self.config, self._snapshots(0)
        self.process = (TappedSocket if transport is Transport.SOCKET else ScriptedMemory)(self.clock)
        options: dict[str, Any] = {"load_check": tiny_load}
        if isinstance(self.process, TappedSocket):
            timing = config.release.timing
            limit_s = timing.default_timeout_s * timing.socket_poll_s / timing.turn_s
            # All the stalls of both directions can fall into one wait, and the first ping has to fit in too.
            spare_s = 0.99 * limit_s - 3 * self.hub.options.ping_interval
            self.socket = _TrainerSocket(self.process, piece, spare_s / (2 * _MOST_STALLS))
            self.end = SocketEnd(self.process, config, first, **options)
            self.hub.add(SocketLink(self.socket, release=config.release))
        else:
            memory = self.process
            self.end = SharedMemoryEnd(memory, config, first, **options)
            self.hub.add(SharedMemoryLink(memory, lambda: _attachment(config, memory)))

    def _tick(self) -> None:
        """What a `Session` does: serve the links, hand over buffers, and exit when all is over."""
        for _ in range(16):  # a session is woken at once for as long as there is more to read
            self.hub.step()
            if not (self.socket and self.socket.unread):
                break
        if deliveries := self.hub.gather():
            self.gathered += [replace(delivery.experience, version=NO_VERSION) for delivery in deliveries]
            if self.config.method is Method.PPO:
                self._learn()
        if self.hub.ending:
            self.process.trainer_exits()
        else:
            self.clock.call_at(self.clock.now() + self.hub.options.ping_interval / 2, self._tick)

    def _learn(self) -> None:
        def finish() -> None:
            self.published += 1
            self.hub.publish(self._snapshots(self.published), self.published)
            if self.complete:
                self.hub.complete()

        self.clock.call_at(self.clock.now() + self.learning_s, finish)

    def _poll(self, run: CloningRun) -> None:
        self._wait_for(lambda: run.poll() or not run.training)

    def _wait_for(self, condition: Callable[[], object]) -> None:
        deadline = self.clock.now() + 120
        while not condition():
            assert self.clock.now() < deadline, "nothing happens any more"
            self.clock.sleep(_FRAME_S)

    def _buffer(self, data: st.DataObject) -> Experience:
        drawn = data.draw(messages(self.config, Experience).filter(_has_steps))
        assert isinstance(drawn, Experience)
        drawn.starts[:], drawn.lengths[:] = 0, 0
        drawn.lengths[-1] = drawn.step_count
        if drawn.completion_modes is not None:
            drawn.completion_modes[:] = 1
        self.sent.append(replace(drawn, version=NO_VERSION))
        return drawn

    def _snapshots(self, number: int) -> tuple[bytes, ...]:
        return tuple(tiny_snapshot(10 * number + network.id) for network in self.config.networks)


def _has_steps(experience: Any) -> bool:
    return bool(experience.step_count and experience.episode_count)


def _attachment(config: Config, memory: ScriptedMemory) -> Attachment:
    assert memory.regions.networks
    return Attachment(config, memory.regions, memory.arrays)
