"""State machines in which a trainer does anything at any time, on a virtual clock.

The stand-in and the naive model get the same script. Every call has to return, with the same responses at the
same moment, and leave the same networks and version behind.
"""

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from lakit.codec import RELEASES, Config, Control, Release
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations
from lakit.engine.stand_in.calls import EngineCrash
from lakit.engine.stand_in.end import EngineEnd
from lakit.engine.stand_in.loading import Load, LoadResult
from lakit.engine.stand_in.scripted import ScriptedMemory, ScriptedSocket, VirtualClock
from lakit.engine.stand_in.shm_end import SharedMemoryEnd
from lakit.engine.stand_in.socket_end import SocketEnd
from lakit.fuzz.machines.naive import (
    NETWORKS,
    SNAPSHOT_SIZE,
    Crash,
    NaiveEngine,
    NaiveMemoryEngine,
    NaiveSocketEngine,
)
from lakit.fuzz.strategies import releases

FIRST_SNAPSHOT = b"Ygame's!"
_SIGNAL_TIMEOUT_S = 0.03
"""In place of 10 s, which the naive model would take 10,000 turns to wait out."""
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
        expected = model.receive_networks(), model.depth
    except Crash:
        expected = "a crash"
    try:
        reception = end.receive_networks()
        got = [response.name for response in reception.responses], reception.depth
        assert bool(reception.reason) == (set(got[0]) != {"Success"})
    except EngineCrash:
        got = "a crash"
    assert got == expected
    assert round(end.watch.clock.now() * 1e6) == model.now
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
        return {"clock": self.clock, "process": self.trainer, "timeout_s": timeout_s, "load_check": tiny_load}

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
        regions: tuple[Any, Callable[[], None]] = memory.create_regions, memory.free_regions
        first = [FIRST_SNAPSHOT] * NETWORKS
        self.end = SharedMemoryEnd(memory, *regions, tiny_config(release), first, **self.options(timeout_s))
        self.end.send_config()

    @rule(count=st.sampled_from((NETWORKS, 1)), gap=st.sampled_from((1000, 2500, 10)), odd=st.integers(0, 15))
    def offer_networks(self, count: int, gap: int, odd: int) -> None:
        for index in range(count):
            offer = self.take_id(), tiny_snapshot(self.sets, broken=odd == 15 - index)
            self.model.deeds.append((self.moment, "network", offer))
            self.trainer.trainer_offers(*offer, at=self.moment / 1e6)
            self.pause(gap)

    @rule(signal=st.sampled_from(("ping", "ping", "complete")))
    def raise_signal(self, signal: str) -> None:
        self.model.deeds.append((self.moment, signal, None))
        self.trainer.trainer_writes(Control[f"{signal.title()}Signal"], 1, self.moment / 1e6)
