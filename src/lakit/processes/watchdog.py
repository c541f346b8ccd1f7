"""Ends the launched processes on POSIX if lakit itself is killed. On Windows their job objects do that.

A shell waits for the end of a pipe from lakit, which costs next to nothing. If the last line on it still
names process trees, it runs this file as a script, which therefore imports nothing of lakit.
"""

import contextlib
import functools
import os
import subprocess
import sys
import threading

import psutil

_WAIT = 'exec 3<&0; (while read line; do last=$line; done; [ -z "$last" ] || exec "$@" $last) <&3 &'

_lock = threading.Lock()
_trees: dict[str, int] = {}


def watch(mark: str, session: int = 0) -> None:
    """A tree is the processes with `mark` in their environment, and those of a session once it has one."""
    with _lock:
        _trees[mark] = session
        _tell()


def forget(mark: str) -> None:
    with _lock:
        _trees.pop(mark, None)
        _tell()


def _tell() -> None:
    with contextlib.suppress(OSError):  # no run depends on its watchdog
        os.write(_pipe(), " ".join(f"{mark} {session}" for mark, session in _trees.items()).encode() + b"\n")


@functools.cache
def _pipe() -> int:
    theirs, ours = os.pipe()
    command = ["/bin/sh", "-c", _WAIT, "sh", sys.executable, "-P", __file__]
    nowhere = subprocess.DEVNULL
    subprocess.run(command, stdin=theirs, stdout=nowhere, stderr=nowhere, cwd="/", start_new_session=True)
    os.close(theirs)
    return ours


if sys.platform != "win32" and __name__ == "__main__":
    marks, sessions = set(sys.argv[1::2]), set(map(int, sys.argv[2::2])) - {0}
    for _ in range(3):  # a process may fork between being found and being killed
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) in sessions or marks & process.environ().keys():
                    process.kill()
