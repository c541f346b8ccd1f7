"""What a game sends over a socket, as messages, and why it stopped making sense if it did."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from lakit.codec import (
    DEFAULT_RELEASE,
    RELEASES,
    Config,
    ConfigMessage,
    Decoder,
    Experience,
    InitialNetwork,
    Limits,
    Message,
    Party,
    ProtocolError,
    Release,
    Signal,
    detect_release,
)
from lakit.conformance.probe import Finding

_HEAD = 1 << 16
_UNREADABLE = "no trainer can read what follows"


class Piece(NamedTuple):
    offset: int
    size: int
    message: Message


class Loss(NamedTuple):
    offset: int
    """Where the first message that cannot be read begins."""
    finding: Finding


class GameStream:
    """Never raises for what the game sends: it gives no more messages, and has a `loss`."""

    def __init__(self, release: Release | None, limits: Limits) -> None:
        self.decoder = Decoder(Party.ENGINE, release=release, limits=limits)
        self.lost_at: int | None = None
        self._finding: Finding | None = None
        self._head = b""
        """The start of the message under way, which is enough to tell its framing."""
        self._last: Piece | None = None

    @property
    def loss(self) -> Loss | None:
        if self.lost_at is None or self._finding is None:
            return None
        config = self.decoder.config
        other = guess_experience_framing(self._head, config) if config else None
        hint = f"; this looks like {other.name} framing; try --engine {other.name}" if other else ""
        return Loss(self.lost_at, replace(self._finding, got=self._finding.got + hint))

    def feed(self, data: bytes) -> Iterator[Piece]:
        decoder = self.decoder
        base, start = decoder.offset, decoder.message_offset
        if self.lost_at is not None:
            self._head += data[: _HEAD - len(self._head)]
            return
        try:
            for message in decoder.feed(data):
                self._head, self._last = b"", Piece(start, decoder.offset - start, message)
                start = decoder.offset
                yield self._last
        except ProtocolError as error:
            self.lost_at, self._finding = start, self._blame(error)
        except MemoryError:
            self.lost_at, self._finding = start, self._blame(ProtocolError("no memory holds this message"))
        at = max(start - base, 0)
        self._head += data[at : at + _HEAD - len(self._head)]

    def break_off(self, what_happened: str) -> Loss:
        """No more comes, though a message is under way."""
        decoder = self.decoder
        self.lost_at = decoder.message_offset
        so_far = decoder.offset - self.lost_at
        got = f"{what_happened} inside {decoder.position}, {so_far} bytes into the message"
        self._finding = Finding("ENGINE-SIZES", "a whole message", got, "a trainer waits for the rest")
        assert self.loss
        return self.loss

    def _blame(self, error: ProtocolError) -> Finding:
        layout = self.decoder.layout
        if layout and layout.message is ConfigMessage:
            return Finding("ENGINE-CONFIG", "a config", str(error), _UNREADABLE)
        if self.decoder.config is None:
            return Finding("ENGINE-ORDER", "the config", error.problem, _UNREADABLE)
        got = f"in {error.path}, {error.problem}" if layout else error.problem
        if self._last and self._last.size > 1 and (layout is None or layout.message is InitialNetwork):
            got += f"; the {type(self._last.message).__name__} before it may have the wrong length"
        return Finding("ENGINE-SIZES", "the sizes that the config gives", got, _UNREADABLE)


def guess_experience_framing(head: bytes, config: Config) -> Release | None:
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
    decoder, values = Decoder(Party.ENGINE, config), {}
    try:
        for message in decoder.feed(head):
            values = config.release.layout(Experience).unpack(message)
            break
    except (ProtocolError, MemoryError):
        return False
    values = values or decoder.values
    if "lengths" in values:
        return bool(values["episode_count"] and values["lengths"].sum() == values["step_count"])
    return "step_count" in values
