"""The memory, open files and threads that a trainer's processes hold, and their trend."""

import contextlib
import sys
from itertools import pairwise

import numpy as np
import psutil

from lakit.conformance.judge import events
from lakit.conformance.probe.base import Probe

_KINDS = ("open files", "threads", "MB of memory")
_FEWEST_SAMPLES = 8
_WINDOWS_HANDLES = 1 << 24
_MOST_THREADS = 32_768
"""About where a process's stacks, or the system's ids, run out."""


class Holdings:
    """Samples a launched trainer once in `every` buffers. Call `note` after each answer."""

    def __init__(self, probe: Probe, every: int) -> None:
        self._probe, self._every = probe, every
        self._samples: list[tuple[float, ...]] = []

    @property
    def growth_mb(self) -> float:
        """The memory gained since the trainer started up, or 0 until there are enough samples."""
        return self._samples[-1][-1] - self._samples[1][-1] if len(self._samples) >= _FEWEST_SAMPLES else 0.0

    def note(self) -> None:
        probe = self._probe
        if probe.launch.process and probe.seen.team.buffers % self._every == 0:
            with contextlib.suppress(psutil.Error):  # a child has just ended
                root = psutil.Process(probe.launch.process.pid)
                held = np.sum([_held(process) for process in (root, *root.children(recursive=True))], axis=0)
                self._samples.append((probe.seen.team.buffers, probe.now(), *held))

    def report(self, *, with_memory: bool) -> None:
        """Gives the judge each trend. Memory needs thousands of buffers, as garbage is collected late."""
        if len(self._samples) < _FEWEST_SAMPLES:
            return
        buffers, times, *columns = np.array(self._samples[len(self._samples) // 4 :]).T
        count = int(buffers[-1] - buffers[0])
        rooms = (
            _most_files() - columns[0][-1],
            _MOST_THREADS - columns[1][-1],
            psutil.virtual_memory().available / 1e6,
        )
        for what, held, room in list(zip(_KINDS, columns, rooms, strict=True))[: 2 + with_memory]:
            # The least of each third, since what is freed now and then is no leak.
            thirds = [
                (part.min(), at[0])
                for part, at in zip(np.array_split(held, 3), np.array_split(buffers, 3), strict=True)
            ]
            trend = min((after[0] - before[0]) / (after[1] - before[1]) for before, after in pairwise(thirds))
            self._probe.evidence.append(
                f"{what} went from {held[0]:.0f} to {held[-1]:.0f} in {count} buffers"
            )
            pace = (times[-1] - times[0]) / count
            self._probe.observe(events.Growth(what, float(trend), count, float(max(room, 0)), float(pace)))


def _held(process: psutil.Process) -> tuple[float, float, float]:
    with process.oneshot():
        if sys.platform == "win32":
            files = process.num_handles()
        else:
            files = process.num_fds()
        return files, process.num_threads(), process.memory_info().rss / 1e6


def _most_files() -> int:
    """Our limit on open files, which the trainer has inherited."""
    if sys.platform == "win32":
        return _WINDOWS_HANDLES
    import resource

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
