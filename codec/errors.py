"""The errors that a user's input or a peer's bytes cause. A caller's own mistake is a ValueError."""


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


class LimitError(ProtocolError):
    """Input that is larger or deeper than `Limits` allows."""


class FitError(ProtocolError):
    """A config, networks or experience that are each well formed but do not belong together."""


class ReleaseError(ProtocolError):
    """A config from an engine release that lakit does not speak."""
