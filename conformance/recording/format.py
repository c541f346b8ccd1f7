"""The recording file. docs/protocol/recording.md has the layout.

It is a log of what the proxy read, not of messages, so that a peer's nonsense is recorded as it was.
Each record has its own checksum and nothing is rewritten, so any prefix of a recording can be read.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import BinaryIO

from lakit.codec import Party, ProtocolError

MAGIC = b"\x89LAKIT-REC\r\n\x1a\n"
FORMAT = 2
"""Format 1 is the same, without the kinds EVENT and REGION."""
OPENING = MAGIC + struct.pack("<H", FORMAT)
LARGEST_RECORD = 4 << 20

_HEAD = struct.Struct("<BBIQI")
_CHECKSUM = struct.Struct("<I")
_PARTIES = (Party.ENGINE, Party.TRAINER)


class Kind(IntEnum):
    BEGIN = 1
    """JSON about the recording."""
    OPEN = 2
    """A game has connected."""
    DATA = 3
    CLOSE = 4
    """The party has finished sending. It may still be reading."""
    RESET = 5
    UNREACHABLE = 6
    """The trainer took no connection for this game. The data says why."""
    END = 7
    EVENT = 8
    """Any other event of the judge's, as JSON. With connection 0 it is about the trainer as a whole."""
    REGION = 9
    """A part of the snapshot of the offer that follows."""


@dataclass(frozen=True)
class Record:
    kind: Kind
    connection: int = 0
    at: float | None = None
    """Seconds since the recording began. Raw streams have no times."""
    party: Party = Party.ENGINE
    data: bytes = field(default=b"", repr=False)


class Damage(ProtocolError):
    """The file is no good from `offset` on. Every record before it has been given."""


def build_record(record: Record) -> list[bytes]:
    nanoseconds = round((record.at or 0) * 1e9)
    head = _HEAD.pack(
        record.kind, _PARTIES.index(record.party), record.connection, nanoseconds, len(record.data)
    )
    return [head + _CHECKSUM.pack(zlib.crc32(record.data, zlib.crc32(head))), record.data]


def read_records(file: BinaryIO) -> Iterator[Record]:
    """One at a time, up to END. Raises Damage, or ProtocolError for a file that is no recording of ours."""
    _check_opening(file.read(len(OPENING)))
    offset = len(OPENING)
    while True:
        record = _read_record(file, offset)
        offset += _HEAD.size + _CHECKSUM.size + len(record.data)
        if record.kind is Kind.END:
            break
        yield record
    yield record
    if file.read(1):
        raise Damage("more bytes follow the recording's end mark", offset=offset)


def _check_opening(opening: bytes) -> None:
    if not opening.startswith(MAGIC):
        if opening.startswith(MAGIC[:10]) and not MAGIC.startswith(opening):
            raise ProtocolError("this recording was copied as text, which changed its line ends")
        if not opening or not MAGIC.startswith(opening):
            raise ProtocolError("this is not a recording")
    if len(opening) < len(OPENING):
        raise Damage("the recording is cut off inside its opening", offset=len(opening))
    if not 1 <= (found := int.from_bytes(opening[len(MAGIC) :], "little")) <= FORMAT:
        raise ProtocolError(f"this recording has format {found}; this lakit reads up to format {FORMAT}")


def _read_record(file: BinaryIO, offset: int) -> Record:
    head = file.read(_HEAD.size + _CHECKSUM.size)
    if not head:
        raise Damage("the recording has no end mark: it was cut off, or is still being made", offset=offset)
    if len(head) < _HEAD.size + _CHECKSUM.size:
        raise Damage("the recording is cut off inside a record", offset=offset)
    kind, party, connection, nanoseconds, length = _HEAD.unpack_from(head)
    if not Kind.BEGIN <= kind <= max(Kind) or party >= len(_PARTIES) or length > LARGEST_RECORD:
        raise Damage("the recording is damaged: these bytes start no record", offset=offset)
    data = file.read(length)
    if len(data) < length:
        raise Damage("the recording is cut off inside a record", offset=offset)
    if _CHECKSUM.pack(zlib.crc32(data, zlib.crc32(head[: _HEAD.size]))) != head[_HEAD.size :]:
        raise Damage("the recording is damaged: a record does not match its checksum", offset=offset)
    return Record(Kind(kind), connection, nanoseconds / 1e9, _PARTIES[party], data)
