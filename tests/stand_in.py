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
from lakit.engine.stand_in.end import EngineEnd, SharedMemoryEnd, SocketEnd

_LONGEST_WAIT_S = 0.02
_SELECT_LIMIT = 1024
# At the end of the stream a turn waits for nothing, and takes the engine about a microsecond.
_SPIN_S, _SPIN_TURNS = 0.001, 1000
_LONGEST_WRITE_S = 60


class WallClock:
    now = staticmethod(time.perf_counter)

    def sleep_turns(self, turn_s, most):
        time.sleep(turn_s)
        return 1


class _RealTrainer:
    """Takes the place of a `ScriptedTrainer`."""

    clock = WallClock()
    process = None

    @property
    def alive(self):
        return self.process is None or self.process.alive


class RealMemory(_RealTrainer):
    def __init__(self, launch: TrainerLaunch) -> None:
        self.launch, self.process = launch, launch.process
        self.read, self.write = launch.controls.read, launch.controls.write
        self.disconnect = launch.free_regions

    def create_regions(self, config, **options):
        self.regions, self.arrays = self.launch.create_regions(config, **options)


class RealSocket(_RealTrainer):
    """Takes a connection over and makes it non-blocking, so that no trainer can freeze us with the engine."""

    def __init__(self, connection: socket.socket, process=None, write_s: float = _LONGEST_WRITE_S) -> None:
        connection.setblocking(False)
        self.connection, self.process, self._write_s = connection, process, write_s
        self.is_closed = False

    def wait_to_read(self, poll_s: float, most: int) -> int:
        return _spin(most) if self.is_closed else self._wait(poll_s, most)

    def read(self, most: int) -> bytes:
        return self._receive(min(most, 1 << 22), 0)

    def peek(self) -> int | None:
        return next(iter(self._receive(1, socket.MSG_PEEK)), None)

    def write(self, data: memoryview) -> bool:
        try:
            self.connection.settimeout(self._write_s)
            self.connection.sendall(data)
            self.connection.setblocking(False)
        except OSError:
            return False
        return True

    def disconnect(self) -> None:
        self.connection.close()

    def _receive(self, most: int, flags: int) -> bytes:
        try:
            data = self.connection.recv(most, flags)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        self.is_closed = not data
        return data

    def _wait(self, poll_s: float, most: int) -> int:
        # Many turns in one call: the count is the same, and the trainer gets the CPU.
        turns = max(1, min(most, int(_LONGEST_WAIT_S / poll_s)))
        start = time.perf_counter()
        with contextlib.suppress(OSError, ValueError):  # closed by another thread
            if sys.platform != "win32" and self.connection.fileno() >= _SELECT_LIMIT:
                poller = select.poll()
                poller.register(self.connection, select.POLLIN)
                ready = bool(poller.poll(turns * poll_s * 1000))
            else:
                ready = any(select.select([self.connection], [], [], turns * poll_s))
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
    if launch.controls:
        return SharedMemoryEnd(RealMemory(launch), config, snapshots, timeout_s=timeout_s, **options)
    trainer = RealSocket(launch.connect(timeout_s), launch.process, options.get("max_wait_s", timeout_s))
    return SocketEnd(trainer, config, snapshots, timeout_s=timeout_s, **options)
