"""A command that lakit has started, with all the processes that it starts in turn."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO, Any, Self

import psutil

from lakit.codec.text import printable, quoted
from lakit.processes.command import find_program
from lakit.processes.registry import register, unregister
from lakit.processes.tree import ProcessTree, is_alive
from lakit.transport import LaunchError

_KEPT_BYTES = 64 << 10
_LONGEST_LINE = 400
_LARGEST_LOG = 64 << 20
_IDLE_S, _IDLE_SHARE = 2.0, 0.02
"""A process is idle once it has used less than this share of a core for this long."""


class ChildProcess:
    """Stdout and stderr share one pipe, as under the engine. Closing kills the whole process tree.

    `env` adds to our environment. With `own_parent`, a small process stands between us and the command,
    as a game does before its trainer, and `kill_parent` ends it. The output is also appended to `log`.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        own_parent: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        log: Path | None = None,
    ) -> None:
        self._log = log
        self.output_bytes = 0
        """How much has been read from the pipe in all."""
        self._output = b""
        self._lock = threading.RLock()
        self._closed = False
        self._root: subprocess.Popen[Any] | None = None
        self._reader: threading.Thread | None = None
        self._own_parent = own_parent
        self._grandchild: psutil.Process | None = None
        """With `own_parent`, the command's process."""
        self._reported_code: int | None = None
        # Unbuffered, or a Python program that is killed takes its last lines with it.
        environment = {"PYTHONUNBUFFERED": "1", **os.environ, **(env or {})}
        program = find_program(command[0], environment.get("PATH"))
        self._tree = ProcessTree()
        with self._lock:
            try:
                register(self)
                self._start([program, *command[1:]], environment, cwd)
            except BaseException as error:
                self.close()
                if isinstance(error, OSError):
                    raise LaunchError(f"cannot start {quoted(command[0], 200)}: {error.strerror}") from None
                raise

    @property
    def alive(self) -> bool:
        if self._root and self._root.poll() is None:
            return True
        return self._grandchild is not None and is_alive(self._grandchild)

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and after `kill_parent`: only a parent learns the code."""
        if self._root is None or self._root.poll() is None:
            return None
        if not self._own_parent:
            return self._root.returncode
        with self._lock:
            report = self._root.stdout
            if report and not report.closed:
                with report:
                    line = report.readline()
                self._reported_code = int(line) if line else None
            return self._reported_code

    def wait(self, timeout: float) -> bool:
        """Whether the command has exited within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while self.alive:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)
        return True

    def wait_while_busy(self, timeout: float) -> None:
        """Waits for the exit of a command that is still working, as one that saves its results is."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            if self.wait(_IDLE_S) or self.cpu_seconds() - before < _IDLE_SHARE * _IDLE_S:
                return

    def failure(self) -> str:
        """How the command has failed, with its last line. Empty while it runs, and after exit code 0."""
        if not self.exit_code:
            return ""
        last_line = self.output_tail(1).strip()
        return f"exited with code {self.exit_code}" + (f": {last_line}" if last_line else "")

    def output_tail(self, lines: int = 20) -> str:
        """The last lines of output, with control characters spelled out."""
        if self._reader and not self.alive:
            self._reader.join(1.0)  # a child that lives on can hold the pipe open
        text = self._output.decode("utf-8", "backslashreplace")
        last = text.rstrip().splitlines()[-lines:]
        return "\n".join(printable(line.expandtabs()[:_LONGEST_LINE]) for line in last)

    def has_processes(self) -> bool:
        """Whether the command, or anything that it has started, still runs."""
        with self._lock:
            return any(map(is_alive, self._tree.processes()))

    def local_addresses(self) -> set[str]:
        """The near end, as `IP:PORT`, of each TCP connection in the whole tree."""
        found = set()
        with self._lock:
            processes = self._tree.processes()
        for process in processes:
            with contextlib.suppress(psutil.Error, OSError):
                ends = (c.laddr for c in process.net_connections("tcp") if c.laddr and c.raddr)
                found |= {f"{ip.removeprefix('::ffff:')}:{port}" for ip, port in ends}
        return found

    def cpu_seconds(self) -> float:
        """What the whole tree has used so far."""
        with self._lock:
            return self._tree.cpu_seconds()

    @contextlib.contextmanager
    def interrupting(self) -> Iterator[None]:
        """Suspends the command for the block, and then asks it to stop: by SIGTERM, or Ctrl-Break.

        Raises OSError or psutil.Error where that cannot be done, as on Windows without a console.
        """
        process = psutil.Process(self.pid)
        process.suspend()
        try:
            yield
            try:
                process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))
            except SystemError as error:  # when Ctrl-Break fails, Python 3.11 kills the process instead
                raise OSError(f"Windows has refused Ctrl-Break ({error.__cause__})") from None
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()

    def kill_parent(self) -> None:
        """The command's parent dies, and the command lives on."""
        if not (self._own_parent and self._root):
            raise ValueError("kill_parent needs a process that was launched with own_parent=True")
        self._root.kill()
        self._root.wait()

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._tree.kill()
            if self._root:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._root.wait(5)
                _ = self.exit_code  # reads the parent's report, and closes that pipe
            self._closed = True
            unregister(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, command: list[str], env: Mapping[str, str], cwd: Path | None) -> None:
        if self._own_parent:
            # A virtual environment's python.exe is a wrapper; killing it would leave the real parent.
            python = getattr(sys, "_base_executable", sys.executable)
            parent = [python, "-I", "-S", str(Path(__file__).with_name("parent.py"))]
            root = self._tree.start(parent, env, cwd=cwd, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0)
        else:
            root = self._tree.start(
                command, env, cwd=cwd, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, bufsize=0
            )
        self._root, self.pid = root, root.pid
        self._reader = threading.Thread(target=self._read, args=(root.stderr or root.stdout,), daemon=True)
        self._reader.start()
        if root.stdin and root.stdout:
            with root.stdin:
                root.stdin.write(json.dumps(command).encode())
            report = json.loads(root.stdout.readline() or '[0, "its parent process failed"]')
            if isinstance(report, list):
                raise OSError(*report)
            self.pid = report
            with contextlib.suppress(psutil.Error):
                self._grandchild = psutil.Process(self.pid)

    def _read(self, pipe: IO[bytes]) -> None:
        self._append_to_log(
            f"--- {time.strftime('%Y-%m-%d %H:%M:%S')}: started as process {self.pid}\n".encode()
        )
        with pipe:
            while data := pipe.read(_KEPT_BYTES):
                self._append_to_log(data)
                self._output = (self._output + data)[-_KEPT_BYTES:]
                self.output_bytes += len(data)

    def _append_to_log(self, data: bytes) -> None:
        """A large log replaces its `.old` file, so that a program that floods it cannot fill the disk."""
        if not self._log:
            return
        with contextlib.suppress(OSError):  # the pipe must be emptied whatever becomes of the log
            self._log.parent.mkdir(parents=True, exist_ok=True)
            with self._log.open("ab") as file:
                file.write(data)
                is_large = file.tell() > _LARGEST_LOG
            if is_large:
                self._log.replace(self._log.with_suffix(".old"))
