"""A process and all that it starts, including those whose parent has since exited.

A tree ends even if lakit itself is killed. On POSIX a watchdog sees to that: a shell that waits for the end
of a pipe from lakit, which costs next to nothing. If the last line on the pipe still names trees, the shell
runs this file as a script, which therefore imports nothing of lakit.
"""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import psutil

_DYING_S = 10.0

if sys.platform == "win32":
    import ctypes
    import struct
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = wintypes.HANDLE
    _CREATE_SUSPENDED = 0x4
    _ACCOUNTING, _PROCESS_IDS, _EXTENDED_LIMITS = 1, 3, 9
    _MOST_IDS = 1024
    _KILL_ON_CLOSE = 0x2000

    class ProcessTree:
        """A job object. Windows ends it even if lakit itself is killed."""

        def __init__(self) -> None:
            self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
            self._cpu = 0.0
            limits = ctypes.create_string_buffer(144 if sys.maxsize > 1 << 32 else 112)
            struct.pack_into("<I", limits, 16, _KILL_ON_CLOSE)
            if not _kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, len(limits)):
                raise ctypes.WinError(ctypes.get_last_error())

        def start(
            self, command: Sequence[str], env: Mapping[str, str], **pipes: Any
        ) -> subprocess.Popen[Any]:
            # Suspended, so that it cannot start a child before it is in the job.
            flags = _CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
            root = subprocess.Popen(command, env=env, creationflags=flags, **pipes)
            try:
                handle = wintypes.HANDLE(int(vars(root)["_handle"]))
                if not _kernel.AssignProcessToJobObject(self._job, handle):
                    raise ctypes.WinError(ctypes.get_last_error())
                ctypes.WinDLL("ntdll").NtResumeProcess(handle)
            except BaseException:
                root.kill()
                raise
            return root

        def processes(self) -> list[psutil.Process]:
            ids = ctypes.create_string_buffer(8 + _MOST_IDS * struct.calcsize("P"))
            if self._job:
                _kernel.QueryInformationJobObject(self._job, _PROCESS_IDS, ids, len(ids), None)
            (count,) = struct.unpack_from("<4xI", ids)
            found = []
            for pid in struct.unpack_from(f"{count}P", ids, 8):
                with contextlib.suppress(psutil.Error):
                    found.append(psutil.Process(pid))
            return found

        def cpu_seconds(self) -> float:
            self._count()
            return self._cpu

        def kill(self) -> None:
            if not self._job:
                return
            _kernel.TerminateJobObject(self._job, 1)
            deadline = time.monotonic() + _DYING_S
            while self._count() and time.monotonic() < deadline:
                time.sleep(0.005)
            job, self._job = self._job, wintypes.HANDLE()
            _kernel.CloseHandle(job)

        def _count(self) -> int:
            """Returns how many processes are left, and updates their total CPU time."""
            totals = ctypes.create_string_buffer(48)
            if not self._job or not _kernel.QueryInformationJobObject(
                self._job, _ACCOUNTING, totals, len(totals), None
            ):
                return 0
            user, kernel, active = struct.unpack_from("<qq24xI", totals)
            self._cpu = (user + kernel) / 1e7
            return int(active)

else:
    import functools
    import os
    import threading
    import uuid

    _WATCHDOG = 'exec 3<&0; (while read line; do last=$line; done; [ -z "$last" ] || exec "$@" $last) <&3 &'
    _watched: dict[str, int] = {}
    """The session of each tree, by its mark. It is 0 until the root has started."""
    _watched_lock = threading.Lock()

    class ProcessTree:
        """A session, and a mark in the environment for the processes that leave the session."""

        def __init__(self) -> None:
            self._mark = f"LAKIT_TREE_{uuid.uuid4().hex}"
            self._older = set(psutil.process_iter())
            self._root: subprocess.Popen[Any] | None = None
            self._members: set[psutil.Process] = set()
            self._cpu = 0.0
            self._counted_pids: set[int] = {process.pid for process in self._older}

        def start(
            self, command: Sequence[str], env: Mapping[str, str], **pipes: Any
        ) -> subprocess.Popen[Any]:
            self._tell_watchdog(0)
            self._root = subprocess.Popen(
                command, env={**env, self._mark: "1"}, start_new_session=True, **pipes
            )
            self._tell_watchdog(self._root.pid)
            return self._root

        def processes(self) -> list[psutil.Process]:
            # This is asked several times a second, so each process is looked at only once.
            pids = set(psutil.pids())
            new, self._counted_pids = pids - self._counted_pids, pids
            return list(self._find(new))

        def cpu_seconds(self) -> float:
            total = 0.0
            for process in self.processes():
                with contextlib.suppress(psutil.Error):
                    total += sum(process.cpu_times()[:4])  # its own, and that of children it has waited for
            self._cpu = max(self._cpu, total)
            return self._cpu

        def kill(self) -> None:
            # Again and again, since a process may fork between being found and being killed.
            deadline = time.monotonic() + _DYING_S
            while (
                living := list(filter(is_alive, self._find(psutil.pids())))
            ) and time.monotonic() < deadline:
                for process in living:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                time.sleep(0.002)
            self._tell_watchdog(None)

        def _find(self, pids: Iterable[int]) -> set[psutil.Process]:
            members = {process for process in self._members if process.is_running()}
            newer = []
            for pid in pids:
                with contextlib.suppress(psutil.Error):
                    if (process := psutil.Process(pid)) not in self._older:
                        newer.append(process)
            for process in sorted(newer, key=psutil.Process.create_time):
                with contextlib.suppress(psutil.Error, OSError):
                    if process not in members and self._belongs(process, {m.pid for m in members}):
                        members.add(process)
            self._members = members
            return members

        def _belongs(self, process: psutil.Process, parents: set[int]) -> bool:
            root = self._root
            # Once the root has been waited for, its id can go to a stranger.
            in_session = root is not None and os.getsid(process.pid) == root.pid
            if in_session and root and (root.returncode is None or not psutil.pid_exists(root.pid)):
                return True
            return process.ppid() in parents or self._mark in process.environ()

        def _tell_watchdog(self, session: int | None) -> None:
            """None means that the tree has ended."""
            with _watched_lock, contextlib.suppress(OSError):  # no run depends on its watchdog
                if session is None:
                    _watched.pop(self._mark, None)
                else:
                    _watched[self._mark] = session
                line = " ".join(f"{mark} {number}" for mark, number in _watched.items())
                os.write(_watchdog_pipe(), f"{line}\n".encode())

    @functools.cache
    def _watchdog_pipe() -> int:
        theirs, ours = os.pipe()
        command = ["/bin/sh", "-c", _WATCHDOG, "sh", sys.executable, "-P", __file__]
        nowhere = subprocess.DEVNULL
        subprocess.run(command, stdin=theirs, stdout=nowhere, stderr=nowhere, cwd="/", start_new_session=True)
        os.close(theirs)
        return ours

    if __name__ == "__main__":
        marks, sessions = set(sys.argv[1::2]), set(map(int, sys.argv[2::2])) - {0}
        for _ in range(3):  # a process may fork between being found and being killed
            for process in psutil.process_iter():
                with contextlib.suppress(psutil.Error, OSError):
                    if os.getsid(process.pid) in sessions or marks & process.environ().keys():
                        process.kill()


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
