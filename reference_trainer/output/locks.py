"""Lock files. The system releases the locks of a trainer that was killed."""

import contextlib
import errno
import os
import socket
import time
from pathlib import Path

from lakit.codec.text import printable


class Lock:
    def __init__(self, path: Path, owner: Path | None = None) -> None:
        """The owner's name needs a file of its own, since Windows lets nobody read a locked one."""
        import filelock  # imported late, because it loads asyncio and the trainer has to listen first

        self._path, self._owner = path, owner
        self._lock = filelock.FileLock(path, thread_local=False)
        self._held: os.stat_result | None = None

    @classmethod
    def of_folder(cls, folder: Path) -> "Lock":
        """One trainer at a time owns a run's folder."""
        return cls(folder / ".lakit-lock", folder / ".lakit-owner")

    def hold(self, wait_s: float = 0) -> None:
        """Take the lock, again if its folder has been deleted meanwhile. Raises OSError."""
        if self._is_held():
            return
        self._lock.release(force=True)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(wait_s)
        except TimeoutError:
            raise OSError(errno.EBUSY, f"it is in use by {self._other_owner()}") from None
        self._held = self._path.stat()
        if self._owner:
            since = time.strftime("%Y-%m-%d %H:%M:%S")
            self._owner.write_text(f"process {os.getpid()} on {socket.gethostname()}, since {since}", "utf-8")

    def release(self, *, remove: bool = True) -> None:
        """Without `remove` the file stays, which it must while another trainer may be waiting for it."""
        files = [self._owner, self._path] if remove and self._is_held() else []
        self._held = None
        self._lock.release(force=True)
        for path in filter(None, files):
            with contextlib.suppress(OSError):
                path.unlink()

    def is_taken(self) -> bool:
        """Whether somebody else holds it. A lock that a killed trainer has left is removed."""
        try:
            self.hold()
        except OSError as error:
            return error.errno == errno.EBUSY
        self.release()
        return False

    def _is_held(self) -> bool:
        with contextlib.suppress(OSError):
            return self._held is not None and os.path.samestat(self._held, self._path.stat())
        return False

    def _other_owner(self) -> str:
        if self._owner:
            with contextlib.suppress(OSError), self._owner.open(encoding="utf-8", errors="replace") as file:
                return f"another trainer ({printable(file.read(200))})"
        return "another trainer"
