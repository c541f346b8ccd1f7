"""The probe's end of a socket."""

import contextlib
import select
import socket
import time
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, NoReturn

from lakit.aliases.arguments import renamed
from lakit.codec import (
    Complete,
    ConfigMessage,
    Decoder,
    Experience,
    InitialNetwork,
    Message,
    Party,
    Ping,
    ProtocolError,
    Stop,
    TrainedNetwork,
    config_document,
    encode,
    format_document,
)
from lakit.conformance.games.sample import SampleGame
from lakit.conformance.launching import NoConnection, TrainerLaunch
from lakit.conformance.probe import framing
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.findings import FAILS, Broken, Finding

_READ_SIZE = 1 << 16
_DRIBBLE_GAP_S = 0.002
_AFTERMATH_S = 0.2
_RESTART_PATIENCE = 3
"""A trainer that is attached to has to be started again after each case, perhaps by hand."""


class Pacing(Enum):
    FIELDS = "one write for each field, as the engine sends"
    DRIBBLE = "short fields byte by byte and long ones in uneven pieces, with pauses"
    JOINED = "held back until the probe next reads or is flushed, then in one write"


@renamed(stage="launch", world="game")
class SocketProbe(Probe):
    def __init__(self, launch: TrainerLaunch, game: SampleGame, **options: Any) -> None:
        super().__init__(launch, game, **options)
        self.pacing = Pacing.FIELDS
        self.hold_next_set = 0.0
        """Stop reading for this long once the next set has begun, so that the trainer's write is held up."""
        self.connection: socket.socket | None = None
        self.closed_by_trainer = False
        self._decoder = Decoder(Party.TRAINER, game.config)
        self._held: list[memoryview] = []
        self._last_byte_at = self._empty_at = 0.0
        # The bytes since the last whole network began, to explain a stream that loses its place.
        self._recent, self._recent_offset = bytearray(), 0
        self._arrivals: list[int] = []
        self._last_network: tuple[int, int] | None = None

    def connect(self) -> None:
        if self.connection is None:
            self.connection = self.open_connection()
            self.connection.setblocking(False)
            self.timeline.add(Party.ENGINE, "connects")
            self.confirmed.add("LAUNCH-READY")

    def open_connection(self) -> socket.socket:
        """Any connection to the trainer, once it listens."""
        began = self.clock.now()
        limit = self.timeout * (1 if self.launch.process else _RESTART_PATIENCE)
        while True:
            late = self.clock.now() - began > limit
            with contextlib.suppress(NoConnection):
                return self.launch.connect(0.1)
            self._pump(0)
            expected = "a listener on {}:{}".format(*self.launch.address or ())
            if gone := self.gone():
                self.fail("LAUNCH-READY", expected, f"{gone} before it listened", FAILS)
            if late:
                got = f"nothing listened within {limit:g} s"
                self.fail(
                    "LAUNCH-READY",
                    expected,
                    got,
                    f"the engine gives up, and {FAILS}",
                    needs_retry=bool(self.launch.process),
                )

    def config_message(self) -> ConfigMessage:
        document = config_document(self.config)
        if self.edit:
            self.edit(document)
        return ConfigMessage(format_document(document, self.newline).encode(errors="surrogatepass"))

    def send_config(self) -> None:
        message = self.config_message()
        self.timeline.add(Party.ENGINE, "config", message.length)
        self.send(message)

    def send_networks(self, count: int | None = None) -> None:
        self.begun = True
        for network_id, snapshot in enumerate(self.game.snapshots[:count]):
            self.timeline.add(Party.ENGINE, f"network {network_id}", len(snapshot))
            self.send(InitialNetwork(network_id, snapshot))

    def send_stop(self) -> None:
        self.timeline.add(Party.ENGINE, "Stop")
        with contextlib.suppress(Broken):  # a trainer that has gone already need not hear it
            self.send(Stop())
            self.flush()
        self.terminate()

    def terminate(self) -> None:
        if self.connection:
            self.timeline.add(Party.ENGINE, "closes")
            self.connection.close()
        self.connection = None

    def send(self, message: Message) -> None:
        fields = encode(message, self.config)
        if self.pacing is Pacing.JOINED:
            self._held += fields
        elif self.pacing is Pacing.DRIBBLE:
            self.write([piece for field in fields for piece in self._crumbs(field)], _DRIBBLE_GAP_S)
        else:
            self.write(fields)

    def flush(self) -> None:
        held, self._held = self._held, []
        if held:
            self.write([b"".join(held)])

    def write(self, pieces: Sequence[bytes | memoryview], gap: float = 0.0) -> None:
        """Any bytes, one write for each piece. With a `gap` between them they also arrive apart."""
        self.connect()
        assert self.connection
        with contextlib.suppress(OSError):  # the write below reports a connection that is gone
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, gap > 0)
        for piece in pieces:
            self._write(self.connection, memoryview(piece))
            if gap:
                time.sleep(gap)

    def gone(self) -> str | None:
        return super().gone() or ("the trainer closed the connection" if self.closed_by_trainer else None)

    def _write_experience(self, experience: Experience) -> None:
        self.send(experience)
        self.flush()

    def _crumbs(self, field: memoryview) -> Iterator[memoryview]:
        # An odd cut falls inside a float, and the last one leaves a single byte.
        size = len(field)
        cuts = (
            range(size)
            if size <= 4
            else sorted({0, 1, int(self.rng.integers(1, size)) | 1, size - 1} - {size})
        )
        return (field[start:end] for start, end in zip(cuts, [*cuts[1:], size], strict=True))

    def _write(self, connection: socket.socket, rest: memoryview) -> None:
        moved_at = self.clock.now()
        while rest:
            try:
                rest = rest[connection.send(rest) :]
                moved_at = self.clock.now()
            except BlockingIOError:
                self._pump(0)
                if (
                    not select.select([], [connection], [], 0.05)[1]
                    and self.clock.now() - moved_at > self.timeout
                ):
                    got = f"the trainer has read nothing for {self.timeout:g} s"
                    self.fail(
                        "REPLY-EACH",
                        "a trainer that reads",
                        got,
                        "the editor freezes in its write",
                        needs_retry=True,
                    )
            except OSError:
                self.closed_by_trainer = True
                self._lost_while_sending()

    def _lost_while_sending(self) -> NoReturn:
        if self.launch.process:
            self.launch.process.wait(0.5)  # its exit code says more than the closed socket
        self.fail("REPLY-EACH", "a trainer that reads", f"{self.gone()} while the game was sending", FAILS)

    def _read(self, wait: float) -> None:
        self.flush()
        if self.connection is None or self.closed_by_trainer:
            time.sleep(wait)
            return
        if (data := self._receive(self.connection, wait if self._mid_set() else 10 * wait)) is None:
            return
        if self._partial and self._decoder.layout is None:
            self._pause = max(self._pause, self._empty_at - self._last_byte_at)
        self._last_byte_at = time.perf_counter()
        self._heard()
        self._take(data)
        if self.hold_next_set and self._mid_set():
            self.timeline.add(Party.ENGINE, f"reads nothing for {self.hold_next_set:g} s")
            time.sleep(self.hold_next_set)
            self.hold_next_set = 0.0
            self._heard()

    def _receive(self, connection: socket.socket, wait: float) -> bytes | None:
        looked_at = time.perf_counter()
        if not select.select([connection], [], [], wait)[0]:
            self._empty_at = looked_at + wait
            return None
        try:
            data = connection.recv(_READ_SIZE)
        except OSError:
            data = b""
        if not data:
            self.closed_by_trainer = True
            self.timeline.add(Party.TRAINER, "closes")
            return None
        if self._decoder.layout is None and self._decoder.offset == self._recent_offset + len(self._recent):
            data = self._skip_pings(data)
        if data:
            self._arrivals.append(self._recent_offset + len(self._recent))
            self._recent += data
        return data

    def _skip_pings(self, data: bytes) -> bytes:
        """Counts a run of pings at once. One by one, a flood would come faster than it is decoded."""
        rest = data.lstrip(b"".join(encode(Ping(), self.config)))
        if len(rest) < len(data):
            self._on_ping(len(data) - len(rest))
        return rest

    def _take(self, data: bytes) -> None:
        decoder = self._decoder
        start = decoder.message_offset
        try:
            for message in decoder.feed(data):
                if isinstance(message, TrainedNetwork):
                    self._check_framing(start, message.network_id)
                    self._last_network = (start, message.network_id)
                    self._on_network(message.network_id, message.snapshot, message.version)
                elif isinstance(message, Complete):
                    self._on_complete()
                elif isinstance(message, Ping):
                    self._on_ping()
                start = decoder.message_offset
        except ProtocolError as error:
            self._explain(start)
            assert error.offset is not None
            if decoder.layout is None:
                raise Broken(
                    framing.stray_byte(self._recent[error.offset - self._recent_offset], self.config)
                ) from None
            at = error.offset - self._recent_offset
            self._check_id(int.from_bytes(self._recent[at : at + 4], "little", signed=True))
            self.fail("REPLY-ORDER", "a network's id", error.problem, "the editor crashes")
        if "network_id" in decoder.values:  # the engine does not wait for the rest to crash
            self._check_framing(start, decoder.values["network_id"])
        self._forget(self._last_network[0] if self._last_network else start)

    def _check_framing(self, start: int, network_id: int) -> None:
        if network_id != len(self._partial) and not self.completes:
            self._explain(start)
            self._check_id(network_id)
        if finding := framing.shifted_header(self._desynced(start, len(self._partial), limit=128)):
            raise Broken(finding)

    def _explain(self, start: int) -> None:
        """The message at `start` is wrong. Raises if the cause is a shifted header, or the network
        before it."""
        end = time.perf_counter() + _AFTERMATH_S
        while self.connection and not self.closed_by_trainer and time.perf_counter() < end:
            self._receive(self.connection, 0.02)
        finding = None
        if self._last_network:
            finding = framing.wrong_length(self._desynced(*self._last_network), start - self._last_network[0])
        if finding is None and self._decoder.layout is not None:
            finding = framing.shifted_header(self._desynced(start, len(self._partial)))
        if finding:
            raise Broken(finding)

    def _desynced(self, start: int, network_id: int, limit: int | None = None) -> framing.DesyncedBytes:
        at = start - self._recent_offset
        data = bytes(self._recent[at : at + limit] if limit else self._recent[at:])
        arrivals = [] if limit else [arrival - start for arrival in self._arrivals]
        return framing.DesyncedBytes(
            self.config, network_id, data, arrivals, self.game.snapshots[0][: framing.MAGIC_SIZE]
        )

    def _forget(self, before: int) -> None:
        if before > self._recent_offset:
            del self._recent[: before - self._recent_offset]
            self._recent_offset = before
            self._arrivals = [arrival for arrival in self._arrivals if arrival >= before]

    def _mid_set(self) -> bool:
        return super()._mid_set() or self._decoder.layout is not None

    def _position(self) -> str:
        return (
            f"inside the message of network {len(self._partial)}"
            if self._decoder.layout
            else super()._position()
        )

    def _after_losing_trainer(self) -> str:
        if self.launch.process and self.launch.process.alive and self.config.release.timing.signal_timeout_s:
            return f"{FAILS}, and 5.6 crashes as it reports that"
        return super()._after_losing_trainer()

    def _silence(self) -> Finding:
        if self._decoder.layout is None:
            return super()._silence()
        desynced = self._desynced(self._decoder.message_offset, len(self._partial))
        missing = desynced.size - len(desynced.data)
        got = f"the message of network {desynced.network_id} stalled {missing} bytes before its end"
        # A stall can be anywhere. One close to the end is a snapshot that is too short.
        requirement = "REPLY-LENGTH" if missing <= desynced.size // 4 else "TIME-SILENCE"
        return Finding(requirement, f"{desynced.size} bytes", got, f"the engine times out, and {FAILS}", True)
