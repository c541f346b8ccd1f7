"""Time as a trainer would have had it on a quiet machine, so that no verdict depends on the load."""

import time

import psutil

from lakit.conformance.launching import TrainerProcess

_TICK_S = 0.25
_SATURATED = 0.1
"""The share of idle time below which processes queue for a core."""
_COMPUTING = 0.02
"""The share of a core above which a trainer is working, not sleeping."""
_SLOWEST = 1 / 12


class FairClock:
    """Runs at the speed of the wall clock, except while the trainer computes on a saturated machine.
    Then it runs at the speed of the trainer's own CPU time. It moves in ticks."""

    def __init__(self, process: TrainerProcess | None) -> None:
        self._process = process
        self.held_up_s = 0.0
        """How far it is behind the wall clock."""
        self._now = 0.0
        self._wall = time.perf_counter()
        self._idle, self._total = _machine_times()
        self._cpu: float | None = 0.0

    def now(self) -> float:
        wall = time.perf_counter()
        if wall - self._wall >= _TICK_S:
            passed, self._wall = wall - self._wall, wall
            # A long gap between two looks was the probe's own delay, which may have held the trainer up.
            counted = min(passed, 2 * _TICK_S) * self._speed(passed)
            self._now += counted
            self.held_up_s += passed - counted
        return self._now

    def _speed(self, passed: float) -> float:
        idle, total = _machine_times()
        saturated = idle - self._idle < _SATURATED * (total - self._total)
        self._idle, self._total = idle, total
        before, self._cpu = self._cpu, self._process.cpu_seconds() if self._process and saturated else None
        if before is None or self._cpu is None:
            return 1.0
        share = (self._cpu - before) / passed
        return 1.0 if share < _COMPUTING else min(max(share, _SLOWEST), 1.0)


def _machine_times() -> tuple[float, float]:
    times = psutil.cpu_times()
    return times.idle, sum(times)
