"""How the engine waits. A timeout counts turns of a loop in a float32, not time."""

import functools
import math
from typing import Protocol, runtime_checkable

import numpy as np

from lakit.engine.stand_in.responses import EngineFreeze
from lakit.transport import Clock

FOREVER = 1 << 62
"""The turns of a timeout so long that the counter stops growing before it gets there."""

_CHUNK = 1 << 16


class Watched(Protocol):
    """The trainer's process, if the engine launched it."""

    @property
    def alive(self) -> bool: ...


@runtime_checkable
class SkippingClock(Protocol):
    def sleep_turns(self, turn_s: float, most: int) -> int:
        """Sleep to the end of the first turn in which something happens. Returns the turns slept."""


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
        self._skipping = clock if isinstance(clock, SkippingClock) else None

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

    def sleep(self, turn_s: float, most: int) -> int:
        """Sleep for one turn, or for many on a clock that knows them to be idle. Returns how many."""
        if self._skipping:
            return self._skipping.sleep_turns(turn_s, most)
        self.clock.sleep(turn_s)
        return 1
