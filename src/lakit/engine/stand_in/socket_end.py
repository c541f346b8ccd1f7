"""The engine's end of a socket. The release's layouts say which fields there are."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

from lakit.codec import (
    Complete,
    Config,
    ConfigMessage,
    Experience,
    InitialNetwork,
    Layout,
    Message,
    Party,
    Ping,
    ProtocolError,
    Stop,
    Timing,
    TrainedNetwork,
)
from lakit.codec.config_json import build_config
from lakit.codec.stream import encode_fields
from lakit.codec.wire import Scope
from lakit.engine.stand_in.calls import EngineCrash, Response, Watch, turns_allowed
from lakit.engine.stand_in.end import EngineEnd


class Wire(Protocol):
    """The byte stream under `SocketEnd`. Only its waits take time.

    A wait lasts at most `most` turns of `poll_s`, and ends in the turn in which the socket is ready or the
    trainer exits. It returns how many turns it took, at least 1.
    """

    @property
    def ended(self) -> bool:
        """Whether the connection is known to be gone. The engine does not look."""

    def wait_to_read(self, poll_s: float, most: int) -> int: ...

    def wait_to_write(self, poll_s: float, most: int) -> int: ...

    def read(self, most: int) -> bytes:
        """What has arrived, which may be nothing."""

    def peek(self) -> int | None: ...

    def write(self, data: memoryview) -> int:
        """How many bytes there was room for."""

    def close(self) -> None: ...


_CLOSED = "the game has closed the socket"


class SocketEnd(EngineEnd):
    """`options` are those of `EngineEnd`."""

    def __init__(self, wire: Wire, config: Config, snapshots: Sequence[bytes], **options: Any) -> None:
        super().__init__(config, snapshots, **options)
        self.wire = wire
        self._network = config.release.layout(TrainedNetwork)
        self._ping = config.release.layout(Ping).signal
        self._complete = config.release.layout(Complete).signal
        self._added = {
            o.signal: o for o in config.release.layouts if o.is_added and o.sender is Party.TRAINER
        }

    def send_config(self) -> Response:
        return self.send(ConfigMessage(build_config(self.config)))

    def send_network(self, network_id: int) -> Response:
        if self.loaded.has_shrunk(network_id):
            return self._because(Response.Unexpected, f"network {network_id} no longer has its size")
        return self.send(InitialNetwork(network_id, self.loaded.snapshots[network_id]))

    def send_experience(self, experience: Experience) -> Response:
        return self.send(dataclasses.replace(experience, version=self.version))

    def send_stop(self) -> Response:
        return self.send(Stop())

    def send(self, message: Message) -> Response:
        """Each field is a separate write, with a timeout of its own."""
        if self.terminated:
            return self._because(Response.Unexpected, _CLOSED)
        self.watch.begin_call()
        for name, data in encode_fields(message, self.config):
            response = timed_write(self.wire, self.watch, self.timing, data, self.timeout_s)
            if response is not Response.Success:
                stalled = f"the trainer read nothing for {self.timeout_s:g} s"
                place = f"while the game was sending {type(message).__name__}.{name}"
                return self._because(response, f"{self._cause(response, stalled)} {place}")
        return Response.Success

    def is_waiting(self) -> bool:
        """Takes one ping off the stream. Any byte that starts no message stays there for good."""
        if self.terminated or self.watch.trainer_exited:
            return False
        signal = self.wire.peek()
        if signal == self._ping:
            self.wire.read(1)
            self.pings += 1
        elif signal in self._added:
            self._skip(self._added[self.wire.read(1)[0]])
        return signal in (self._network.signal, self._complete)

    def terminate(self) -> None:
        self.terminated = True
        self.wire.close()

    @property
    def _has_queue(self) -> bool:
        return self.timing.drains_queue

    def _receive(self, network_id: int, *, queued: bool) -> Response:
        if self.terminated:
            return self._because(Response.Unexpected, _CLOSED)
        response = self._read_signal(network_id, queued=queued)
        return self._read_network(network_id) if response is Response.Success else response

    def _read_signal(self, network_id: int, *, queued: bool) -> Response:
        """Success means that a network follows."""
        fixed = self.timing.signal_timeout_s
        timeout_s = 0.0 if queued else self.timeout_s if fixed is None else fixed
        while True:
            response, signal = timed_read(self.wire, self.watch, self.timing, 1, timeout_s)
            if response is Response.Success and signal[0] in self._added:
                self._skip(self._added[signal[0]])
                continue
            if response is not Response.Success or signal[0] != self._ping:
                break
            self.pings += 1
        if response is not Response.Success:
            silent = "a queued set paused" if queued else f"no ping or network came for {timeout_s:g} s"
            reason = f"{self._cause(response, silent)} before network {network_id}"
            if response is Response.Timeout and (queued or fixed is not None):
                response = Response.NetworkSignalTimeout
            return self._because(response, reason)
        if signal[0] == self._network.signal:
            return Response.Success
        if signal[0] == self._complete:
            return self._because(Response.Completed, f"Complete came in place of network {network_id}")
        return self._because(
            Response.Unexpected, f"the byte {signal[0]} came in place of network {network_id}"
        )

    def _skip(self, layout: Layout) -> None:
        """Read past a message that a fork adds. If it is damaged, the next read meets the damage."""
        values: dict[str, Any] = {}
        scope = Scope(self.config, values)
        with contextlib.suppress(ProtocolError, ValueError):
            for name, field in layout.fields.items():
                arrays = [
                    slot.view(timed_read(self.wire, self.watch, self.timing, slot.nbytes, self.timeout_s)[1])
                    for slot in field.slots(name, scope)
                ]
                values[name] = field.join(arrays, scope)

    def _read_network(self, network_id: int) -> Response:
        values: dict[str, Any] = {}
        scope = Scope(self.config, values)
        for name, field in self._network.fields.items():
            if name == "snapshot" and self.loaded.has_shrunk(network_id):
                raise EngineCrash(
                    f"network {network_id} no longer has its size: the last one had a shorter model"
                )
            arrays = []
            for slot in field.slots(name, scope):
                size = slot.nbytes
                response, data = timed_read(self.wire, self.watch, self.timing, size, self.timeout_s)
                if response is not Response.Success:
                    cause = self._cause(response, f"the timeout of {self.timeout_s:g} s ran out")
                    place = f"after {len(data)} of the {size} bytes of network {network_id}'s {name}"
                    return self._because(response, f"{cause} {place}")
                arrays.append(slot.view(data))
            if name == "network_id":
                self._check_id(network_id, arrays[0].item())
            try:
                values[name] = field.join(arrays, scope)
            except ProtocolError as error:  # a fork's own count
                return self._because(Response.Unexpected, f"network {network_id}'s {name} is wrong: {error}")
            if name == "version":
                self.version = values[name]
        return self._load(network_id, values["snapshot"])

    def _cause(self, response: Response, timeout: str) -> str:
        if response is Response.Unexpected:
            unread = self.wire.peek() == self._complete
            return "the trainer exited, with its Complete still unread," if unread else "the trainer exited"
        return "the trainer closed the connection" if self.wire.ended else timeout


def timed_read(
    wire: Wire, watch: Watch, timing: Timing, size: int, timeout_s: float
) -> tuple[Response, bytes]:
    """Reads one field, or as much of it as comes. To the engine, a closed stream is only a quick timeout."""
    turns = turns_allowed(timeout_s, timing.turn_s)
    pieces: list[bytes] = []
    missing = size
    while missing:
        if turns <= 0:
            return Response.Timeout, b"".join(pieces)
        if watch.trainer_exited:
            return Response.Unexpected, b"".join(pieces)
        watch.check_max_wait("the trainer keeps it waiting")
        turns -= wire.wait_to_read(timing.socket_poll_s, turns)
        if piece := wire.read(missing):
            pieces.append(piece)
            missing -= len(piece)
    return Response.Success, b"".join(pieces)


def timed_write(wire: Wire, watch: Watch, timing: Timing, data: memoryview, timeout_s: float) -> Response:
    """Writes one field. Once the socket has taken a part, the engine blocks with no timeout."""
    turns = turns_allowed(timeout_s, timing.turn_s)
    rest = data
    while rest:
        watch.check_max_wait("the trainer does not read what it is sent")
        if len(rest) < len(data) and not wire.ended:
            wire.wait_to_write(timing.socket_poll_s, watch.turns_of_max_wait(timing.socket_poll_s))
        elif turns <= 0:
            return Response.Timeout
        elif watch.trainer_exited:
            return Response.Unexpected
        else:
            turns -= wire.wait_to_write(timing.socket_poll_s, turns)
        rest = rest[wire.write(rest) :]
    return Response.Success
