"""A trainer's use of the CPU, measured so that no verdict depends on how busy the machine is."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from lakit.processes.child import ChildProcess

_TICK_S = 0.25
_SATURATED = 0.1
"""The share of idle time below which processes queue for a core."""
_COMPUTING = 0.02
"""The share of a core above which a trainer is working, not sleeping."""
_SLOWEST = 1 / 12


class FairClock:
    """Time as a trainer would have had it on a quiet machine, in ticks of a quarter of a second.

    It follows the wall clock, but follows the trainer's CPU time while that computes on a saturated machine.
    """

    def __init__(self, process: ChildProcess | None) -> None:
        self._process = process
        self.held_up_s = 0.0
        """How far this clock is behind the wall clock."""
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


_LONG_TURN_NS = 500_000
"""A thread that polls runs for some 30 µs between two sleeps. Its turns on a core would not tell it from one
that spins, since a busy machine preempts that just as soon."""
_MOSTLY = 0.6


def cpu_demand(process: ChildProcess, wait: Callable[[], object]) -> float:
    """The share of a core that the trainer would use, on a quiet machine, while `wait` runs."""
    cpu, before, began = process.cpu_seconds(), _scheduling(process.pid), time.perf_counter()
    wait()
    after, seconds = _scheduling(process.pid), time.perf_counter() - began
    shares = [(process.cpu_seconds() - cpu) / seconds]
    for thread in before.keys() & after.keys():
        ran, queued, sleeps = (new - old for old, new in zip(before[thread], after[thread], strict=True))
        if ran > sleeps * _LONG_TURN_NS and (wanted := (ran + queued) / seconds / 1e9) > _MOSTLY:
            shares.append(min(wanted, 1.0))
    return max(shares)


def _scheduling(pid: int) -> dict[Path, list[int]]:
    """Each thread's nanoseconds on a core and in the queue for one, and its sleeps. Only Linux tells."""
    found = {}
    with contextlib.suppress(psutil.Error, OSError):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
                sleeps = path.with_name("status").read_bytes().partition(b"\nvoluntary_ctxt_switches:")[2]
                found[path] = [*map(int, path.read_text().split()[:2]), int((sleeps or b"0").split()[0])]
    return found
