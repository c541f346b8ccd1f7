"""State machines in which a trainer does anything at any time, on a virtual clock.

The stand-in and a second model of the engine get the same script. Every call has to return, with the same
responses at the same moment, and leave the same networks and version behind.

The second model is naive on purpose: one turn of each wait at a time, recursion where the engine recurses,
bytes unpacked by hand, and no code in common with the stand-in. It knows only the stock layouts, and counts
time in microseconds.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from lakit.codec import RELEASES, Config, Control, Release
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations
from lakit.engine.stand_in import EngineCrash
from lakit.engine.stand_in.end import EngineEnd, SharedMemoryEnd, SocketEnd
from lakit.engine.stand_in.loading import Load, LoadResult
from lakit.engine.stand_in.scripted import ScriptedMemory, ScriptedSocket, VirtualClock
from lakit.fuzz.strategies import releases

NETWORKS = 4
SNAPSHOT_SIZE = 8
"""These models' snapshots are tiny, and load if they start with Y."""

_NETWORK, _COMPLETE, _PING = 3, 5, 7
_TURN = np.float32(0.001)
_NEVER = 1 << 62


class Crash(Exception):
    pass


def _turns(timeout_s: float) -> Iterator[None]:
    counter, limit = np.float32(0), np.float32(timeout_s)
    while counter <= limit:
        yield
        counter += _TURN


@dataclass
class NaiveEngine:
    """The state that the naive model has on both transports."""

    timeout_s: float = 10.0
    is_old: bool = False
    """5.5: no versions, no drain, no reading on, a shorter poll, and one timeout for everything."""
    exits_at: int = _NEVER
    now: int = 0
    version: int = -1
    loaded: list[bytes | None] = field(default_factory=lambda: [None] * NETWORKS)

    def _load(self, network_id: int, snapshot: bytes) -> str:
        if not snapshot.startswith(b"Y"):
            return "Unexpected"
        self.loaded[network_id] = snapshot
        return "Success"


@dataclass
class NaiveSocketEngine(NaiveEngine):
    signal_timeout_s: float = 10.0
    arrivals: list[tuple[int, int]] = field(default_factory=list)
    """The time and value of each unread byte, in order."""
    closes_at: int = _NEVER

    def receive_networks(self, depth: int = 1) -> list[str]:
        if self.is_old:
            responses = [self._receive(0, self.timeout_s)]
            while responses[-1] == "Success" and len(responses) < NETWORKS:
                responses.append(self._receive(len(responses), self.timeout_s))
            return [response.removeprefix("NetworkSignal") for response in responses]
        wait = self.signal_timeout_s if depth == 1 else 0
        responses = [self._receive(0, wait)]
        if depth > 1 and responses == ["NetworkSignalTimeout"]:
            return ["Success"] * NETWORKS
        responses += [self._receive(network_id, wait) for network_id in range(1, NETWORKS)]
        return self.receive_networks(depth + 1) if set(responses) == {"Success"} else responses

    def is_waiting(self) -> bool:
        if self.now >= self.exits_at or not self.arrivals or self.arrivals[0][0] > self.now:
            return False
        if self.arrivals[0][1] == _PING:
            del self.arrivals[0]
            return False
        return self.arrivals[0][1] in (_NETWORK, _COMPLETE)

    def _receive(self, network_id: int, signal_timeout_s: float) -> str:
        signal: bytes | str = bytes([_PING])
        while signal == bytes([_PING]):
            signal = self._read(1, signal_timeout_s)
        if isinstance(signal, str):
            return signal.replace("Timeout", "NetworkSignalTimeout")
        if signal[0] != _NETWORK:
            return "Completed" if signal[0] == _COMPLETE else "Unexpected"
        if isinstance(found := self._read(4, self.timeout_s), str):
            return found
        if struct.unpack("<i", found) != (network_id,):
            raise Crash
        if not self.is_old:
            if isinstance(version := self._read(4, self.timeout_s), str):
                return version
            (self.version,) = struct.unpack("<i", version)
        snapshot = self._read(SNAPSHOT_SIZE, self.timeout_s)
        return snapshot if isinstance(snapshot, str) else self._load(network_id, snapshot)

    def _read(self, size: int, timeout_s: float) -> bytes | str:
        """The bytes or, if they do not come, the name of the engine's response."""
        data = bytearray()
        for _ in _turns(timeout_s):
            if self.now >= self.exits_at:
                return "Unexpected"
            readable_at = min(self.arrivals[0][0] if self.arrivals else _NEVER, self.closes_at)
            self.now = max(self.now, min(readable_at, self.now + (100 if self.is_old else 1000)))
            while len(data) < size and self.arrivals and self.arrivals[0][0] <= self.now:
                data.append(self.arrivals.pop(0)[1])
            if len(data) == size:
                return bytes(data)
        return "Timeout"


@dataclass
class NaiveMemoryEngine(NaiveEngine):
    signals: list[tuple[int, str, tuple[int, bytes] | None]] = field(default_factory=list)
    """When the trainer raises which signal, in order. A network comes with its id and snapshot."""
    raised: dict[str, tuple[int, bytes] | None] = field(default_factory=dict)

    def receive_networks(self) -> list[str]:
        responses = []
        for network_id in range(NETWORKS):
            responses.append(self._receive(network_id))
            if self.is_old and responses[-1] != "Success":
                break
        return responses

    def is_waiting(self) -> bool:
        self._catch_up()
        return "network" in self.raised or "complete" in self.raised

    def _receive(self, network_id: int) -> str:
        counter = np.float32(0)
        while True:
            self._catch_up()
            if offer := self.raised.pop("network", None):
                if offer[0] != network_id:
                    raise Crash
                return self._load(*offer)
            if "complete" in self.raised:
                del self.raised["complete"]
                return "Completed"
            if self.now >= self.exits_at:
                return "Unexpected"
            if counter > np.float32(self.timeout_s):
                return "Timeout"
            if "ping" in self.raised:
                del self.raised["ping"]
                counter = np.float32(0)
            self.now += 1000
            counter += _TURN

    def _catch_up(self) -> None:
        while self.signals and self.signals[0][0] <= self.now:
            _, signal, offer = self.signals.pop(0)
            self.raised[signal] = offer


FIRST_SNAPSHOT = b"Ygame's!"
_SIGNAL_TIMEOUT_S = 0.03
"""Replaces the engine's 10 s, which the naive model would take 10,000 turns to wait out."""
_TIMEOUTS = st.sampled_from((0.02, 0.05, 0.003, 0.0))
_PAUSES = st.sampled_from((1, 500, 999, 1000, 1001, 2500)) | st.integers(0, 70).map(lambda ms: ms * 1000)


def tiny_config(release: Release) -> Config:
    schemas = observations.Continuous(1), actions.Continuous(1)
    return standard_config(*schemas, [SNAPSHOT_SIZE] * NETWORKS, release=release)


def tiny_snapshot(number: int, *, broken: bool = False) -> bytes:
    return (b"N..." if broken else b"Y...") + struct.pack("<i", number)


def tiny_load(data: bytes, initial: bytes) -> Load:
    return Load(LoadResult.LOADED if data.startswith(b"Y") else LoadResult.REFUSED)


def assert_same_reception(end: EngineEnd, model: NaiveSocketEngine | NaiveMemoryEngine) -> bool:
    """Let both receive a list. Returns whether the engine has survived it."""
    expected: Any
    got: Any
    try:
        expected = model.receive_networks()
    except Crash:
        expected = "a crash"
    try:
        reception = end.receive_networks()
        got = [response.name for response in reception.responses]
        assert bool(reception.reason) == (set(got) != {"Success"})
    except EngineCrash:
        got = "a crash"
    assert got == expected
    assert round(end.trainer.clock.now() * 1e6) == model.now
    assert end.loaded.snapshots == [snapshot or FIRST_SNAPSHOT for snapshot in model.loaded]
    assert end.version == model.version
    return bool(got != "a crash")


class _Timeouts(RuleBasedStateMachine):
    end: EngineEnd
    model: Any
    trainer: ScriptedSocket | ScriptedMemory

    def __init__(self) -> None:
        super().__init__()
        self.clock = VirtualClock()
        self.running = True
        self.sets = self.next_id = self._trainer_time = 0

    @property
    def moment(self) -> int:
        """The trainer's script runs ahead of the engine, but cannot add to the past."""
        self._trainer_time = max(self._trainer_time, self.model.now)
        return self._trainer_time

    def options(self, timeout_s: float) -> dict[str, Any]:
        return {"timeout_s": timeout_s, "load_check": tiny_load}

    def take_id(self) -> int:
        network_id, self.next_id = self.next_id, (self.next_id + 1) % NETWORKS
        self.sets += network_id == 0
        return network_id

    @rule(microseconds=_PAUSES)
    def pause(self, microseconds: int) -> None:
        self._trainer_time = self.moment + microseconds

    @precondition(lambda self: self.model.exits_at == NaiveEngine.exits_at)
    @rule(really=st.integers(0, 3))
    def exit(self, really: int) -> None:
        if really == 3:  # nothing much can happen afterwards
            self.model.exits_at = self.moment
            self.trainer.trainer_exits(self.moment / 1e6)

    @precondition(lambda self: self.running)
    @rule()
    def engine_receives(self) -> None:
        self.running = assert_same_reception(self.end, self.model)

    @precondition(lambda self: self.running)
    @rule(frame=st.sampled_from((0, 1000, 16_000)))
    def engine_looks(self, frame: int) -> None:
        self.clock.sleep(frame / 1e6)
        self.model.now += frame
        assert self.end.is_waiting() == self.model.is_waiting()

    def teardown(self) -> None:
        if self.running and hasattr(self, "end"):
            self.engine_receives()


class SocketTimeouts(_Timeouts):
    """Messages wait in `unsent`, so that a stall, a ping, a close or an exit can come at any byte."""

    trainer: ScriptedSocket

    @initialize(release=releases(), timeout_s=_TIMEOUTS)
    def connect(self, release: Release, timeout_s: float) -> None:
        is_old = release is RELEASES["5.5"]
        if not is_old:
            release = replace(release, timing=replace(release.timing, signal_timeout_s=_SIGNAL_TIMEOUT_S))
        self.trainer, self.unsent = ScriptedSocket(self.clock), b""
        self.model = NaiveSocketEngine(timeout_s, is_old, signal_timeout_s=_SIGNAL_TIMEOUT_S)
        first = [FIRST_SNAPSHOT] * NETWORKS
        self.end = SocketEnd(self.trainer, tiny_config(release), first, **self.options(timeout_s))

    @rule(
        count=st.sampled_from((NETWORKS, 1, 2 * NETWORKS)),
        held_back=st.integers(0, 17),
        odd=st.integers(0, 30),
    )
    def send_networks(self, count: int, held_back: int, odd: int) -> None:
        for index in range(count):
            network_id = self.take_id()
            version = b"" if self.model.is_old else struct.pack("<i", self.sets)
            snapshot = tiny_snapshot(self.sets, broken=odd == 30 - index)
            self.unsent += struct.pack("<Bi", 3, network_id) + version + snapshot
        self.send_more(max(len(self.unsent) - held_back, 0))

    @precondition(lambda self: self.unsent)
    @rule(count=st.sampled_from((17, 1, 3)))
    def send_more(self, count: int) -> None:
        data, self.unsent = self.unsent[:count], self.unsent[count:]
        self._write(data)

    @rule(byte=st.sampled_from((7, 7, 7, 7, 5, 5, 0, 6)), in_turn=st.integers(0, 4))
    def send_signal(self, byte: int, in_turn: int) -> None:
        """A ping, Complete or a stray byte; seldom in the middle of a message."""
        if in_turn < 4:
            self.send_more(len(self.unsent))
        self._write(bytes([byte]))

    @precondition(lambda self: self.model.closes_at == NaiveSocketEngine.closes_at)
    @rule(really=st.integers(0, 3))
    def close(self, really: int) -> None:
        if really == 3:
            self.model.closes_at = self.moment
            self.trainer.trainer_closes(self.moment / 1e6)

    def _write(self, data: bytes) -> None:
        if self.model.closes_at == NaiveSocketEngine.closes_at:
            self.model.arrivals += [(self.moment, byte) for byte in data]
            self.trainer.trainer_writes(data, self.moment / 1e6)


class SharedMemoryTimeouts(_Timeouts):
    trainer: ScriptedMemory

    @initialize(release=releases(), timeout_s=_TIMEOUTS)
    def attach(self, release: Release, timeout_s: float) -> None:
        memory = self.trainer = ScriptedMemory(self.clock)
        self.model = NaiveMemoryEngine(timeout_s, release is RELEASES["5.5"])
        first = [FIRST_SNAPSHOT] * NETWORKS
        self.end = SharedMemoryEnd(memory, tiny_config(release), first, **self.options(timeout_s))
        self.end.send_config()

    @rule(count=st.sampled_from((NETWORKS, 1)), gap=st.sampled_from((1000, 2500, 10)), odd=st.integers(0, 15))
    def offer_networks(self, count: int, gap: int, odd: int) -> None:
        for index in range(count):
            offer = self.take_id(), tiny_snapshot(self.sets, broken=odd == 15 - index)
            self.model.signals.append((self.moment, "network", offer))
            self.trainer.trainer_offers(*offer, at=self.moment / 1e6)
            self.pause(gap)

    @rule(signal=st.sampled_from(("ping", "ping", "complete")))
    def raise_signal(self, signal: str) -> None:
        self.model.signals.append((self.moment, signal, None))
        self.trainer.trainer_writes(Control[f"{signal.title()}Signal"], 1, self.moment / 1e6)
