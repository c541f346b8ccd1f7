"""Temporary folders. One whose owner was killed is cleared by the next run, with the regions it lists."""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from filelock import FileLock

from lakit.codec import ProtocolError
from lakit.files import FileError, read_file
from lakit.transport.memory import remove_region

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
