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
