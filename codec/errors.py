"""Bad input: the errors that it raises, and the limits on its size. A caller's mistake is a ValueError."""

from dataclasses import dataclass


class InputError(Exception):
    """Something that lakit was given cannot be used. A command shows it as one line, and exits with 2."""


class ProtocolError(InputError):
    """Bytes or a config that break the protocol.

    `path` names the field, key or layer, and `offset` the byte, where they are known.
    """

    def __init__(self, problem: str, *, path: str | None = None, offset: int | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path
        self.offset = offset

    def __str__(self) -> str:
        place = [self.path] if self.path else []
        if self.offset is not None:
            place.append(f"offset {self.offset}")
        return f"{self.problem} (at {', '.join(place)})" if place else self.problem


class UnreadableModel(ProtocolError):
    """A model that is cut short, or has an unknown layer kind or an impossible shape."""


class TrailingBytes(ProtocolError):
    """A whole model with more bytes behind it. `offset` is where the model ends."""


class LimitError(ProtocolError):
    """Input that is larger or deeper than `Limits` allows."""


class FitError(ProtocolError):
    """A config, networks or experience that are each well formed but do not belong together."""


class ReleaseError(ProtocolError):
    """A config from an engine release that lakit does not speak."""


@dataclass(frozen=True)
class Limits:
    """Limits on what a peer or a file can make lakit hold. Larger input is refused before it is read in."""

    config_bytes: int = 16 << 20
    nesting: int = 100
    """How deep a schema or a layer tree may be."""
    snapshot_bytes: int = 1 << 30
    buffer_bytes: int = 8 << 30
    """The size of one buffer of experience."""


DEFAULT_LIMITS = Limits()
