"""Bytes to messages, and why a stream lost its place. Nothing that a peer sends raises an error here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
    Release,
    Scalar,
    TrainedNetwork,
    parse_snapshot,
)
from lakit.codec.config import RepeatedId, message_size
from lakit.codec.config_json import detect_release
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.snapshot.files import SNAPSHOT_HEADER_SIZE, SNAPSHOT_MAGIC
from lakit.codec.wire import Scope
from lakit.codec.words import Signal

_MAGIC = SNAPSHOT_MAGIC.to_bytes(4, "little")
_HEAD = 1 << 16
_SLACK = 64
"""How far from its place a snapshot is looked for."""
_Fault = tuple[str, str]
"""A broken requirement, and what came."""


class Piece(NamedTuple):
    """A message, or a run of pings, and its place in its sender's stream."""

    offset: int
    size: int
    message: Message


class Loss(NamedTuple):
    """A party's bytes have stopped making sense, so the conversation cannot go on."""

    offset: int
    """Where the first message that cannot be read begins."""
    requirement: str
    """The one that is broken."""
    problem: str

    @property
    def party(self) -> Party:
        return Party.ENGINE if self.requirement.startswith("ENGINE") else Party.TRAINER


class _Stream:
    """The cause of a loss often shows only in the bytes after it, so some of those are kept."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.lost_at: int | None = None
        self._error: ProtocolError | None = None

    def _decode(self, data: bytes) -> Iterator[Piece]:
        start = self.decoder.message_offset
        try:
            for message in self.decoder.feed(data):
                yield Piece(start, self.decoder.offset - start, message)
                start = self.decoder.offset
        except ProtocolError as error:
            self.lost_at, self._error = start, error
        except MemoryError:
            self.lost_at, self._error = start, ProtocolError("there is no memory for this message")

    @property
    def place(self) -> str:
        """Where the decoder is inside an unfinished message, in words."""
        decoder = self.decoder
        return f"inside {decoder.position}, {decoder.offset - decoder.message_offset} bytes into the message"


class GameStream(_Stream):
    def __init__(self, release: Release | None, limits: Limits) -> None:
        super().__init__(Decoder(Party.ENGINE, release=release, limits=limits))
        self._head = b""
        """The start of the message under way, which is enough to tell its framing."""
        self._last: Piece | None = None

    def feed(self, data: bytes) -> Iterator[Piece]:
        base = self.decoder.offset
        if self.lost_at is None:
            for piece in self._decode(data):
                self._head, self._last = b"", piece
                yield piece
            data = data[max(self.decoder.message_offset - base, 0) :]
        self._head += data[: _HEAD - len(self._head)]

    def explain(self, ending: str = "the stream ends", option: str = "--engine") -> Loss:
        """Why the stream lost its place or, if it did not, that `ending` came inside a message."""
        config, layout, error = self.decoder.config, self.decoder.layout, self._error
        if error is None:
            requirement, problem = "ENGINE-SIZES", f"{ending} {self.place}"
        elif layout and layout.message is ConfigMessage and not isinstance(error, RepeatedId):
            requirement, problem = "ENGINE-CONFIG", str(error)
        elif config is None or isinstance(error, RepeatedId):
            requirement, problem = "ENGINE-ORDER", error.problem
        else:
            requirement, problem = (
                "ENGINE-SIZES",
                f"in {error.path}, {error.problem}" if layout else error.problem,
            )
            if self._last and self._last.size > 1 and (layout is None or layout.message is InitialNetwork):
                problem += f"; the {type(self._last.message).__name__} before it may have the wrong length"
        if config and (other := _guess_experience_framing(self._head, config)):
            problem += f"; {_advice(other, option)}"
        return Loss(self.decoder.message_offset, requirement, problem)


def _guess_experience_framing(head: bytes, config: Config) -> Release | None:
    """The stock release whose experience begins with these bytes, if that of the config does not."""
    if not head.startswith(bytes([Signal.SendExperience])) or _begins_experience(head, config):
        return None
    try:
        likeliest = detect_release(config.document)
    except ProtocolError:
        likeliest = DEFAULT_RELEASE
    others = (likeliest, DEFAULT_RELEASE, *RELEASES.values())
    return next((r for r in others if _begins_experience(head, replace(config, release=r))), None)


def _begins_experience(head: bytes, config: Config) -> bool:
    """Whether the counts are in bounds, and the episodes, if they are in sight, add up."""
    decoder = Decoder(Party.ENGINE, config)
    try:
        message = next(decoder.feed(head), None)
    except (ProtocolError, MemoryError):
        return False
    values = config.release.layout(Experience).unpack(message) if message else decoder.values
    if "lengths" in values:
        return bool(values["episode_count"] and values["lengths"].sum() == values["step_count"])
    return "step_count" in values


class TrainerStream(_Stream):
    """A loss is explained by where the snapshots' magic numbers turned up."""

    def __init__(self, release: Release | None, limits: Limits, *, timed: bool) -> None:
        super().__init__(Decoder(Party.TRAINER, release=release, limits=limits))
        self.turn: Config | None = None
        """The config of the team that a set has to be for."""
        self._position = 0
        self._timed = timed
        self._completed = False
        self._found_id: int | None = None
        self._recent, self._recent_offset = bytearray(), 0
        """The bytes since the last whole network began."""
        self._arrivals: list[int] = []
        """The offsets at which a read began."""
        self._last_network: tuple[int, int] | None = None

    @property
    def due(self) -> int:
        """The id of the next network."""
        return self._config.first_network_id + self._position

    def wrong_id(self, due: int, found: int) -> _Fault:
        for number, config in enumerate(self.decoder.teams, 1):
            if found in config.network_ids and due not in config.network_ids:
                return "TEAM-IDS", f"network {found}, which is team {number}'s, came in the place of {due}"
        return "REPLY-ORDER", f"network {found} came in the place of {due}"

    def feed(self, data: bytes) -> Iterator[Piece]:
        decoder, end = self.decoder, self._recent_offset + len(self._recent)
        if self.lost_at is not None:
            sizes = [network.size for network in decoder.teams.networks]
            if end <= self.lost_at + max(sizes, default=0) + 2 * _SLACK:  # as far as the next snapshot
                self._recent += data
            return
        self._arrivals += [end] if self._timed else []
        self._recent += data
        # One by one, a flood of pings would come faster than it is decoded.
        if decoder.config and not decoder.layout and (pings := len(data) - len(data.lstrip(self._ping))):
            decoder.offset = decoder.message_offset = end + pings
            data = data[pings:]
            yield Piece(end, pings, Ping())
        for piece in self._decode(data):
            self._completed |= isinstance(piece.message, Complete)
            if isinstance(piece.message, TrainedNetwork):
                if not self._is_in_step(piece.offset, piece.message.network_id):
                    return
                self._last_network = (piece.offset, piece.message.network_id)
                self._position = (self._position + 1) % max(len(self._config.networks), 1)
            yield piece
        # The engine does not wait for the rest of a message to crash on its id.
        start, found = decoder.message_offset, decoder.values.get("network_id")
        if self.lost_at is None and (found is None or self._is_in_step(start, found)):
            self._forget(self._last_network[0] if self._last_network else start)

    def explain(self) -> Loss:
        """Why the stream lost its place or, if it did not, what its unfinished message lacks."""
        start = self.decoder.message_offset if self.lost_at is None else self.lost_at
        first = self._bytes(start, 1)[0]
        found = None
        if (config := self.turn) and config.networks:
            if self._last_network and self.lost_at is not None:
                found = self._wrong_length(*self._last_network, start)
            if found is None and first == config.release.layout(TrainedNetwork).signal:
                found = self._shifted_header(start, self.due)
        if found:
            return Loss(start, *found)
        if self._found_id is not None:
            return Loss(start, *self.wrong_id(self.due, self._found_id))
        if self._error is None:
            return Loss(start, "REPLY-LENGTH", f"the stream ends {self.place}, {self.missing} before its end")
        if self.decoder.layout:
            return Loss(start, "REPLY-ORDER", f"in {self._error.path}, {self._error.problem}")
        problem = f"the byte {first} came between two messages" if config else self._error.problem
        return Loss(start, "SOCK-SIGNALS", problem)

    @property
    def missing(self) -> int:
        """The bytes that the message under way still lacks."""
        return self._sizes(self.due)[0] - (self.decoder.offset - self.decoder.message_offset)

    @property
    def _config(self) -> Config:
        assert self.turn
        return self.turn

    @property
    def _ping(self) -> bytes:
        return bytes([self._config.release.layout(Ping).signal])

    def _sizes(self, network_id: int) -> tuple[int, int]:
        """The size of a network's message, and of the part before its snapshot."""
        config = next((c for c in self.decoder.teams if network_id in c.network_ids), self._config)
        size = message_size(config, TrainedNetwork, network_id=network_id)
        return size, size - config.network(network_id).size

    def _bytes(self, start: int, count: int | None = None) -> bytes:
        at = start - self._recent_offset
        return bytes(self._recent[at : count and at + count])

    def _is_in_step(self, start: int, network_id: int) -> bool:
        if network_id != self.due and not self._completed:
            self.lost_at, self._found_id = start, network_id
        elif self._shifted_header(start, network_id):
            self.lost_at = start
        return self.lost_at is None

    def _shifted_header(self, start: int, network_id: int) -> _Fault | None:
        header = self._sizes(network_id)[1]
        data = self._bytes(start, header + _SLACK)
        found = data.find(_MAGIC, 1)
        if found in (-1, header):
            return None
        if 0 < found - header <= data[1:found].count(self._ping):
            return "SOCK-PING-BETWEEN", f"a Ping came inside the header of network {network_id}"
        problem = f"the snapshot of network {network_id} starts {found} bytes into its message, not {header}"
        hint = framing_hint(data, self._config.release)
        return "REPLY-HEADER", f"{problem}: {hint}" if hint else problem

    def _wrong_length(self, start: int, network_id: int, lost_at: int) -> _Fault | None:
        """The message at `start` seemed fine, but the one at `lost_at` made no sense."""
        (size, header), data = self._sizes(network_id), self._bytes(start)
        for at in (arrival - start for arrival in self._arrivals):
            if 0 < at < size and data[at : at + 1] == self._ping:
                return "SOCK-PING-BETWEEN", f"a Ping came {at} bytes into the message of network {network_id}"
        following = data.find(_MAGIC, header + len(_MAGIC)) - header
        snapshot = f"the snapshot of network {network_id}"
        if 0 < following < size:
            return "REPLY-LENGTH", f"{snapshot} is about {size - following} bytes short"
        if lost_at == start + size and lost_at not in self._arrivals and following != size:
            if _was_shifted(data[header:size]) and self._ping in data:
                return (
                    "SOCK-PING-BETWEEN",
                    f"{snapshot} is shifted from some point on, as by a Ping inside it",
                )
            return "REPLY-LENGTH", f"more bytes follow {snapshot}: it is too long, or has a Ping inside"
        return None

    def _forget(self, before: int) -> None:
        del self._recent[: before - self._recent_offset]
        self._recent_offset = before
        self._arrivals = [arrival for arrival in self._arrivals if arrival >= before]


def framing_hint(data: bytes, release: Release) -> str:
    """Advice to try another stock release, if a trainer's first bytes fit that one and not `release`."""
    fitting = [each for each in (DEFAULT_RELEASE, *RELEASES.values()) if _begins_network(data, each)]
    return _advice(fitting[0], "--engine") if fitting and not _begins_network(data, release) else ""


def _advice(release: Release, option: str) -> str:
    return f"this looks like {release.name} framing; try {option} {release.name}"


def _begins_network(data: bytes, release: Release) -> bool:
    """Whether a snapshot starts where this release has one."""
    layout = release.layout(TrainedNetwork)
    data = data.lstrip(bytes([release.layout(Ping).signal]))
    offset = 1
    for name, field in layout.fields.items():
        if not isinstance(field, Scalar):
            break
        offset += field.slots(name, Scope(None, {}))[0].nbytes
    return data.startswith(bytes([layout.signal])) and data.startswith(_MAGIC, offset)


def _was_shifted(snapshot: bytes) -> bool:
    """Whether its header gives the right length, and yet it does not parse."""
    try:
        parse_snapshot(snapshot)
    except ProtocolError:
        return snapshot[20:24] == (len(snapshot) - SNAPSHOT_HEADER_SIZE).to_bytes(4, "little", signed=True)
    return False
