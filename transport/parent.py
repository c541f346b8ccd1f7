"""Noticing that the game that launched this process has died. Shared memory gives no sign of it."""

import contextlib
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
        with contextlib.suppress(psutil.Error):
            # POSIX gives an orphan a new parent, so there a death before this moment goes unnoticed.
            self._orphan = sys.platform == "win32" and psutil.Process().parent() is None
            for ancestor in psutil.Process().parents():
                self._processes.append(ancestor)
                if not any(marker in word for word in ancestor.cmdline()):
                    break

    def gone(self) -> bool:
        return self._orphan or not all(map(_alive, self._processes))


def _alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return True
