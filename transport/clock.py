"""Time, as the protocol logic of both ends sees it. Tests put a virtual clock in its place."""

import time
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since some fixed moment."""

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now(self) -> float:
        return time.perf_counter()  # monotonic() ticks only every 16 ms on Windows

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class AwakeClock(SystemClock):
    """Leaves out the time for which the process stood still, as when a laptop sleeps.

    Otherwise every limit would be found passed on waking. Its owner calls `tick` at least every `TICK_S`.
    """

    TICK_S = 0.5

    def __init__(self) -> None:
        self._last = (super().now(), 0.0)  # one value, since other threads read it

    def now(self) -> float:
        ticked_at, awake = self._last
        return awake + min(super().now() - ticked_at, 2 * self.TICK_S)

    def tick(self) -> None:
        self._last = (super().now(), self.now())
