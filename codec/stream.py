"""One direction of a socket, between bytes and messages, without I/O.

construct cannot resume a parse, so the decoder walks a layout one slot at a time. A slot is sized only
by fields that were read and bounded before it, and gets an array of its own for `recv_into` to fill.
That costs no copy, and keeps floats aligned even though the wire does not.
"""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec.config import Config, Teams
from lakit.codec.config_json import parse_config
from lakit.codec.errors import DEFAULT_LIMITS, Limits, ProtocolError
from lakit.codec.releases import DEFAULT_RELEASE, Release
from lakit.codec.wire import (
    DTYPES,
    ConfigMessage,
    Experience,
    Layout,
    Message,
    Scope,
    ShortExperience,
    Slot,
    bytes_of,
    field_bytes,
)
from lakit.codec.words import Party

_SIGNAL = Slot("signal", DTYPES["u8"], ())


def encode_fields(
    message: Message, config: Config | Teams | None = None, release: Release | None = None
) -> list[tuple[str, memoryview]]:
    """The name and bytes of each field, the signal first. Arrays are not copied; empty ones are left out."""
    layout = (release or (config.release if config else DEFAULT_RELEASE)).layout(type(message))
    pieces = field_bytes(layout.fields, Scope(config, layout.unpack(message)))
    return [(_SIGNAL.name, memoryview(bytes([layout.signal]))), *pieces]


def encode(
    message: Message, config: Config | Teams | None = None, release: Release | None = None
) -> list[memoryview]:
    """The message as a list of buffers."""
    return [piece for _, piece in encode_fields(message, config, release)]


class Decoder:
    """Turns the bytes that `sender` sends into messages.

    An engine's stream starts with its config, which sizes the rest and tells the release unless one is
    given. Each further team adds a config. A trainer's stream needs the configs from the caller. Nothing on
    the wire marks the short experience form, so that has to be asked for. After an error the decoder only
    repeats it.
    """

    def __init__(
        self,
        sender: Party,
        config: Config | Teams | None = None,
        *,
        release: Release | None = None,
        limits: Limits = DEFAULT_LIMITS,
        short_experience: bool = False,
    ) -> None:
        self.sender = sender
        self.teams = Teams((config,)) if isinstance(config, Config) else config or Teams()
        """Every config so far. A message's id selects the one that sizes it."""
        self.offset = 0
        """How many bytes have been taken."""
        self.message_offset = 0
        """Where the message that is being read began."""
        self.layout: Layout | None = None
        """The layout of the message that is being read, once its signal has come."""
        self.values: dict[str, Any] = {}
        """The fields of the message that is being read, so far."""
        self._has_read_config = False
        self._release = release
        self._limits = limits
        self._unused_form = Experience if short_experience else ShortExperience
        self._error: ProtocolError | None = None
        self._array: NDArray[Any] | None = None
        self._filled = 0
        self._walk = self._read_message()
        self._slot = next(self._walk)

    @property
    def config(self) -> Config | None:
        """The latest config."""
        return self.teams.configs[-1] if self.teams else None

    @property
    def position(self) -> str:
        """The field that the next byte belongs to."""
        return f"{self.layout.name}.{self._slot.name}" if self.layout else _SIGNAL.name

    def window(self) -> memoryview:
        """Where the next bytes go. Write some there, then call `advance`."""
        if self._error:
            raise self._error
        if self._array is None:
            self._array = np.empty(self._slot.shape, self._slot.dtype)
        return bytes_of(self._array)[self._filled :]

    def advance(self, count: int) -> Message | None:
        """Take `count` bytes of the window. Returns the message that they finish, if any."""
        self.offset += count
        self._filled += count
        if self._array is None or self._filled < self._slot.nbytes:
            return None
        array, self._array, self._filled = self._array, None, 0
        return self._take(array)

    def feed(self, data: bytes | memoryview) -> Iterator[Message]:
        """The messages that `data` finishes. Whole arrays inside immutable data are views of it."""
        rest = memoryview(data)
        while rest:
            size = self._slot.nbytes
            if self._array is None and not self._error and rest.readonly and len(rest) >= size:
                self.offset += size
                message = self._take(self._slot.view(rest))
            else:
                window = self.window()
                size = min(len(window), len(rest))
                window[:size] = rest[:size]
                message = self.advance(size)
            rest = rest[size:]
            if message is not None:
                yield message

    def finish(self) -> None:
        """Tell the decoder that the stream has ended. Raises ProtocolError if that is inside a message."""
        if self._error:
            raise self._error
        if self.layout:
            problem = f"the stream ends {self._slot.nbytes - self._filled} bytes before the end of this field"
            raise ProtocolError(problem, path=self.position, offset=self.offset)

    def _take(self, array: NDArray[Any]) -> Message | None:
        start = self.offset - self._slot.nbytes
        try:
            self._slot = self._walk.send(array)
        except StopIteration as end:
            self.message_offset, self.layout, self.values = self.offset, None, {}
            self._walk = self._read_message()
            self._slot = next(self._walk)
            message: Message = end.value
            return message
        except ProtocolError as error:
            if error.path is None:
                error.path, error.offset = self.position, start + (error.offset or 0)
            self._error = error
            raise
        return None

    def _read_message(self) -> Generator[Slot, NDArray[Any], Message]:
        self.layout = layout = self._layout_of(int((yield _SIGNAL)))
        scope = Scope(self.teams or None, self.values, self._limits)
        for name, field in layout.fields.items():
            arrays = []
            for slot in field.slots(name, scope):
                arrays.append((yield slot) if slot.nbytes else np.empty(slot.shape, slot.dtype))
            self.values[name] = field.join(arrays, scope)
        message = layout.pack(self.values)
        if isinstance(message, ConfigMessage):
            config = parse_config(message.json, self._limits, self._release)
            if not (self._has_read_config or config.first_network_id):
                self.teams = Teams()  # the stream starts at its beginning, so the caller's configs give way
            self.teams, self._has_read_config = self.teams.adding(config), True
        return message

    def _layout_of(self, signal: int) -> Layout:
        release = self._release or self.teams.release
        own = [o for o in release.layouts if o.sender is self.sender and o.message is not self._unused_form]
        for layout in own:
            if layout.signal == signal:
                needs_config = layout.fields and layout.message is not ConfigMessage and not layout.is_added
                if needs_config and not self.teams:
                    raise ProtocolError(f"{layout.name} came before the config, which alone gives its size")
                return layout
        known = ", ".join(f"{int(layout.signal)} ({layout.name})" for layout in own)
        raise ProtocolError(f"the byte {signal} starts no message from the {self.sender}, who sends {known}")


def decode(
    data: bytes, sender: Party, config: Config | Teams | None = None, *, release: Release | None = None
) -> list[Message]:
    """All the messages of a whole stream."""
    decoder = Decoder(sender, config, release=release)
    messages = list(decoder.feed(data))
    decoder.finish()
    return messages
