"""How much CPU a trainer wants, which on a busy machine is more than it gets."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from lakit.conformance.launching import TrainerProcess

_LONG_TURN_NS = 500_000
"""A thread that polls and sleeps runs for some 30 µs at a time. One that spins runs until it is preempted."""
_MOSTLY = 0.6


def cpu_demand(process: TrainerProcess, wait: Callable[[], object]) -> float:
    """The share of a core that the trainer would use, on a quiet machine, while `wait` runs."""
    cpu, before, began = process.cpu_seconds(), _scheduling(process.pid), time.perf_counter()
    wait()
    after, seconds = _scheduling(process.pid), time.perf_counter() - began
    shares = [(process.cpu_seconds() - cpu) / seconds]
    for thread in before.keys() & after.keys():
        ran, queued, turns = (new - old for old, new in zip(before[thread], after[thread], strict=True))
        if ran > turns * _LONG_TURN_NS and (wanted := (ran + queued) / seconds / 1e9) > _MOSTLY:
            shares.append(min(wanted, 1.0))
    return max(shares)


def _scheduling(pid: int) -> dict[Path, list[int]]:
    """Each thread's nanoseconds on a core and in the queue for one, and its turns. Only Linux tells."""
    found = {}
    with contextlib.suppress(psutil.Error, OSError):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
                found[path] = [int(word) for word in path.read_text().split()]
    return found
