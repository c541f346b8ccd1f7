"""The game under test, over a socket."""

import contextlib
import select
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence

from lakit.codec import (
    Complete,
    ConfigMessage,
    Experience,
    InitialNetwork,
    Message,
    Method,
    Party,
    Ping,
    Stop,
    TrainedNetwork,
    encode,
)
from lakit.conformance.engine_check.peer import Left, Options, Peer
from lakit.conformance.engine_check.stream import GameStream
from lakit.conformance.probe import Broken
from lakit.transport.listeners import game_switches

_READ_SIZE = 1 << 20
_MOST_STRANGERS = 32
_GAP_S = 0.01
_STALL_PING_S = 0.5
_FAREWELL_S = 2.0


class SocketPeer(Peer):
    """Takes the listener over. `abandoned` says whether the game that launched us has died."""

    def __init__(
        self, listener: socket.socket, options: Options, abandoned: Callable[[], bool] = lambda: False
    ) -> None:
        super().__init__(options)
        self.place = "{}:{}".format(*listener.getsockname())
        self.game_switches = game_switches(listener)
        self._listener, self._abandoned = listener, abandoned
        self._connection: socket.socket | None = None
        self._stream = GameStream(options.release, options.limits)
        self._inbox: deque[Message] = deque()
        self._unsent = memoryview(b"")
        self._closed = False
        self._heard_at = self._pinged_at = 0.0

    @property
    def carries_version(self) -> bool:
        return "version" in self.config.release.layout(Experience).fields

    def meet(self) -> None:
        self._connection = self._accept()
        self._listener.close()
        self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.timeline.add(Party.ENGINE, "connects")
        self._heard_at = time.monotonic()
        while not self.judge.has_begun:
            if (experience := self._poll(0.05)) is not None:
                self.judge.take(experience)
                self._check_order()
            if not self.judge.has_begun and time.monotonic() - self._heard_at > self.options.reaction_s:
                raise Left(f"nothing came for {self.options.reaction_s:g} s", silent=True)

    def ping(self, *, until_taken: bool = False) -> None:
        self.timeline.add(Party.TRAINER, "Ping")
        self._write(self._encode([Ping()]))

    def send_set(self, snapshots: Sequence[bytes], version: int, *, pings_between: bool = False) -> None:
        networks = self._set(snapshots, version)
        pings: list[Message] = [Ping(), Ping()] if pings_between else []
        self._unsent = memoryview(self._encode([m for network in networks for m in (*pings, network)]))
        if pings_between:  # a Stop before the set is whole can only be a failure
            self._flush(keep=len(self._encode(networks[-1:])))
            self.hold(10 * _GAP_S)
        self._flush()

    def send_split_set(self, version: int) -> None:
        """With pauses inside each id, version and snapshot, but never before a signal byte."""
        parts = [self._encode([network]) for network in self._set(self.snapshots, version)]
        self._unsent = memoryview(b"".join(parts))
        later = len(self._unsent)
        for part in parts:
            for cut in sorted({1, 3, 7, len(part) // 2 | 1, len(part) - 1}):
                self._flush(keep=later - min(cut, len(part) - 1))
                self._expect_nothing(_GAP_S)
            later -= len(part)
        self._flush()

    def send_queued_sets(self, versions: Sequence[int]) -> None:
        self._write(self._encode([n for version in versions for n in self._set(self.snapshots, version)]))

    def complete(self) -> None:
        self._write(self._completes())
        self.hold(self.options.reaction_s)

    def close(self) -> None:
        self._listener.close()
        if (connection := self._connection) is None:
            return
        with connection, contextlib.suppress(OSError):
            connection.settimeout(_FAREWELL_S)
            connection.sendall(bytes(self._unsent) + (b"" if self.completed else self._completes()))
            # Closing with unread bytes would reset the connection, and Complete could be lost.
            deadline = time.monotonic() + _FAREWELL_S
            while time.monotonic() < deadline and connection.recv(_READ_SIZE):
                pass

    def _accept(self) -> socket.socket:
        """The first connection that speaks. Port probes come and go before it."""
        self._listener.setblocking(False)
        silent: list[socket.socket] = []
        deadline = time.monotonic() + self.options.wait_s
        try:
            while time.monotonic() < deadline and not self._abandoned():
                for ready in select.select([self._listener, *silent], [], [], 0.1)[0]:
                    if ready is self._listener:
                        with contextlib.suppress(OSError):
                            silent.append(ready.accept()[0])
                        continue
                    silent.remove(ready)
                    with contextlib.suppress(OSError):
                        if ready.recv(1, socket.MSG_PEEK):
                            ready.setblocking(False)
                            return ready
                    ready.close()
                if len(silent) > _MOST_STRANGERS:
                    silent.pop(0).close()
        finally:
            for connection in silent:
                connection.close()
        raise Left(f"no game began training on {self.place}", silent=True)

    def _set(self, snapshots: Sequence[bytes], version: int) -> list[Message]:
        self.version = version
        self.timeline.add(Party.TRAINER, f"set, version {version}", sum(map(len, snapshots)))
        return [TrainedNetwork(i, snapshot, version) for i, snapshot in enumerate(snapshots)]

    def _completes(self) -> bytes:
        self.completed = True
        self.timeline.add(Party.TRAINER, "Complete")
        config = self.judge.config
        if config is None:
            return self._encode([Complete()] * 4)
        reads_on = config.method is Method.PPO and config.release.timing.reads_on_after_failure
        return self._encode([Complete()] * (len(config.networks) if reads_on else 1))

    def _encode(self, messages: Sequence[Message]) -> bytes:
        release = self.options.release
        return b"".join(
            piece for message in messages for piece in encode(message, self.judge.config, release)
        )

    def _write(self, data: bytes) -> None:
        self._unsent = memoryview(data)
        self._flush()

    def _flush(self, keep: int = 0) -> None:
        """What a failure leaves unsent is finished by `close`, so that Complete comes between sets."""
        assert self._connection
        moved_at = time.monotonic()
        while len(self._unsent) > keep:
            try:
                self._unsent = self._unsent[self._connection.send(self._unsent[: len(self._unsent) - keep]) :]
                moved_at = time.monotonic()
            except BlockingIOError:
                if select.select([self._connection], [self._connection], [], 0.05)[0]:
                    self._expect_nothing(0)
                if time.monotonic() - moved_at > self.options.reaction_s:
                    raise Left(
                        f"the game read nothing for {self.options.reaction_s:g} s", silent=True
                    ) from None
            except OSError:
                self.hold(self.options.reaction_s)  # reading tells whether a Stop came first
                raise Left("the game closed the connection") from None

    def _poll(self, wait: float) -> Experience | None:
        if not self._inbox:
            self._receive(wait)
        if self._inbox:
            message = self._inbox.popleft()
            if isinstance(message, Experience):
                return message
            self._take(message)
        elif loss := self._stream.loss:
            self._receive(0.1)  # the bytes that follow can show another release's framing
            raise Broken((self._stream.loss or loss).finding)
        elif self._stream.decoder.layout:
            self._watch_stall()
        elif self._closed:
            self.timeline.add(Party.ENGINE, "closes")
            raise Left("the game closed the connection")
        return None

    def _take(self, message: Message) -> None:
        if isinstance(message, ConfigMessage) and self._stream.decoder.config:
            self.timeline.add(Party.ENGINE, "config", message.length)
            self.judge.take_config(self._stream.decoder.config, message.json)
        elif isinstance(message, InitialNetwork):
            self.timeline.add(Party.ENGINE, f"network {message.network_id}", len(message.snapshot))
            self.judge.take(message)
        elif isinstance(message, Stop):
            self.timeline.add(Party.ENGINE, "Stop")
            raise Left("the game sent Stop", stopped=True)
        self._check_order()

    def _watch_stall(self) -> None:
        """A game whose message is too short thinks that it is waiting for us."""
        now = time.monotonic()
        if self._closed:
            raise Broken(self._stream.break_off("the game closed the connection").finding)
        if now - self._heard_at > self.options.reaction_s:
            raise Broken(self._stream.break_off(f"nothing came for {self.options.reaction_s:g} s").finding)
        if now - max(self._heard_at, self._pinged_at) > _STALL_PING_S and not (
            self._unsent or self.completed
        ):
            self._pinged_at = now
            assert self._connection
            with contextlib.suppress(OSError):
                self._connection.send(self._encode([Ping()]))

    def _receive(self, wait: float) -> None:
        assert self._connection
        if self._closed or not select.select([self._connection], [], [], wait)[0]:
            return
        try:
            data = self._connection.recv(_READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._closed, self._heard_at = not data, time.monotonic()
        self._inbox.extend(piece.message for piece in self._stream.feed(data))
