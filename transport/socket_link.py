"""The trainer's end of one socket."""

import contextlib
import socket
from typing import Protocol

from lakit.codec import (
    DEFAULT_LIMITS,
    Complete,
    Config,
    ConfigMessage,
    Decoder,
    Event,
    Experience,
    InitialNetwork,
    Limits,
    Message,
    Method,
    Party,
    Ping,
    ProtocolError,
    Release,
    State,
    Stop,
    TrainedNetwork,
    encode,
    next_state,
)
from lakit.transport.link import Cause, Ending, NetworkSet, Run

_READS_PER_POLL = 256
"""So that one game's large buffer does not hold up another's pings."""


class ByteStream(Protocol):
    """The part of a non-blocking socket that a link uses. Both transfers may raise BlockingIOError."""

    def recv_into(self, buffer: memoryview, /) -> int: ...

    def send(self, data: memoryview, /) -> int: ...

    def shutdown(self, how: int, /) -> None: ...

    def close(self) -> None: ...


class SocketLink:
    def __init__(
        self,
        stream: ByteStream,
        name: str = "game",
        *,
        release: Release | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.name = name
        self.is_game = False
        self.closed = False
        self.reading = True
        """False while a buffer that came early is left in the socket."""
        self._stream = stream
        self._decoder = Decoder(Party.ENGINE, release=release, limits=limits)
        self._state = State.CONNECTED
        self._initial: list[bytes] = []
        self._unsent = memoryview(b"")
        self._completed = False
        self._discarded: memoryview | None = None
        """Where input goes once it makes no sense. Leaving it unread would block the game, or reset it."""

    @property
    def sending(self) -> bool:
        return bool(self._unsent)

    @property
    def received(self) -> int:
        return self._decoder.offset

    @property
    def config(self) -> Config | None:
        return self._decoder.config

    def poll(self, take_experience: bool) -> Run | Experience | Ending | None:
        self._flush()
        try:
            for _ in range(_READS_PER_POLL):
                if self._discarded is not None:
                    if not self._stream.recv_into(self._discarded):
                        return self._disconnected()
                    continue
                layout = self._decoder.layout
                self.reading = take_experience or layout is None or layout.message is not Experience
                if not self.reading:
                    break
                count = self._stream.recv_into(self._decoder.window())
                if count == 0:
                    return self._disconnected()
                message = self._decoder.advance(count)
                if message is not None and (event := self._take(message)) is not None:
                    return event
        except BlockingIOError:
            pass
        except OSError:
            return self._disconnected()
        except ProtocolError as error:
            # A JSON object in a config message is a game's mistake. Anything less is junk.
            self.is_game |= b"{" in self._decoder.values.get("json", b"")[:8]
            self._discarded = memoryview(bytearray(1 << 16))
            return Ending(Cause.REFUSED, str(error))
        return None

    def send_set(self, networks: NetworkSet) -> None:
        self._send(
            [TrainedNetwork(i, snapshot, networks.version) for i, snapshot in enumerate(networks.snapshots)]
        )

    def send_ping(self) -> None:
        self._send([Ping()])

    def send_complete(self, times: int) -> None:
        self._completed = True
        self._send([Complete()] * times)

    def close(self) -> None:
        self.closed = True
        self._stream.close()

    def _send(self, messages: list[Message]) -> None:
        # Joined, so that a set goes out in one piece and nothing can land inside a message.
        pieces = [piece for message in messages for piece in encode(message, self._decoder.config)]
        self._unsent = memoryview(b"".join([self._unsent, *pieces]))
        self._flush()

    def _flush(self) -> None:
        if not self._unsent:
            return
        try:
            while self._unsent:
                self._unsent = self._unsent[self._stream.send(self._unsent) :]
            if self._completed:
                self._stream.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = memoryview(b"")  # reading tells whether a Stop came first

    def _take(self, message: Message) -> Run | Experience | Ending | None:
        config = self._decoder.config
        method = config.method if config else Method.PPO
        if isinstance(message, Stop):
            self.is_game = self.is_game or not self._more_follows()
            return Ending(Cause.COMPLETED if self._completed else Cause.STOPPED, "the game sent Stop")
        assert config is not None
        if isinstance(message, Experience):
            self._state = next_state(method, self._state, Event.EXPERIENCE)
            return message
        if isinstance(message, ConfigMessage):
            self.is_game = True
            self._state = next_state(method, self._state, Event.CONFIG)
        elif isinstance(message, InitialNetwork):
            next_state(method, self._state, Event.INITIAL_SET)
            if message.network_id != len(self._initial):
                raise ProtocolError(
                    f"network {message.network_id} came where network {len(self._initial)} was due"
                )
            self._initial.append(message.snapshot)
        if self._state is not State.CONFIGURED or len(self._initial) < len(config.networks):
            return None
        self._state = next_state(method, self._state, Event.INITIAL_SET)
        return Run(config, tuple(self._initial))

    def _more_follows(self) -> bool:
        with contextlib.suppress(OSError):
            return self._stream.recv_into(memoryview(bytearray(1))) > 0
        return False

    def _disconnected(self) -> Ending:
        if self._completed:
            return Ending(Cause.COMPLETED, "the game took Complete")
        if self._decoder.layout is None:
            return Ending(Cause.LOST, "the game disconnected")
        return Ending(
            Cause.LOST,
            f"the game disconnected inside {self._decoder.position}, at offset {self._decoder.offset}",
        )
