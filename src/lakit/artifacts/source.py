"""What a reader is given, a `Source`, and what it returns, an `Artifact`."""

import contextlib
import errno
import gzip
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from lakit.codec import Config, LimitError, Limits, ProtocolError, Release, Snapshot
from lakit.files import FileError, read_rest

_HEAD_BYTES = 4096
_GZIP_MAGIC = b"\x1f\x8b\x08"


class Source:
    """An open file. Its kind is told from `head`, so that a huge file of no use is never loaded."""

    def __init__(self, path: Path, stream: BinaryIO, limits: Limits, release: Release | None) -> None:
        self.path, self.limits = path, limits
        self.release = release
        """What a conversation is read as, or None to go by its config."""
        self.head = stream.read(_HEAD_BYTES)
        self.size = 0 if isinstance(stream, gzip.GzipFile) else os.fstat(stream.fileno()).st_size
        """0 for a pipe or a compressed file."""
        self._stream, self._data = stream, self.head

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def chunks(self) -> Iterator[bytes]:
        """The whole file, piece by piece, and only once."""
        yield self._data
        yield from iter(lambda: self._stream.read(1 << 20), b"")

    def read(self, limit: int) -> bytes:
        """The whole file, unless it has more than `limit` bytes."""
        try:
            self._data = read_rest(self._stream, limit, self._data)
        except OSError as error:
            if error.errno == errno.EFBIG and self.size:
                raise LimitError(f"{error.strerror}; --limit changes that") from None
            raise
        return self._data

    def plain_path(self) -> Path:
        """The path, for a reader that opens the file again."""
        if not self.size:
            raise ProtocolError(
                "this cannot be read from a pipe or while it is compressed; save it as a file"
            )
        return self.path


@contextlib.contextmanager
def open_source(path: Path, limits: Limits, release: Release | None = None) -> Iterator[Source]:
    """A file that was packed with gzip is unpacked as it is read."""
    with path.open("rb") as file:
        is_packed = file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
        try:
            yield Source(path, cast(BinaryIO, gzip.open(file)) if is_packed else file, limits, release)  # noqa: SIM115
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ProtocolError(f"the compressed file is damaged: {error}") from None


class FoundConfig(NamedTuple):
    config: Config
    place: str
    """The file, and the Play or connection in it."""
    among: int = 1
    """How many configs the file has. This is the last."""


@dataclass
class Artifact:
    """What was read from one file, or from several that make a whole. A method may raise ProtocolError."""

    paths: list[Path]
    kind: str

    @property
    def name(self) -> str:
        return " + ".join(map(str, self.paths))

    def find_config(self) -> FoundConfig | None:
        return None

    def find_networks(self) -> Mapping[str, Snapshot] | None:
        """A whole set, by role."""
        return None


@dataclass
class Unreadable(Artifact):
    kind: str = field(default="unreadable", init=False)
    error: OSError | ProtocolError


def reason_for(error: OSError | ProtocolError) -> str:
    """The error's words, without the name of its file."""
    return str(error.strerror or error) if isinstance(error, OSError) else str(error)


@contextlib.contextmanager
def naming(paths: Sequence[Path]) -> Iterator[None]:
    """Makes an error in the block name these files."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError("read", paths[0], error) from None
    except ProtocolError as error:
        if f"{paths[0]}: " not in error.problem and not error.problem.startswith(f"{paths[0]} "):
            error.problem = f"{' + '.join(map(str, paths))}: {error.problem}"
        raise


def fork_of(release: Release | None) -> Release | None:
    """A stock config shows its own release, so only a fork has a say in how a config is read."""
    return release if release and release.base != release.name else None
