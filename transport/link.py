"""One game's connection, as the hub sees it on either transport. No call blocks."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from signal import Signals
from typing import Protocol

import psutil

from lakit.codec import Config, Experience, InitialNetwork, Message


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
    CRASHED = "crashed"
    """A game that the trainer starts has kept failing."""
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Ending:
    cause: Cause
    reason: str
    """The cause in words. It may quote a peer, with control characters spelled out."""
    signal: Signals | None = None
    """The signal that interrupted the session, if one did."""


TRAINING_COMPLETE = Ending(Cause.COMPLETED, "training is complete")


@dataclass(frozen=True)
class Peer:
    """The far end of a link. Over shared memory nothing is known of it."""

    address: tuple[str, int] | None = None
    is_local: bool = False

    def is_same_process(self, other: "Peer") -> bool | None:
        """None if that cannot be found out."""
        if not (self.address and other.address):
            return None
        if not (self.is_local and other.is_local):
            return None if self.address[0] == other.address[0] else False
        return self._process == other._process if self._process and other._process else None

    @cached_property
    def _process(self) -> int | None:
        with contextlib.suppress(psutil.Error, OSError):  # macOS tells only root
            return next((c.pid for c in psutil.net_connections("tcp4") if c.laddr == self.address), None)
        return None


LinkEvent = Run | InitialNetwork | Experience | Ending
"""A `Run` for each team that begins. An `InitialNetwork` is one that the game has sent again."""


class Link(Protocol):
    name: str
    peer: Peer
    is_game: bool
    """False until the peer has behaved like a game, which a port scanner never does."""

    @property
    def sending(self) -> bool:
        """Whether something is still on its way to the game."""

    def poll(self, take_experience: bool) -> LinkEvent | None:
        """Send and receive without blocking, and return the next event, if there is one.

        Unless `take_experience` is true, a buffer is left unread.
        """

    def send_set(self, snapshots: Mapping[int, bytes], version: int) -> None:
        """`snapshots` are one team's, by their ids."""

    def send_ping(self) -> None: ...

    def send_complete(self, times: int) -> None:
        """Queue Complete behind any unsent networks. This works even after `poll` has refused the game."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class OfflineJob:
    """What a game would have sent. The parts fit together. `lakit.artifacts.offline` reads one."""

    config: Config
    snapshots: tuple[bytes, ...]
    recording: Experience
    """Its arrays may be read-only."""


class OfflineLink:
    """A job from files, in the place of a game: it joins, sends its recording, and takes Complete."""

    name, peer, is_game, sending = "the recording", Peer(), True, False

    def __init__(self, job: OfflineJob) -> None:
        self._events: list[LinkEvent] = [Run(job.config, job.snapshots), job.recording]

    def poll(self, take_experience: bool) -> LinkEvent | None:
        return self._events.pop(0) if self._events else None

    def send_set(self, snapshots: Mapping[int, bytes], version: int) -> None:
        """The output folder has them."""

    def send_ping(self) -> None:
        """Nobody waits."""

    def send_complete(self, times: int) -> None:
        self._events = [TRAINING_COMPLETE]

    def close(self) -> None:
        self._events.clear()
