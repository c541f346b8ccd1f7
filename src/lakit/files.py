"""The one way in which lakit reads a file, up to a limit, and the one way in which it writes one: the new
file replaces the old one whole, or the old one stays.
"""

import codecs
import contextlib
import errno
import io
import itertools
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

PARTIAL_SUFFIX = ".lakit-partial"
"""Ends the name of a file that is still being written. Only a killed process leaves one behind."""

WINDOWS_MAX_PATH = 259
"""The most characters in a whole path, unless long paths are turned on."""

_CHUNK_BYTES = 1 << 20
_DEVICE_BYTES = 16 << 20
"""The most that is read from a device, whatever the limit: one such as /dev/zero has no end."""


class FileError(OSError):
    """A file cannot be read or written. A command shows the file and the cause, and exits with 2."""

    def __init__(self, verb: str, path: Path, cause: OSError) -> None:
        super().__init__(cause.errno, cause.strerror or str(cause), str(path))
        self.verb = verb

    def __str__(self) -> str:
        return f"cannot {self.verb} {self.filename}: {self.strerror}"


def read_file(path: Path, most: int) -> bytes:
    """The whole of a file or a pipe. Raises FileError, also for more than `most` bytes."""
    with blamed("read", path), path.open("rb") as file:
        return read_rest(file, most)


def text_encoding(head: bytes) -> str:
    """Of a text file that begins with `head`: UTF-8, or the UTF-16 that Windows PowerShell's `>` writes."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_rest(file: BinaryIO, most: int, head: bytes = b"") -> bytes:
    """The whole of an open file, of which `head` has been read already. Raises OSError past `most` bytes."""
    status = os.fstat(file.fileno())
    if stat.S_ISCHR(status.st_mode):
        most = min(most, _DEVICE_BYTES)
    data = io.BytesIO()
    data.write(head)
    while max(status.st_size, data.tell()) <= most:
        if not data.write(file.read(_CHUNK_BYTES)):
            return data.getvalue()
    size = f"{status.st_size} bytes, " if status.st_size > most else ""
    raise OSError(errno.EFBIG, f"it has {size}more than the limit of {most} bytes")


def write_file(path: Path, data: bytes) -> None:
    write_files({path: data})


def write_files(files: Mapping[Path, bytes]) -> None:
    """Write several files. No old file is replaced until every new one is on the disk."""
    with contextlib.ExitStack() as stack:
        for path, data in reversed(list(files.items())):  # the stack unwinds from its last
            file = stack.enter_context(replacing(path))
            file.write(data)
            _flush(file)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write piece by piece, which takes the place of `path` if the block ends without an error.

    Missing folders are made. A link is followed, and a pipe or a device is written to directly.
    Raises FileError.
    """
    with blamed("write", path):
        if is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        target = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = _partial(target)
        try:
            with partial.open("xb") as file:
                yield file
                _flush(file)
            _rename(partial, target)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def check_writable(path: Path, *, make_folders: bool = True) -> None:
    """Raise FileError now if `path` could not be written after a long run. Nothing is changed."""
    with blamed("write", path):
        if is_stream(path):  # a pipe's reader would take our closing for the end
            return
        target = _target(path)
        folder = next(
            (folder for folder in target.parents if make_folders and folder.exists()), target.parent
        )
        trial = _partial(folder / target.name)
        trial.touch()
        trial.unlink()


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which cannot be replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


class GrowingFile(io.RawIOBase):
    """A file that is useful even if cut short, such as a recording. A kill loses neither it nor an older one.

    It is written at `path` if nothing is there, and otherwise as `NAME.new`, from the first write on.
    """

    def __init__(self, path: Path) -> None:
        self._file: BinaryIO | None = None
        self._target = _target(path)
        spares = (Path(f"{self._target}.new{n if n > 1 else ''}") for n in itertools.count(1))
        self.path = next(p for p in itertools.chain([self._target], spares) if not os.path.lexists(p))
        if self.path == self._target:
            with blamed("write", path):
                self.write(b"")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file = self._file or self.path.open("xb", buffering=0)
        return self._file.write(data)

    def close(self) -> None:
        super().close()
        if self._file and not self._file.closed:
            with self._file:
                os.fsync(self._file.fileno())

    def keep(self) -> None:
        """Replace the old file with this one. Call it after `close`."""
        with blamed(f"move {self.path} to", self._target):
            _rename(self.path, self._target)

    def discard(self) -> None:
        if self._file:
            self.path.unlink(missing_ok=True)


@contextlib.contextmanager
def blamed(verb: str, path: Path) -> Iterator[None]:
    """Any OSError in the block becomes a FileError that names `path`."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(verb, path, error) from None


def _target(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return target


def _partial(target: Path) -> Path:
    """The name leaves out the target's, because Windows limits a whole path to 259 characters."""
    return target.with_name(secrets.token_hex(4) + PARTIAL_SUFFIX)


def _flush(file: BinaryIO) -> None:
    file.flush()
    if str(file.name).endswith(PARTIAL_SUFFIX):  # a pipe or a device cannot be synced
        os.fsync(file.fileno())


def _rename(partial: Path, target: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.copymode(target, partial)
    # Windows refuses while a virus scanner or a reader has the file open.
    for wait in (0.02, 0.1, 0.3):
        with contextlib.suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(wait)
    partial.replace(target)
