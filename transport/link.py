"""One game's connection, as the hub sees it on either transport. No call blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from signal import Signals
from typing import Protocol

from lakit.codec import Config, Experience, Message


@dataclass(frozen=True, eq=False)
class NetworkSet:
    """The snapshots of all the networks, in id order."""

    snapshots: tuple[bytes, ...] = field(repr=False)
    version: int


@dataclass(frozen=True)
class Run:
    """What a game sends before it starts to play."""

    config: Config
    snapshots: tuple[bytes, ...] = field(repr=False)
    extras: Mapping[str, Message] = field(default_factory=dict, repr=False)
    """The messages that a fork of the engine adds to the opening, by name."""


class Cause(StrEnum):
    STOPPED = "stopped"
    """The game sent Stop."""
    COMPLETED = "completed"
    LOST = "lost"
    """The game disconnected, died or fell silent."""
    REFUSED = "refused"
    """The game sent something malformed, or a config that cannot be trained."""
    STALLED = "stalled"
    """The learner made no progress, so the game was let go."""
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Ending:
    cause: Cause
    reason: str
    """The cause in words. It may quote a peer, with control characters spelled out."""
    signal: Signals | None = None
    """The signal that interrupted the session, if one did."""


class Link(Protocol):
    name: str
    is_game: bool
    """False until the peer has behaved like a game, which a port scanner never does."""

    @property
    def sending(self) -> bool:
        """Whether something is still on its way to the game."""

    def poll(self, take_experience: bool) -> Run | Experience | Ending | None:
        """Send and receive without blocking, and return the next event, if there is one.

        Unless `take_experience` is true, a buffer is left unread.
        """

    def send_set(self, networks: NetworkSet) -> None: ...

    def send_ping(self) -> None: ...

    def send_complete(self, times: int) -> None:
        """Queue Complete behind any unsent networks. This works even after `poll` has refused the game."""

    def close(self) -> None: ...
