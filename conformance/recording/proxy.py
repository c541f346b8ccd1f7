"""A TCP proxy that passes every byte on as soon as it has it, and understands none of them.

Each game has a thread, which does nothing between a read and the matching write but queue a record.
Nothing here parses or judges: Python code that ran meanwhile would hold the GIL for 5 ms at a time, and
the engine's drain allows a pause of 1 ms.
"""

import contextlib
import math
import os
import select
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lakit.artifacts.recording import LARGEST_RECORD, Kind
from lakit.codec import Party
from lakit.conformance.launch import NoConnection
from lakit.conformance.recording.writing import Writer
from lakit.transport import LaunchError

_WAKE_S = 0.1
LINGER_S = 5.0
"""How long a trainer may be silent once its game has finished sending. The stock one never closes."""
_FAREWELL_S = 2.0
"""After `stop`, how long to wait for a lull, which shows that neither peer is inside a message."""
_MOST_CONNECTIONS = 256
"""At two sockets each, this keeps within what `select` can take."""


@dataclass
class _Flow:
    """One direction of a connection."""

    party: Party
    source: socket.socket
    sink: socket.socket
    unsent: memoryview = memoryview(b"")  # noqa: RUF009 (read-only)
    ended: bool = False


class Proxy:
    """`dial` gives a new connection to the trainer, or raises NoConnection.

    `farewells` has the bytes that `stop` sends in each party's name, so that its peer is not just cut off.
    """

    def __init__(
        self,
        listener: socket.socket,
        dial: Callable[[], socket.socket],
        writer: Writer,
        farewells: Mapping[Party, bytes] | None = None,
    ) -> None:
        self._farewells = farewells or {}
        self._stop_by = math.inf
        self._listener, self._dial, self._writer = listener, dial, writer
        self._threads: list[threading.Thread] = []
        self._notices: deque[str] = deque()
        self._stopping = threading.Event()
        self._count = 0
        self.has_served = False
        """Whether a game has spoken. A port probe does not count."""

    def serve(
        self,
        *,
        keep_waiting: bool = False,
        give_up: Callable[[], bool] = lambda: False,
        on_notice: Callable[[str], object] = lambda notice: None,
    ) -> None:
        """Runs until the last game has left, `give_up` is true while none is there, or `stop` is called."""
        self._listener.setblocking(False)
        while not self._stopping.is_set():
            if select.select([self._listener], [], [], _WAKE_S)[0]:
                self._accept()
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            while self._notices:  # shown from here, since a paused console blocks whoever prints
                on_notice(self._notices.popleft())
            if not self._threads and ((self.has_served and not keep_waiting) or give_up()):
                break

    def stop(self) -> None:
        """Send the farewells, and close every connection."""
        self._stop_by = time.monotonic() + _FAREWELL_S
        self._stopping.set()
        for thread in self._threads:  # one that is still dialling has nothing to close
            thread.join(max(self._stop_by - time.monotonic(), 0) + _WAKE_S)

    def _accept(self) -> None:
        try:
            game, (host, port) = self._listener.accept()
        except OSError:
            return
        if len(self._threads) >= _MOST_CONNECTIONS:
            self._notices.append(f"refused {host}:{port}: {_MOST_CONNECTIONS} connections are open")
            game.close()
            return
        self._count += 1
        self._writer.add(Kind.OPEN, self._count, data=f"{host}:{port}".encode())
        self._notices.append(f"connection {self._count} comes from {host}:{port}")
        self._threads.append(threading.Thread(target=self._carry, args=(self._count, game), daemon=True))
        self._threads[-1].start()

    def _carry(self, number: int, game: socket.socket) -> None:
        with game:
            try:
                trainer = self._dial()
            except (NoConnection, LaunchError, OSError) as error:
                if not self._stopping.is_set():
                    self.has_served = True
                    self._writer.add(Kind.UNREACHABLE, number, Party.TRAINER, str(error).encode())
                    self._notices.append(f"connection {number} is closed: {error}")
                return
            # Either error means that whoever owns the trainer's socket has closed it.
            with trainer, contextlib.suppress(OSError, ValueError):
                self._forward(number, game, trainer)
        self._notices.append(f"connection {number} has ended")

    def _forward(self, number: int, game: socket.socket, trainer: socket.socket) -> None:
        for end in (game, trainer):
            end.setblocking(False)
            # Nagle's algorithm would hold the tail of a set back until the rest is acknowledged.
            with contextlib.suppress(OSError):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scratch = memoryview(bytearray(LARGEST_RECORD))
        flows = replies, requests = _Flow(Party.TRAINER, trainer, game), _Flow(Party.ENGINE, game, trainer)
        moved_at = time.monotonic()
        while live := [flow for flow in flows if not flow.ended]:
            readable, writable, _ = select.select(
                [flow.source for flow in live if not flow.unsent],
                [flow.sink for flow in live if flow.unsent],
                [],
                _WAKE_S,
            )
            if self._stopping.is_set() and (not (readable or writable) or time.monotonic() > self._stop_by):
                for flow in live:
                    flow.unsent = flow.unsent or memoryview(self._farewells.get(flow.party, b""))
                    _write(flow)
                return
            if readable or writable:
                moved_at = time.monotonic()
            elif requests.ended and not replies.unsent and time.monotonic() - moved_at > LINGER_S:
                return
            for flow in live:
                if flow.sink in writable:
                    _write(flow)
                elif flow.source in readable and not self._read(number, flow, scratch):
                    return

    def _read(self, number: int, flow: _Flow, scratch: memoryview) -> bool:
        """False if the connection was reset, which ends both directions."""
        try:
            count = flow.source.recv_into(scratch)
        except BlockingIOError:
            return True
        except OSError:
            self._writer.add(Kind.RESET, number, flow.party)
            linger = struct.pack("hh" if os.name == "nt" else "ii", 1, 0)
            flow.sink.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            return False
        if count:
            data = bytes(scratch[:count])
            self._writer.add(Kind.DATA, number, flow.party, data)
            self.has_served |= flow.party is Party.ENGINE
            flow.unsent = memoryview(data)
            _write(flow)
        else:
            self._writer.add(Kind.CLOSE, number, flow.party)
            flow.ended = True
            with contextlib.suppress(OSError):
                flow.sink.shutdown(socket.SHUT_WR)
        return True


def _write(flow: _Flow) -> None:
    try:
        flow.unsent = flow.unsent[flow.sink.send(flow.unsent) :]
    except BlockingIOError:
        pass
    except OSError:
        flow.ended = True  # the other flow still reads that peer's last words
