"""One trainer at a time owns an output folder. The system releases the lock of one that was killed."""

import contextlib
import errno
import os
import socket
import time
from pathlib import Path

from lakit.codec.text import printable
from lakit.files import write_file


class FolderLock:
    def __init__(self, folder: Path) -> None:
        import filelock  # only now: it brings asyncio, and the trainer listens first

        # The owner's name has a file of its own, since Windows lets nobody read a locked one.
        self._path, self._owner = folder / ".lakit-lock", folder / ".lakit-owner"
        self._lock = filelock.FileLock(self._path, timeout=0, thread_local=False)
        self._held: os.stat_result | None = None

    def hold(self) -> None:
        """Take the lock, again if the folder has been deleted meanwhile. Raises OSError."""
        if self._is_held():
            return
        self._lock.release(force=True)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except TimeoutError:
            raise OSError(errno.EBUSY, f"it is in use by {self._other_owner()}") from None
        self._held = self._path.stat()
        since = time.strftime("%Y-%m-%d %H:%M:%S")
        write_file(self._owner, f"process {os.getpid()} on {socket.gethostname()}, since {since}".encode())

    def release(self) -> None:
        files = [self._owner, self._path] if self._is_held() else []
        self._held = None
        self._lock.release(force=True)
        for path in files:
            with contextlib.suppress(OSError):
                path.unlink()

    def _is_held(self) -> bool:
        with contextlib.suppress(OSError):
            return self._held is not None and os.path.samestat(self._held, self._path.stat())
        return False

    def _other_owner(self) -> str:
        with contextlib.suppress(OSError), self._owner.open(errors="replace") as file:
            return f"another trainer ({printable(file.read(200))})"
        return "another trainer"
