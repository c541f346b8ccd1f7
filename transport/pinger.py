"""A process that pings a game while this one cannot.

A thread needs the interpreter's lock to ping, and loading a large library holds that lock for up to a
second. A 5.5 game on a socket gives up after about that long. This file is also the whole program of the
pinging process, so it imports only from the standard library.
"""

import contextlib
import select
import socket
import subprocess
import sys
import time

_BEAT, _HOLD = b".", b"!"

if sys.platform == "win32":

    def _launch(command: list[str], sockets: list[socket.socket]) -> subprocess.Popen[bytes]:
        flags, nowhere = subprocess.CREATE_NO_WINDOW, subprocess.DEVNULL
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, creationflags=flags
        )
        assert process.stdin
        with process.stdin:
            process.stdin.write(" ".join(each.share(process.pid).hex() for each in sockets).encode())
        return process

    def _given_sockets() -> list[socket.socket]:
        return [socket.fromshare(bytes.fromhex(word)) for word in sys.stdin.read().split()]

else:

    def _launch(command: list[str], sockets: list[socket.socket]) -> subprocess.Popen[bytes]:
        numbers, nowhere = [each.fileno() for each in sockets], subprocess.DEVNULL
        return subprocess.Popen(
            [*command, *map(str, numbers)], pass_fds=numbers, stdout=nowhere, stderr=nowhere
        )

    def _given_sockets() -> list[socket.socket]:
        return [socket.socket(fileno=int(number)) for number in sys.argv[-2:]]


class BackedSocket:
    """A non-blocking socket. After `start`, another process pings its game whenever calls of `beat` stop."""

    def __init__(self, connection: socket.socket, ping: bytes) -> None:
        self._connection, self._ping = connection, ping
        self._control: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self.recv_into, self.shutdown = connection.recv_into, connection.shutdown

    @property
    def started(self) -> bool:
        return self._control is not None

    def start(self, interval_s: float, limit_s: float) -> None:
        """Pings come every `interval_s`, and stop after `limit_s` without a beat. Raises OSError."""
        self._control, theirs = socket.socketpair()
        # On Windows a virtual environment's python.exe only starts the real one, which has another id.
        python = getattr(sys, "_base_executable", sys.executable)
        with theirs:
            self._process = _launch(
                [python, "-I", "-S", __file__, self._ping.hex(), str(interval_s), str(limit_s)],
                [theirs, self._connection],
            )

    def beat(self) -> None:
        """Show that this process is running. It lets pings resume, so never call it in mid-message."""
        self._tell(_BEAT)

    def send(self, data: memoryview) -> int:
        if data != self._ping:  # no ping may land inside a message, or after Complete
            self._tell(_HOLD)
        return self._connection.send(data)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        for each in filter(None, (self._control, self._connection)):
            each.close()

    def _tell(self, word: bytes) -> None:
        if self._control:
            with contextlib.suppress(OSError):  # a process that has gone sends no pings
                self._control.send(word)
                if word == _HOLD:
                    self._control.recv(1)


def _stand_by(
    control: socket.socket, game: socket.socket, ping: bytes, interval: float, limit: float
) -> None:
    ping_until = time.monotonic() + limit
    while True:
        if not select.select([control], [], [], interval if time.monotonic() < ping_until else None)[0]:
            with contextlib.suppress(OSError):
                game.send(ping)
        elif (word := control.recv(1)) == _HOLD:
            ping_until = time.monotonic()
            control.send(word)
        elif word:
            ping_until = time.monotonic() + limit
        else:
            return


if __name__ == "__main__":
    _control, _game = _given_sockets()
    _stand_by(_control, _game, bytes.fromhex(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
