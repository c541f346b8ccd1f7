"""The engine stand-in on a real socket or real regions: a game that is as impatient as an editor."""

import contextlib
import select
import socket
import sys
import time
from collections.abc import Sequence
from typing import Any

from lakit.codec import Config
from lakit.conformance.launch import TrainerLaunch
from lakit.engine.stand_in.end import EngineEnd
from lakit.engine.stand_in.shm_end import SharedMemoryEnd
from lakit.engine.stand_in.socket_end import SocketEnd

_LONGEST_WAIT_S = 0.02
_SELECT_LIMIT = 1024
# At the end of the stream a turn waits for nothing, and takes the engine about a microsecond.
_SPIN_S, _SPIN_TURNS = 0.001, 1000


class WallClock:
    now = staticmethod(time.perf_counter)

    def sleep_turns(self, turn_s, most):
        time.sleep(turn_s)
        return 1


class SocketWire:
    """Takes a connection over and makes it non-blocking, so that no trainer can freeze us with the engine."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self._read_ended = self._write_ended = False

    @property
    def ended(self) -> bool:
        return self._read_ended or self._write_ended

    def wait_to_read(self, poll_s: float, most: int) -> int:
        return _spin(most) if self._read_ended else self._wait(poll_s, most, write=False)

    def wait_to_write(self, poll_s: float, most: int) -> int:
        return _spin(most) if self._write_ended else self._wait(poll_s, most, write=True)

    def read(self, most: int) -> bytes:
        return self._receive(min(most, 1 << 22), 0)

    def peek(self) -> int | None:
        return next(iter(self._receive(1, socket.MSG_PEEK)), None)

    def write(self, data: memoryview) -> int:
        try:
            return self.connection.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            self._write_ended = True
            return 0

    def close(self) -> None:
        self.connection.close()

    def _receive(self, most: int, flags: int) -> bytes:
        try:
            data = self.connection.recv(most, flags)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        self._read_ended = not data
        return data

    def _wait(self, poll_s: float, most: int, *, write: bool) -> int:
        # Many turns in one call: the count is the same, and the trainer gets the CPU.
        turns = max(1, min(most, int(_LONGEST_WAIT_S / poll_s)))
        start = time.perf_counter()
        with contextlib.suppress(OSError, ValueError):  # closed by another thread
            if sys.platform != "win32" and self.connection.fileno() >= _SELECT_LIMIT:
                poller = select.poll()
                poller.register(self.connection, select.POLLOUT if write else select.POLLIN)
                ready = bool(poller.poll(turns * poll_s * 1000))
            else:
                wanted = [self.connection]
                ready = any(
                    select.select([] if write else wanted, wanted if write else [], [], turns * poll_s)
                )
            if not ready:
                return turns
        return min(turns, int((time.perf_counter() - start) / poll_s) + 1)


def _spin(most: int) -> int:
    time.sleep(_SPIN_S)
    return min(most, _SPIN_TURNS)


def open_end(
    launch: TrainerLaunch,
    config: Config,
    snapshots: Sequence[bytes],
    *,
    timeout_s: float | None = None,
    **options: Any,
) -> EngineEnd:
    """Connects, over a socket, and may raise NoConnection. `options` are those of `EngineEnd`."""
    timeout_s = config.release.timing.default_timeout_s if timeout_s is None else timeout_s
    options = {"clock": WallClock(), "process": launch.process, "timeout_s": timeout_s, **options}
    if launch.controls:
        return SharedMemoryEnd(
            launch.controls, launch.create_regions, launch.free_regions, config, snapshots, **options
        )
    return SocketEnd(SocketWire(launch.connect(timeout_s)), config, snapshots, **options)
