"""A stored conversation: lakit's recording file, or a file of raw bytes for each direction of a socket.

A recording is a log of what the proxy read, not of messages, so that a peer's nonsense is kept as it was.
Each record has its own checksum and nothing is rewritten, so any prefix of a recording can be read.

Numbers are little-endian. A file begins with `89 "LAKIT-REC" 0D 0A 1A 0A` and the format, 2, as a u16.
Records follow. A record has a u8 kind, a u8 party (0 the game, 1 the trainer), a u32 connection from 1, u64
nanoseconds since the beginning, a u32 length up to 4 MiB, a u32 CRC-32 (zlib's) of those 18 bytes and the
data, and then the data. `Kind` says what the data is. Format 1 is the same, without EVENT and REGION.
"""

import contextlib
import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from lakit.artifacts.source import Artifact, FoundConfig, Source, Unreadable
from lakit.codec import (
    RELEASES,
    Config,
    Decoder,
    Experience,
    Limits,
    Message,
    Method,
    Party,
    ProtocolError,
    Release,
    Stop,
    TrainedNetwork,
)
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.snapshot.files import SNAPSHOT_MAGIC
from lakit.codec.text import quoted
from lakit.codec.words import Signal

MAGIC = b"\x89LAKIT-REC\r\n\x1a\n"
FORMAT = 2
OPENING = MAGIC + struct.pack("<H", FORMAT)
LARGEST_RECORD = 4 << 20

_HEAD = struct.Struct("<BBIQI")
_CHECKSUM = struct.Struct("<I")
_PARTIES = (Party.ENGINE, Party.TRAINER)
_CHUNK = 1 << 20


class Kind(IntEnum):
    BEGIN = 1
    """JSON with `lakit`, `began` (Unix time) and `engine`. A check adds `timeout_scale` and `answer_s`."""
    OPEN = 2
    """A game has connected. The data is its address."""
    DATA = 3
    """The party has sent these bytes. Shared memory's messages are stored as the socket's."""
    CLOSE = 4
    """The party has finished sending. It may still be reading."""
    RESET = 5
    UNREACHABLE = 6
    """The trainer took no connection for this game. The data says why."""
    END = 7
    EVENT = 8
    """Any other event in conformance/judge/events.py, as JSON. Connection 0 means the trainer as a whole."""
    REGION = 9
    """A part of a snapshot that the trainer offers in shared memory. The next event names the network."""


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
    """The records, up to END. Raises Damage, or ProtocolError for a file that is no recording of ours."""
    _check_opening(file.read(len(OPENING)))
    offset = len(OPENING)
    kind = None
    while kind is not Kind.END:
        record = _read_record(file, offset)
        kind, offset = record.kind, offset + _HEAD.size + _CHECKSUM.size + len(record.data)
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


@dataclass(frozen=True)
class Recording:
    """Each call of `records` reads the files anew, so that no recording has to fit in memory."""

    path: Path
    """The recording, or the engine's raw stream."""
    raw: bool = False
    trainer_path: Path | None = None
    release: Release | None = None
    """None: each game's config tells."""
    limits: Limits = DEFAULT_LIMITS

    @property
    def paths(self) -> list[Path]:
        return [self.path, self.trainer_path] if self.trainer_path else [self.path]

    @property
    def kind(self) -> str:
        return "streams" if self.raw else "recording"

    def records(self) -> Iterator[Record]:
        """Raises Damage after the last good one."""
        with self.path.open("rb") as file, contextlib.ExitStack() as stack:
            if self.raw:
                trainer = stack.enter_context(self.trainer_path.open("rb")) if self.trainer_path else None
                yield from _interleave(file, trainer, self.release, self.limits)
            else:
                yield from read_records(file)

    @cached_property
    def about(self) -> dict[str, Any]:
        """The JSON of the BEGIN record. It is empty for raw streams, or if that record is damaged."""
        with contextlib.suppress(Damage, ValueError, RecursionError):
            first = next(self.records())
            if first.kind is Kind.BEGIN and isinstance(document := json.loads(first.data), dict):
                return document
        return {}

    @property
    def read_as(self) -> Release | None:
        """`release`, or the stock release that it was recorded as. A file never makes us import a fork."""
        return self.release or RELEASES.get(str(self.about.get("engine")))

    def with_its_fork(self, engine: Release | None = None) -> "Recording":
        """The recording, read as `engine` if it was made with that fork.

        Raises ProtocolError if it was made with a fork that nobody has named, since it would be misread.
        """
        if self.read_as or not isinstance(name := self.about.get("engine"), str):
            return self
        if engine and engine.name == name:
            return replace(self, release=engine)
        raise ProtocolError(
            f"it was recorded with the fork {quoted(name)}; name that fork with --engine module:NAME"
        )


def is_recording(head: bytes) -> bool:
    return head.startswith(MAGIC[:10])


def stream_sender(head: bytes) -> Party | None:
    """Whose raw stream begins like this."""
    if head.startswith(bytes([Signal.SendConfig])) and b"{" in head[5:12]:
        return Party.ENGINE
    rest = head.lstrip(bytes([Signal.RecvPing, Signal.RecvComplete]))
    is_network = rest.startswith(bytes([Signal.RecvNetwork])) and (
        SNAPSHOT_MAGIC.to_bytes(4, "little") in rest[:64]
    )
    return Party.TRAINER if is_network or (head and not rest) else None


@dataclass
class Conversation(Artifact):
    recording: Recording

    def find_config(self) -> FoundConfig | None:
        """The config of the last connection that has one. Damage ends the search."""
        recording = self.recording.with_its_fork()
        release = recording.read_as
        decoders: dict[int, Decoder] = {}
        finished: dict[int, Config | None] = {}
        with contextlib.suppress(Damage):
            for record in recording.records():
                number = record.connection
                if record.kind is not Kind.DATA or record.party is not Party.ENGINE or number in finished:
                    continue
                if number not in decoders:
                    decoders[number] = Decoder(Party.ENGINE, release=release, limits=recording.limits)
                with contextlib.suppress(ProtocolError):  # a stranger's connection
                    if next(decoders[number].feed(record.data), None) is None:
                        continue
                finished[number] = decoders.pop(number).config
        found = [FoundConfig(c, f"{recording.path}, connection {n}") for n, c in finished.items() if c]
        return found[-1]._replace(among=len(found)) if found else None


class _LoneTrainerStream(ProtocolError):
    """A trainer's raw stream cannot be read until it has been paired with its game's."""


def is_conversation(source: Source) -> bool:
    return is_recording(source.head) or stream_sender(source.head) is not None


def read_conversation_file(source: Source) -> Conversation:
    path, sender = source.plain_path(), stream_sender(source.head)
    if sender is Party.TRAINER:
        raise _LoneTrainerStream("this is a trainer's raw stream; give the game's too, which sizes it")
    recording = Recording(path, bool(sender), None, source.release, source.limits)
    return Conversation([path], recording.kind, recording)


def pair_streams(artifacts: list[Artifact]) -> list[Artifact]:
    """Give each game's stream its trainer's: any that was named if it is alone, else the one beside it."""
    games = [each for each in artifacts if isinstance(each, Conversation) and each.recording.raw]
    others = [each for each in artifacts if isinstance(each, Unreadable) and each.paths[0].is_file()]
    trainers = [each for each in others if isinstance(each.error, _LoneTrainerStream)]
    if len(artifacts) == 2 and not trainers:
        # A trainer's stream that is empty, or wrong from its first byte, looks like nothing.
        trainers = [each for each in others if "trainer" in each.paths[0].name.lower()]
    for game in games:
        beside = (t for t in trainers if len(games) == 1 or t.paths[0].parent == game.paths[0].parent)
        if trainer := next(beside, None):
            game.paths += trainer.paths
            game.recording = replace(game.recording, trainer_path=trainer.paths[0])
            trainers.remove(trainer)
            artifacts = [each for each in artifacts if each is not trainer]
    return artifacts


class _RawStream:
    """Cuts a file where its messages end, for as long as they can be told apart."""

    def __init__(self, file: BinaryIO | None, decoder: Decoder) -> None:
        self.decoder, self._file = decoder, file
        self.last: Message | None = None
        """What `next_message` has just given. None once the rest of the file has been given."""

    def next_message(self) -> Iterator[Record]:
        self.last, pieces, size = None, [], 0
        lost = False
        while self._file and self.last is None:
            try:
                window = memoryview(bytearray(_CHUNK)) if lost else self.decoder.window()[:_CHUNK]
                piece = self._file.read(len(window))
                pieces.append(piece)
                size += len(piece)
                if not piece:
                    self._file = None
                elif not lost:
                    window[: len(piece)] = piece
                    self.last = self.decoder.advance(len(piece))
            except (ProtocolError, MemoryError):
                lost = True
            if size and (size >= _CHUNK or self.last or not self._file):
                yield Record(Kind.DATA, 1, None, self.decoder.sender, b"".join(pieces))
                pieces, size = [], 0


def _interleave(
    engine_file: BinaryIO, trainer_file: BinaryIO | None, release: Release | None, limits: Limits
) -> Iterator[Record]:
    """Raw streams do not say what came first, so each buffer is followed by the next set."""
    engine = _RawStream(engine_file, Decoder(Party.ENGINE, release=release, limits=limits))
    trainer = _RawStream(trainer_file, Decoder(Party.TRAINER, release=release, limits=limits))
    yield Record(Kind.OPEN, 1)
    while True:
        held = []
        for record in engine.next_message():
            if isinstance(engine.last, Stop):
                held.append(record)
            else:
                yield record
        teams = trainer.decoder.teams = engine.decoder.teams
        is_over = engine.last is None or bool(held)
        while is_over or isinstance(engine.last, Experience):
            yield from trainer.next_message()
            last = trainer.last
            ends_answer = (
                isinstance(last, TrainedNetwork)
                and teams.config_of(last).method is Method.PPO
                and last.network_id == teams.config_of(last).network_ids[-1]
            )
            if last is None or (ends_answer and not is_over):
                break
        yield from held
        if engine.last is None:
            break
    yield Record(Kind.END)
