"""What a launch needs to itself while others run beside it: a port and a temporary folder."""

import contextlib
import functools
import os
import random
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from filelock import FileLock

from lakit.codec import ProtocolError
from lakit.codec.words import DEFAULT_HOST
from lakit.files import FileError, read_file
from lakit.transport import LaunchError
from lakit.transport.memory import remove_region

# Below what any system hands to outgoing connections, one of which could otherwise take it meanwhile.
_PORTS = range(20_000, 32_000)
_HIGH_PORTS = range(61_000, 65_536) if sys.platform == "linux" else range(33_000, 48_000)
"""Also clear of outgoing connections, but past 15 bits as the engine's default is."""
_TRIES = 200


def can_listen_on(host: str) -> bool:
    """macOS has only one loopback address."""
    with socket.socket() as probe:
        try:
            probe.bind((host, 0))
        except OSError:
            return False
    return True


class ReservedPort:
    """Holds the UDP port of the same number, which keeps every other lakit thread and process away."""

    def __init__(self, *, high: bool = False) -> None:
        problem: OSError | None = None
        for self.number in random.SystemRandom().sample(_HIGH_PORTS if high else _PORTS, _TRIES):
            self._token = socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._token.bind((DEFAULT_HOST, self.number))
                with socket.socket() as probe:
                    probe.bind((DEFAULT_HOST, self.number))
                return
            except OSError as error:
                self._token.close()
                problem = error
        raise LaunchError(f"cannot find a free port on {DEFAULT_HOST}: {problem}")

    def close(self) -> None:
        self._token.close()


_PREFIX, _LOCK, _REGIONS = "lakit-", "owner.lock", "regions.txt"


class ScratchFolder:
    """Its owner holds a lock in it, which the system releases however the owner ends."""

    def __init__(self) -> None:
        try:
            _clear_abandoned(tempfile.gettempdir())
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        except OSError as error:
            raise FileError("write", Path("a temporary folder"), error) from None
        self._lock = FileLock(self.path / _LOCK, thread_local=False)
        self._lock.acquire()
        self.note_regions([])  # only now can another run take the folder for one of ours

    def note_regions(self, names: Iterable[str | None]) -> None:
        """Call it before they are made. On POSIX, shared memory outlives its maker."""
        with (self.path / _REGIONS).open("a", encoding="ascii") as file:
            file.writelines(f"{name}\n" for name in names if name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)


@functools.cache  # once in a run is enough
def _clear_abandoned(parent: str) -> None:
    for folder in Path(parent).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError, ProtocolError):  # a lock that is held is a TimeoutError
            is_ours = sys.platform == "win32" or folder.lstat().st_uid == os.getuid()
            if is_ours and (folder / _REGIONS).is_file():
                with FileLock(folder / _LOCK, timeout=0):
                    for name in read_file(folder / _REGIONS, 1 << 24).decode("latin-1").split():
                        remove_region(name)
                shutil.rmtree(folder, ignore_errors=True)
