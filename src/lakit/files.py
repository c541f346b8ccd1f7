"""The one way in which lakit writes a file: the new one replaces the old one whole, or the old one stays."""

import contextlib
import errno
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".lakit-partial"
"""Ends the name of a file that is still being written. Only a killed process leaves one behind."""


def write_file(path: Path, data: bytes) -> None:
    write_files({path: data})


def write_files(files: Mapping[Path, bytes]) -> None:
    """All are on the disk before the first replaces its predecessor, so a full disk changes none."""
    with contextlib.ExitStack() as stack:
        for path, data in reversed(list(files.items())):  # the stack unwinds from its last
            file = stack.enter_context(replacing(path))
            file.write(data)
            _flush(file)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write piece by piece, which takes the place of `path` if the block ends without an error.

    Missing folders are made. A link is followed, and a pipe or a device is written to directly.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name[:50]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            _flush(file)
        with contextlib.suppress(OSError):
            shutil.copymode(target, partial)
        _rename(partial, target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _flush(file: BinaryIO) -> None:
    file.flush()
    if str(file.name).endswith(PARTIAL_SUFFIX):  # a pipe or a device cannot be synced
        os.fsync(file.fileno())


def _rename(partial: Path, target: Path) -> None:
    # Windows refuses while a virus scanner or a reader has the file open.
    for wait in (0.02, 0.1, 0.3):
        with contextlib.suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(wait)
    partial.replace(target)
