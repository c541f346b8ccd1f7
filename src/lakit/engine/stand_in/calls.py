"""What the engine's calls return, and how they wait. A timeout counts turns of a loop, and not time."""

import functools
import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np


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


FOREVER = 1 << 62
"""The turns of a timeout so long that the counter stops growing before it gets there."""

_CHUNK = 1 << 16


class Watched(Protocol):
    """The trainer's process, if the engine launched it."""

    @property
    def alive(self) -> bool: ...


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep_turns(self, turn_s: float, most: int) -> int:
        """Sleep for up to `most` turns, or until something happens. Returns how many, at least 1."""


@functools.lru_cache(maxsize=256)
def turns_allowed(timeout_s: float, turn_s: float) -> int:
    """The turn in which the counter first exceeds the timeout."""
    with np.errstate(over="ignore"):
        limit = np.float32(timeout_s)
    counter, turns = np.float32(0), 0
    while True:
        steps = np.full(_CHUNK, turn_s, np.float32)
        steps[0] += counter
        counts = np.add.accumulate(steps)  # adds one by one, so it rounds as the engine does
        if counts[-1] > limit:
            return turns + int(np.argmax(counts > limit)) + 1
        if counts[-1] == counter:
            return FOREVER
        counter, turns = counts[-1], turns + _CHUNK


class Watch:
    """What every wait loop looks at besides its bytes or signals.

    The engine has no limit on a whole call. `max_wait_s` is ours, so that we need not freeze with it.
    """

    def __init__(self, clock: Clock, process: Watched | None, max_wait_s: float = math.inf) -> None:
        self.clock = clock
        self.process = process
        self.max_wait_s = max_wait_s
        self._since = clock.now()

    @property
    def trainer_exited(self) -> bool:
        return self.process is not None and not self.process.alive

    def begin_call(self) -> None:
        self._since = self.clock.now()

    def check_max_wait(self, cause: str) -> None:
        if self.clock.now() - self._since > self.max_wait_s:
            raise EngineFreeze(f"the game has been frozen for over {self.max_wait_s:g} s: {cause}")

    def turns_of_max_wait(self, turn_s: float) -> int:
        return FOREVER if math.isinf(self.max_wait_s) else int(self.max_wait_s / turn_s) + 1
