"""The game under test, over a socket."""

import contextlib
import select
import selectors
import socket
import time
from collections.abc import Callable, Sequence

import numpy as np

from lakit.codec import Complete, Message, Party, Ping, TrainedNetwork, encode
from lakit.codec.forks import fork_message
from lakit.codec.order import completes_needed
from lakit.conformance.engine_check.peer import Left, Options, Peer
from lakit.conformance.judge import events
from lakit.transport import clock
from lakit.transport.sockets import game_switches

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
        self._selector = selectors.SelectSelector()
        self._unsent = memoryview(b"")
        self._heard_at = self._pinged_at = 0.0

    def meet(self) -> None:
        self._connection = self._accept()
        self._listener.close()
        self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(self._connection, selectors.EVENT_READ)
        self.observe(events.Connected())
        self._heard_at = time.monotonic()
        while not self.seen.has_begun:
            self._poll(0.05)
            if not self.seen.has_begun and time.monotonic() - self._heard_at > self.options.reaction_s:
                self.give_up(f"nothing came for {self.options.reaction_s:g} s")

    def ping(self, *, until_taken: bool = False) -> None:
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
                self._poll(_GAP_S)
            later -= len(part)
        self._flush()

    def send_queued_sets(self, versions: Sequence[int]) -> None:
        self._write(self._encode([n for version in versions for n in self._set(self.snapshots, version)]))

    def complete(self) -> None:
        self._write(self._completes())
        self.hold(self.options.reaction_s)
        self.give_up(f"the connection was still open {self.options.reaction_s:g} s later")

    def close(self) -> None:
        self._listener.close()
        if (connection := self._connection) is None:
            return
        with connection, contextlib.suppress(OSError):
            connection.settimeout(_FAREWELL_S)
            connection.sendall(
                bytes(self._unsent) + (b"" if self.seen.ending.completes else self._completes())
            )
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
        pairs = zip(self.config.network_ids, snapshots, strict=False)
        return [TrainedNetwork(network_id, snapshot, version) for network_id, snapshot in pairs]

    def _completes(self) -> bytes:
        return self._encode([Complete()] * completes_needed(self.seen.config, self.seen.engine))

    def _encode(self, messages: Sequence[Message]) -> bytes:
        release = self.options.release
        return b"".join(piece for message in messages for piece in encode(message, self.seen.config, release))

    def _write(self, data: bytes) -> None:
        self._unsent = memoryview(data)
        self._flush()

    def _flush(self, keep: int = 0) -> None:
        """What a failure leaves unsent is finished by `close`, so that Complete comes between sets."""
        assert self._connection
        moved_at = time.monotonic()
        while len(self._unsent) > keep:
            try:
                sent = self._connection.send(self._unsent[: len(self._unsent) - keep])
                self.observe(events.Data(Party.TRAINER, bytes(self._unsent[:sent])))
                self._unsent, moved_at = self._unsent[sent:], time.monotonic()
            except BlockingIOError:
                if select.select([self._connection], [self._connection], [], 0.05)[0]:
                    self._poll(0)
                if time.monotonic() - moved_at > self.options.reaction_s:
                    self.give_up(f"the game read nothing for {self.options.reaction_s:g} s")
            except OSError:
                self.hold(self.options.reaction_s)  # reading tells whether a Stop came first
                raise Left("the game closed the connection") from None

    def _receive(self, wait: float) -> None:
        assert self._connection
        if clock.select(self._selector, wait):
            try:
                data = self._connection.recv(_READ_SIZE)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self._heard_at = time.monotonic()
            self.observe(events.Data(Party.ENGINE, data) if data else events.Closed(Party.ENGINE))
            self._answer_fork_messages()
        elif self.seen.game.decoder.layout and self.seen.is_live:
            self._watch_stall(self._connection)

    def _answer_fork_messages(self) -> None:
        release, counts = self.seen.engine, self.seen.traffic.fork_messages
        for layout in release.layouts:
            if layout.answers and counts[layout.message] < counts[layout.answers] and not self._unsent:
                answer = fork_message(layout, release, self.seen.config, np.random.default_rng(0))
                self._write(self._encode([answer]))

    def _watch_stall(self, connection: socket.socket) -> None:
        """A game whose message is too short thinks that it is waiting for us."""
        now = time.monotonic()
        if now - self._heard_at > self.options.reaction_s:
            self.give_up(f"nothing came for {self.options.reaction_s:g} s")
        if now - max(self._heard_at, self._pinged_at) > _STALL_PING_S and not (
            self._unsent or self.seen.ending.completes
        ):
            self._pinged_at = now
            with contextlib.suppress(OSError):
                connection.send(self._encode([Ping()]))
