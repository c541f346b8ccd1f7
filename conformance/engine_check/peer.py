"""The game under test, as the checks see it on either transport."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from lakit.codec import DEFAULT_LIMITS, NO_VERSION, Config, Experience, Limits, Party, Release
from lakit.conformance.engine_check.content import GameJudge, echo_finding, unanswered_finding
from lakit.conformance.probe import Broken, Timeline

PING_INTERVAL_S = 0.1
"""5.5 can use up its timeout in about a second."""


@dataclass(frozen=True)
class Options:
    release: Release | None = None
    """None: the game's config tells."""
    limits: Limits = DEFAULT_LIMITS
    wait_s: float = 600.0
    """For the game to begin, and to fill each buffer."""
    timeout_s: float = 10.0
    """The game's own, which pings have to carry it past."""
    reaction_s: float = 20.0
    """For what a game does at once, such as taking a network."""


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
        self.judge = GameJudge(options.limits)
        self.timeline = Timeline()
        self.version = NO_VERSION
        """That of the last set sent."""
        self.echoed = NO_VERSION
        self.completed = False
        self.is_answered = False
        """Whether the last buffer has had its whole set, so that the game's user can have ended the run."""
        self._unjudged: Experience | None = None
        self._buffers = 0

    @property
    def config(self) -> Config:
        assert self.judge.config
        return self.judge.config

    @property
    def snapshots(self) -> list[bytes]:
        """The game's own networks. Only these are ever sent back, so that its assets stay as they are."""
        return [snapshot for _, snapshot in sorted(self.judge.snapshots.items())]

    @abstractmethod
    def meet(self) -> None:
        """Wait for the game, its config and its networks."""

    @abstractmethod
    def ping(self, *, until_taken: bool = False) -> None:
        """Only shared memory can show that a Ping was taken."""

    @abstractmethod
    def send_set(self, snapshots: Sequence[bytes], version: int, *, pings_between: bool = False) -> None: ...

    @abstractmethod
    def complete(self) -> None:
        """Send Complete, and wait for the game to leave, which raises Left."""

    @abstractmethod
    def close(self) -> None:
        """A game that is still there gets Complete first, since hanging up on it crashes an editor."""

    @abstractmethod
    def _poll(self, wait: float) -> Experience | None: ...

    def await_buffer(self, *, check_echo: bool = True) -> None:
        """Its contents are judged only after it is answered, so that the game is not kept waiting."""
        self.is_answered = True
        self.judge_buffer()
        deadline = time.monotonic() + self.options.wait_s
        while (experience := self._poll(0.05)) is None:
            if time.monotonic() > deadline:
                raise Left(f"no buffer came for {self.options.wait_s:g} s", silent=True)
        self._note_buffer(experience)
        self._unjudged, self.echoed = experience, experience.version
        if check_echo and self.carries_version and self.echoed != self.version:
            self.judge.record(echo_finding(self._buffers, self.echoed, self.version))

    def judge_buffer(self) -> None:
        experience, self._unjudged = self._unjudged, None
        if experience is not None:
            self.judge.take(experience)

    def hold(self, seconds: float, *, pinging: bool = False) -> None:
        """Leave the last buffer unanswered for this long."""
        end, ping_at = time.monotonic() + seconds, 0.0
        while True:
            now = time.monotonic()
            if pinging and now >= ping_at:
                self.ping()
                ping_at = now + PING_INTERVAL_S
            self._expect_nothing(0.02)
            if now >= end:
                return

    @property
    def carries_version(self) -> bool:
        return False

    def _expect_nothing(self, wait: float) -> None:
        if (experience := self._poll(wait)) is not None:
            self._note_buffer(experience)
            raise Broken(unanswered_finding(self._buffers, after_complete=self.completed))

    def _note_buffer(self, experience: Experience) -> None:
        self._buffers += 1
        self.is_answered = False
        self.timeline.add(
            Party.ENGINE, f"experience: {experience.episode_count} episodes, {experience.step_count} steps"
        )

    def _check_order(self) -> None:
        if finding := self.judge.findings.get("ENGINE-ORDER"):
            raise Broken(finding)
