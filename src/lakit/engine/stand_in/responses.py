"""What the engine's calls return, and the two ways in which they do not return."""

from dataclasses import dataclass
from enum import IntEnum


class Response(IntEnum):
    Success = 0
    Unexpected = 1
    Completed = 2
    Stopped = 3
    Timeout = 4
    NetworkSignalTimeout = 5


class EngineCrash(Exception):
    """An assertion fails, which closes the editor. The message says why."""


class EngineFreeze(Exception):
    """The game thread would stay blocked for good, or for longer than the caller will wait."""


@dataclass(frozen=True)
class Reception:
    """The result of receiving a list of networks."""

    responses: tuple[Response, ...]
    """One for each network that the engine tried to read, in the last list that counted."""
    reason: str
    """What lay behind the first response that is not Success."""
    sets: int
    """How many whole sets were received."""
    depth: int
    """How many calls deep the engine's recursion goes: one more for each look for a newer set."""

    @property
    def outcome(self) -> Response:
        """The first response that is not Success, which alone decides what the game does next."""
        return next((r for r in self.responses if r is not Response.Success), Response.Success)
