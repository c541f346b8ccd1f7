"""Telling the time and waiting, on machines that sleep and on Windows."""

import selectors
import sys
import time

SELECT_TICK_S = 0.016 if sys.platform == "win32" else 0.0
"""Windows ends a `select` only on a timer tick, every 15.6 ms. `time.sleep` has a precise timer there."""
_NAP_S = 0.001


class AwakeClock:
    """A clock that stops while the process is suspended, as when a laptop sleeps.

    Otherwise every timeout would expire on waking. Its owner has to call `tick` at least every `TICK_S`.
    It reads `perf_counter`, since `monotonic` ticks only every 16 ms on Windows.
    """

    TICK_S = 0.5

    def __init__(self) -> None:
        self._last = (time.perf_counter(), 0.0)  # one value, since other threads read it

    def now(self) -> float:
        ticked_at, awake = self._last
        return awake + min(time.perf_counter() - ticked_at, 2 * self.TICK_S)

    def tick(self) -> None:
        self._last = (time.perf_counter(), self.now())


def select(selector: selectors.BaseSelector, seconds: float) -> list[tuple[selectors.SelectorKey, int]]:
    """Like `selector.select`, but a wait that is shorter than the system's timer tick ends on time."""
    if seconds >= SELECT_TICK_S:
        return selector.select(seconds)
    deadline = time.perf_counter() + seconds
    while not (ready := selector.select(0)) and (left := deadline - time.perf_counter()) > 0:
        time.sleep(min(left, _NAP_S))
    return ready
