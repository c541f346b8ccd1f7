"""A second model of how the engine receives, to hold the stand-in against.

It is naive on purpose: one turn of each wait at a time, recursion where the engine recurses, bytes unpacked
by hand, and no code in common with the stand-in. It knows only the stock layouts. Time is in microseconds.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

NETWORKS = 4
SNAPSHOT_SIZE = 8
"""A snapshot here loads if it starts with Y."""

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
    """What both transports have."""

    timeout_s: float = 10.0
    is_old: bool = False
    """5.5: no versions, no drain, no reading on, a shorter poll, and one timeout for everything."""
    exits_at: int = _NEVER
    now: int = 0
    version: int = -1
    loaded: list[bytes | None] = field(default_factory=lambda: [None] * NETWORKS)
    depth: int = 0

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
        self.depth = depth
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
        """The bytes, or the response."""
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
    deeds: list[tuple[int, str, tuple[int, bytes] | None]] = field(default_factory=list)
    """When the trainer raises which signal, in order. A network comes with its id and snapshot."""
    raised: dict[str, tuple[int, bytes] | None] = field(default_factory=dict)

    def receive_networks(self) -> list[str]:
        self.depth, responses = 1, []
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
        while self.deeds and self.deeds[0][0] <= self.now:
            _, signal, offer = self.deeds.pop(0)
            self.raised[signal] = offer
