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
from lakit.files import WINDOWS_MAX_PATH, FileError, read_file
from lakit.transport import LaunchError
from lakit.transport.memory import remove_region

# Below what any system hands to outgoing connections, one of which could otherwise take it meanwhile.
_PORTS = range(20_000, 32_000)
_HIGH_PORTS = range(61_000, 65_536) if sys.platform == "linux" else range(33_000, 48_000)
"""Also clear of outgoing connections, but past 15 bits as the engine's default is."""
_TRIES = 200


def can_listen_on(host: str) -> bool:
    """Whether the system has this address. macOS has only one loopback address."""
    with socket.socket() as probe:
        try:
            probe.bind((host, 0))
        except OSError:
            return False
    return True


class ReservedPort:
    """A free TCP port that stays free until a trainer, seconds later, listens on it.

    Holding the UDP port of the same number keeps every other lakit thread and process away.
    """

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

_POSIX_PATH = 805
"""Well within macOS's 1,024."""
_ROOM = 160
"""Characters that a scratch folder, a project in it and the engine's files add to the temporary folder."""


class ScratchFolder:
    """A temporary folder. If lakit is killed, the next run removes it, with the regions that it lists.

    The owner holds a lock in the folder, which the system releases however the owner ends.
    """

    def __init__(self) -> None:
        try:
            _clear_abandoned(parent := _temporary_folder())
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        except OSError as error:
            raise FileError("write", Path("a temporary folder"), error) from None
        self._lock = FileLock(self.path / _LOCK, thread_local=False)
        self._lock.acquire()
        self.note_regions([])  # only now can another run take the folder for one of ours

    def note_regions(self, names: Iterable[str | None]) -> None:
        """Lists regions that are about to be made. On POSIX, shared memory outlives its maker."""
        with (self.path / _REGIONS).open("a", encoding="ascii") as file:
            file.writelines(f"{name}\n" for name in names if name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)


def lengthened(folder: Path, length: int) -> Path:
    """A folder below `folder` whose path has about `length` characters, and no more."""
    while (room := length - len(str(folder))) > 1:
        folder /= ("Long Folder Name" * 6)[: room - 1].rstrip()
    return folder


@functools.cache
def longest_path(parent: Path) -> int:
    """How long a path below `parent` may be. A file system that refuses long ones gets Windows' limit."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder:
            lengthened(Path(folder), _POSIX_PATH).mkdir(parents=True, exist_ok=True)
            return _POSIX_PATH
    return WINDOWS_MAX_PATH


def _temporary_folder() -> Path:
    """The user's, or the system's own if the user's leaves no room for a project."""
    usual = Path(tempfile.gettempdir())
    if len(str(usual)) + _ROOM <= WINDOWS_MAX_PATH or longest_path(usual) > WINDOWS_MAX_PATH:
        return usual
    system = Path.home() / "AppData/Local/Temp" if sys.platform == "win32" else Path("/tmp")
    return system if system.is_dir() else usual


@functools.cache  # once in a run is enough
def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError, ProtocolError):  # a lock that is held is a TimeoutError
            is_ours = sys.platform == "win32" or folder.lstat().st_uid == os.getuid()
            if is_ours and (folder / _REGIONS).is_file():
                with FileLock(folder / _LOCK, timeout=0):
                    for name in read_file(folder / _REGIONS, 1 << 24).decode("latin-1").split():
                        remove_region(name)
                shutil.rmtree(folder, ignore_errors=True)
