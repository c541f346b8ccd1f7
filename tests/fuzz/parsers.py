"""lakit's own parsers as fuzz targets. A target takes any bytes, and whatever it raises is a bug.

A parser may refuse its input with ProtocolError. What it accepts has to survive being written and read again.
"""

import contextlib
import functools
import io
import json
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random

from lakit.artifacts.recording import (
    OPENING,
    Kind,
    Record,
    Recording,
    build_record,
    is_recording,
    read_records,
)
from lakit.codec import (
    RELEASES,
    Complete,
    Config,
    ConfigMessage,
    Decoder,
    Experience,
    InitialNetwork,
    Limits,
    Message,
    Party,
    Ping,
    ProtocolError,
    Stop,
    TrainedNetwork,
    build_snapshot,
    encode,
    parse_config,
    parse_snapshot,
    stored,
)
from lakit.codec.config_json import build_config, parse_config_files
from lakit.codec.fit import check_episodes, config_misfits
from lakit.codec.regions import object_name, read_regions
from lakit.codec.snapshot.files import read_network
from lakit.conformance.recording.transcript import transcribe
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.hostile import damage_bytes, damage_json
from lakit.spec import Level
from lakit.spec.golden import vectors

LIMITS = Limits(config_bytes=1 << 20, snapshot_bytes=1 << 20, buffer_bytes=1 << 20)
"""Low, so that an allocation which escapes them stands out."""


@dataclass(frozen=True)
class Parser:
    run: Callable[[bytes], None]
    seeds: Callable[[], Iterable[bytes]]
    damage: Callable[[bytes, Random], bytes] = damage_bytes


@functools.cache
def _openings() -> list[tuple[Party, Config | None]]:
    """Who sends, and the config that is known by then. Most fields lie behind a valid config."""
    configs = [parse_config(v.files["socket"]) for v in vectors() if "socket" in v.files and not v.error]
    return [(Party.ENGINE, None), *((sender, config) for config in configs for sender in Party)]


def read_messages(data: bytes) -> None:
    """The first byte picks an opening, and the second the size of the pieces for a second reading."""
    if len(data) < 2:
        return
    opening, stream = _openings()[data[0] % len(_openings())], data[2:]
    piece = data[1] + 1 + len(stream) // 100
    whole = _decode([stream], *opening)
    assert whole == _decode([stream[at : at + piece] for at in range(0, len(stream), piece)], *opening)


def _decode(pieces: list[bytes], sender: Party, config: Config | None) -> tuple[list[Message], str]:
    decoder, messages, written = Decoder(sender, config, limits=LIMITS), [], bytearray()
    try:
        for piece in pieces:
            for message in decoder.feed(piece):
                messages.append(message)
                written += b"".join(encode(message, decoder.config))
                if isinstance(message, Experience):
                    with contextlib.suppress(ProtocolError):
                        check_episodes(message)
        decoder.finish()
        refusal = ""
    except ProtocolError as error:
        refusal = str(error)
    assert written == b"".join(pieces)[: decoder.message_offset]
    return messages, refusal


def _message_seeds() -> Iterator[bytes]:
    for vector in vectors():
        if vector.kind == "message":
            config = parse_config(vector.files["config"]) if "config" in vector.files else None
            for index, (sender, known) in enumerate(_openings()):
                if sender == vector.sender and known == config:
                    yield bytes([index, 2]) + vector.files["message"]
                    break


def read_snapshots(data: bytes) -> None:
    with contextlib.suppress(ProtocolError):
        parse_snapshot(data, LIMITS)
    try:
        snapshot = read_network(data, LIMITS)
    except ProtocolError as error:
        assert str(error)
        return
    assert parse_snapshot(build_snapshot(snapshot)) == snapshot


def _snapshot_seeds() -> Iterator[bytes]:
    for vector in vectors():
        if vector.kind == "snapshot":
            yield from vector.files.values()


def read_configs(data: bytes) -> None:
    try:
        config = parse_config_files([data], LIMITS)
    except ProtocolError as error:
        assert str(error).isprintable()
        return
    config_misfits(config)
    with contextlib.suppress(ProtocolError):
        for region in read_regions(config):
            if region.name is not None:
                object_name(region.name)
    # The first writing may narrow a number to what the engine holds. After that nothing changes.
    once = parse_config(build_config(config), release=config.release)
    assert parse_config(build_config(once), release=config.release) == once


def _config_seeds() -> Iterator[bytes]:
    for vector in vectors():
        if vector.kind == "config":
            yield from vector.files.values()
            with contextlib.suppress(ProtocolError):
                yield json.dumps(parse_config_files(list(vector.files.values())).document).encode()


def read_stored(data: bytes) -> None:
    """As a .record file, and as an export's replay buffer."""
    with contextlib.suppress(ProtocolError):
        assert b"".join(stored.build_records(list(stored.parse_records(data)))) == data
    with contextlib.suppress(ProtocolError):
        config = _stored_config()
        assert b"".join(stored.build_replay_file(stored.parse_replay_file(data, config), config)) == data


@functools.cache
def _stored_config() -> Config:
    return parse_config(next(v.files["config"] for v in vectors() if v.kind == "replay-file"))


def _stored_seeds() -> Iterator[bytes]:
    return (v.files[part] for v in vectors("5.8") for part in ("record", "buffer") if part in v.files)


_FRAME = struct.Struct("<BBBH")
"""Kind; party and connection; tenths of a second since the last; length."""


@dataclass(frozen=True)
class _InMemory(Recording):
    content: bytes = b""

    def records(self) -> Iterator[Record]:
        return read_records(io.BytesIO(self.content))


def read_recordings(data: bytes) -> None:
    """Checksums would stop nearly every mutation, so any input that is no recording is made into one."""
    with contextlib.suppress(ProtocolError):
        recording = _InMemory(Path(), limits=LIMITS, content=data if is_recording(data) else _sealed(data))
        for problem in transcribe(recording).problems(*Level):
            assert problem.isprintable()


def _sealed(frames: bytes) -> bytes:
    pieces, offset, at = [OPENING], 0, 0.0
    while offset + _FRAME.size <= len(frames):
        kind, source, tenths, length = _FRAME.unpack_from(frames, offset)
        offset, at = offset + _FRAME.size + length, at + tenths / 10
        data = frames[offset - length : offset]
        pieces += build_record(
            Record(Kind(1 + kind % len(Kind)), source // 2 % 3, at, list(Party)[source % 2], data)
        )
    return b"".join(pieces)


def _recording_seeds() -> Iterator[bytes]:
    for release, method in [(each, method) for each in RELEASES.values() for method in each.methods]:
        conversation = Conversation(release=release, method=method, hidden_size=1, memory=1)
        game = conversation.game()
        networks = list(enumerate(game.snapshots))
        messages: list[Message] = [
            ConfigMessage(build_config(game.config)),
            *(InitialNetwork(*network) for network in networks),
            Buffer((2, 1)).played(game, [parse_snapshot(snapshot) for snapshot in game.snapshots]),
            Ping(),
            *(TrainedNetwork(*network, version=0) for network in networks),
            Complete(),
            Stop(),
        ]
        frames = _FRAME.pack(Kind.OPEN - 1, 0, 0, 0)
        for message in messages:
            data, sender = b"".join(encode(message, game.config)), release.layout(type(message)).sender
            frames += _FRAME.pack(Kind.DATA - 1, list(Party).index(sender), 1, len(data)) + data
        frames += _FRAME.pack(Kind.CLOSE - 1, 0, 0, 0) + _FRAME.pack(Kind.END - 1, 0, 0, 0)
        yield from (frames, _sealed(frames))


PARSERS: Mapping[str, Parser] = {
    "messages": Parser(read_messages, _message_seeds),
    "snapshots": Parser(read_snapshots, _snapshot_seeds),
    "configs": Parser(read_configs, _config_seeds, damage_json),
    "stored": Parser(read_stored, _stored_seeds),
    "recordings": Parser(read_recordings, _recording_seeds),
}
