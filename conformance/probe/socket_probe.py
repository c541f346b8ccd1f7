"""The probe's end of a socket."""

import contextlib
import itertools
import select
import selectors
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any

from lakit.codec import Config, ConfigMessage, Experience, InitialNetwork, Message, Party, Stop, encode
from lakit.codec.config_json import config_document, format_document
from lakit.codec.forks import fork_message, with_fork_values
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken, Finding
from lakit.conformance.launch import NoConnection, TrainerLaunch
from lakit.conformance.probe.base import Probe
from lakit.engine.game import Game
from lakit.transport import clock

_READ_SIZE = 1 << 16
_DRIBBLE_GAP_S = 0.002
_DYING_S = 0.5
"""A dying trainer closes its socket a moment before it exits, and its exit code says more."""


class Pacing(Enum):
    FIELDS = "one write for each field, as the engine sends"
    DRIBBLE = "short fields byte by byte and long ones in uneven pieces, with pauses"
    JOINED = "held back until the probe next reads or is flushed, then in one write"


class SocketProbe(Probe):
    def __init__(self, launch: TrainerLaunch, game: Game, **options: Any) -> None:
        super().__init__(launch, game, **options)
        self.pacing = Pacing.FIELDS
        self.hold_next_set = 0.0
        """Stop reading for this long once the next set has begun, so that the trainer's write is held up."""
        self.connection: socket.socket | None = None
        self._selector = selectors.SelectSelector()
        self._has_ended = False
        self._unsent: list[memoryview] = []

    def connect(self) -> None:
        if self.connection is None:
            self.attach(self.open_connection())

    def attach(self, connection: socket.socket) -> None:
        self.connection = connection
        connection.setblocking(False)
        self._selector = selectors.SelectSelector()
        self._selector.register(connection, selectors.EVENT_READ)
        self.observe(events.Connected())

    def open_connection(self) -> socket.socket:
        """A new connection to the trainer, once it listens."""
        while True:
            with contextlib.suppress(NoConnection):
                return self.launch.connect(0.1)
            self._pump(0)

    def config_message(self, config: Config | None = None) -> ConfigMessage:
        document = config_document(config or self.config)
        if self.edit:
            self.edit(document)
        return ConfigMessage(format_document(document, self.newline).encode(errors="surrogatepass"))

    def _write_config(self, config: Config) -> None:
        self.send(self.config_message(config))

    def _write_networks(self, networks: Iterable[InitialNetwork]) -> None:
        for network in networks:
            self.send(network)

    def _write_experience(self, experience: Experience) -> None:
        self.send(experience)
        self.flush()

    def _write_stop(self) -> None:
        if self.connection:
            with contextlib.suppress(Broken):  # a trainer that has gone already need not hear it
                self.send(Stop())
                self.flush()

    def terminate(self) -> None:
        if self.connection:
            self.observe(events.Closed(Party.ENGINE))
            self.connection.close()
        self.connection = None

    def send(self, message: Message) -> None:
        config = self.configs.config_of(message)
        if not isinstance(message, InitialNetwork) or message.network_id == config.network_ids[0]:
            self._send_additions(type(message))
        fields = encode(with_fork_values(message, config, self.rng), config)
        if self.pacing is Pacing.JOINED:
            self._unsent += fields
        elif self.pacing is Pacing.DRIBBLE:
            self.write([piece for field in fields for piece in self._crumbs(field)], _DRIBBLE_GAP_S)
        else:
            self.write(fields)
        self._await_answers(type(message))

    def _send_additions(self, following: type[Message]) -> None:
        """Send the messages that a fork adds in front of `following`."""
        release = self.config.release
        for layout in release.sent_before(following):
            self.send(fork_message(layout, release, self.config, self.rng))

    def _await_answers(self, sent: type[Message]) -> None:
        """Wait for the answers that a fork requires to one of its own messages."""
        seen, counts = self.seen, self.seen.traffic.fork_messages
        if not (answers := self.config.release.answers_to(sent)):
            return

        def missing() -> list[str]:
            return [layout.name for layout in answers if counts[layout.message] < counts[sent]]

        self.flush()
        self.wait_until(lambda: not missing() or seen.ending.trainer_left, seen.timeout)
        if missing():
            got = seen.ending.trainer_left or f"none came in {seen.timeout:g} s"
            expected = f"{' and '.join(missing())} in answer to {sent.__name__}"
            raise Broken(Finding("REPLY-EACH", expected, got, "the game gives up, and training fails"))

    def send_config_in_pieces(self, gap: float) -> None:
        """Send the config with cuts inside its length, and inside a character if one has several bytes."""
        self._send_additions(ConfigMessage)
        data = b"".join(encode(self.config_message(), self.config))
        inside_a_letter = next((at + 1 for at in range(5, len(data)) if data[at] > 127), len(data) // 2)
        cuts = (0, 1, 3, 5, inside_a_letter, len(data) - 1, len(data))
        self.write([data[start:end] for start, end in itertools.pairwise(cuts)], gap)

    def hurry(self, experience: Experience) -> None:
        """Uses one write. Field by field, each buffer would wait 40 ms for a delayed acknowledgement."""
        pacing, self.pacing = self.pacing, Pacing.JOINED
        self.exchange(experience)
        self.pacing = pacing

    def flush(self) -> None:
        held, self._unsent = self._unsent, []
        if held:
            self.write([b"".join(held)])

    def write(self, pieces: Sequence[bytes | memoryview], gap: float = 0.0) -> None:
        """Send raw bytes, with one write for each piece. A `gap` in seconds makes them arrive apart."""
        self.connect()
        assert self.connection
        with contextlib.suppress(OSError):  # the write below reports a connection that is gone
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, gap > 0)
        for piece in pieces:
            self._write(self.connection, memoryview(piece))
            if gap:
                time.sleep(gap)

    def _crumbs(self, field: memoryview) -> Iterator[memoryview]:
        # An odd cut falls inside a float, and the last one leaves a single byte.
        size = len(field)
        cuts = range(size) if size <= 4 else (0, 1, int(self.rng.integers(1, size)) | 1, size - 1)
        return (field[start:end] for start, end in itertools.pairwise(sorted({*cuts, size})))

    def _write(self, connection: socket.socket, rest: memoryview) -> None:
        while rest:
            try:
                sent = connection.send(rest)
            except BlockingIOError:
                self.observe(events.Blocked())
                self._pump(0)
                select.select([], [connection], [], 0.05)
            except OSError:
                self._await(lambda: self._has_ended)  # reading tells how it has left
                return
            else:
                self.observe(events.Data(Party.ENGINE, bytes(rest[:sent])))
                rest = rest[sent:]

    def _read(self, wait: float) -> bool:
        self.flush()
        looked_at = self.now()
        if not (self.seen.is_inside_set or self.seen.ending.completes):
            wait *= 10
        if self.connection is None or self._has_ended:
            time.sleep(wait)
        elif clock.select(self._selector, wait):
            self._receive(self.connection, looked_at)
            return True
        self.observe(events.Quiet(), min(looked_at + wait, self.now()))
        return False

    def _receive(self, connection: socket.socket, looked_at: float) -> None:
        try:
            data = connection.recv(_READ_SIZE)
        except OSError:
            data = b""
        if not data:
            self._has_ended, process = True, self.launch.process
            if process and not self.seen.ending.completes and process.wait(_DYING_S):
                self._observe_exit()
            self.observe(events.Closed(Party.TRAINER))
            return
        self.observe(events.Data(Party.TRAINER, data))
        if len(data) < _READ_SIZE:
            self.observe(events.Quiet(), looked_at)
        if self.hold_next_set and self.seen.is_inside_set:
            self.seen.timeline.add(Party.ENGINE, f"reads nothing for {self.hold_next_set:g} s")
            time.sleep(self.hold_next_set)
            self.hold_next_set = 0.0
