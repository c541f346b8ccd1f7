"""The game under test, as the cases see it on either transport.

The peers do not use `transport`'s links. A link sends only whole sets and refuses a faulty game, while a
peer has to split and interleave its messages, and pass every byte and control that it sees to the judge.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from lakit.codec import Config, Limits, Party, Release
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.order import State
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken
from lakit.conformance.judge.judging import Judge

PING_INTERVAL_S = 0.1
"""Short, because 5.5 can use up its timeout in about a second."""


@dataclass(frozen=True)
class Options:
    release: Release | None = None
    """None to take the release from the game's config."""
    limits: Limits = DEFAULT_LIMITS
    wait_s: float = 600.0
    """How long the game may take to begin, and to fill each buffer."""
    timeout_s: float = 10.0
    """The game's own timeout."""
    reaction_s: float = 20.0
    """How long the game may take for what it should do at once, such as taking a network."""


class Left(Exception):
    """The game has gone or fallen silent. The message says how."""

    def __init__(self, how: str, *, stopped: bool = False, silent: bool = False) -> None:
        super().__init__(how)
        self.stopped, self.silent = stopped, silent


class Peer(ABC):
    """Any call may raise Left, or Broken for a fault after which the conversation cannot go on."""

    place: str
    """The address or the folder."""
    game_switches: list[str]

    def __init__(self, options: Options) -> None:
        self.options = options
        self.judge = Judge([Party.ENGINE], options.release, options.limits)
        self.seen = self.judge.conversation
        self.is_answered = False
        """Whether the last buffer has had its whole set, so that the game's user can have ended the run."""
        self._began = time.perf_counter()
        self._taken = 0

    @property
    def config(self) -> Config:
        assert self.seen.config
        return self.seen.config

    @property
    def snapshots(self) -> list[bytes]:
        """The game's own networks. Only these are ever sent back, so that its assets stay as they are."""
        return [snapshot for _, snapshot in sorted(self.seen.team.initial.items())]

    @abstractmethod
    def meet(self) -> None:
        """Wait for the game, its config and its networks."""

    @abstractmethod
    def ping(self, *, until_taken: bool = False) -> None:
        """With `until_taken`, waits for the game to take the Ping, which only shared memory can show."""

    @abstractmethod
    def send_set(self, snapshots: Sequence[bytes], version: int, *, pings_between: bool = False) -> None: ...

    @abstractmethod
    def complete(self) -> None:
        """Send Complete, and wait for the game to leave, which raises Left."""

    @abstractmethod
    def close(self) -> None:
        """A game that is still there gets Complete first, since hanging up on it crashes an editor."""

    @abstractmethod
    def _receive(self, wait: float) -> None:
        """Observe what the game has done, waiting about this long if it has done nothing."""

    def observe(self, event: events.Event) -> None:
        self.judge.take(time.perf_counter() - self._began, event)

    def await_buffer(self) -> None:
        self.is_answered, deadline = True, time.monotonic() + self.options.wait_s
        while self.seen.buffers <= self._taken:
            if time.monotonic() > deadline:
                self.give_up(f"no buffer came for {self.options.wait_s:g} s")
            self._poll(0.05)
        self.is_answered, self._taken = False, self._taken + 1

    def hold(self, seconds: float, *, pinging: bool = False) -> None:
        """Leave the last buffer unanswered for this long."""
        end, ping_at = time.monotonic() + seconds, 0.0
        while True:
            now = time.monotonic()
            if pinging and now >= ping_at:
                self.ping()
                ping_at = now + PING_INTERVAL_S
            self._poll(0.02)
            if now >= end:
                return

    def give_up(self, how: str) -> NoReturn:
        self.observe(events.Abandoned(how))
        self._check()
        raise Left(how, silent=True)

    def _poll(self, wait: float) -> None:
        self._receive(wait)
        self._check()

    def _check(self) -> None:
        seen = self.seen
        if seen.game.lost_at is not None:
            self._receive(0.1)  # the bytes that follow can show another release's framing
        if seen.game.lost_at is not None or seen.ending.game_left:
            self.judge.conclude()
        if self.judge.fatal:
            raise Broken(self.judge.fatal)
        if seen.ending.game_left:
            raise Left(
                seen.ending.game_left,
                stopped=seen.order.state is State.STOPPED,
                silent=events.Abandoned in seen.time.marks,
            )
