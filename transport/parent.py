"""Noticing that the game that launched this process has died. Shared memory gives no sign of it."""

import contextlib
import os
import sys

import psutil


class Launchers:
    """The process that launched the trainer, and any wrappers in between.

    A wrapper (a Windows virtual environment's python.exe, a script, the drop-in module) passes the
    engine's arguments on, so it has `marker` in its command line. The first ancestor without is the game.
    """

    def __init__(self, marker: str) -> None:
        self._processes: list[psutil.Process] = []
        self._orphan = False
        with contextlib.suppress(psutil.Error, OSError):
            child = psutil.Process()
            while True:
                parent = child.parent()
                self._orphan = _is_orphan(child, parent)
                if parent is None or self._orphan:
                    break
                self._processes.append(child := parent)
                if not any(marker in word for word in parent.cmdline()):
                    break

    def gone(self) -> bool:
        return self._orphan or not all(map(_alive, self._processes))


def _is_orphan(child: psutil.Process, parent: psutil.Process | None) -> bool:
    """Whether its launcher had died before anyone looked."""
    if sys.platform == "win32":
        return parent is None
    # POSIX gives an orphan a new parent. A real one shares the child's session, unless the child began one.
    return parent is not None and os.getsid(child.pid) not in (child.pid, os.getsid(parent.pid))


def _alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return True
