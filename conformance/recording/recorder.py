"""Recording a real game and a trainer, through a TCP proxy that passes every byte on as soon as it has it.

The trainer is launched as in any conversation, but the game's end is the engine's own, so there is no probe.
Each game has a thread, which does nothing between a read and the matching write but queue a record. The
judge reads the recording afterwards: Python code that parsed meanwhile would hold the GIL for 5 ms at a
time, and the engine's drain allows a pause of 1 ms.
"""

import contextlib
import io
import math
import os
import select
import shutil
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lakit.artifacts.recording import LARGEST_RECORD, Kind
from lakit.codec import Complete, Method, Party, Release, Stop, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import ROLES
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import EXIT_S
from lakit.conformance.launch import NoConnection, TrainerLaunch
from lakit.conformance.recording.writing import Writer, event_data
from lakit.conformance.target import Target
from lakit.files import GrowingFile
from lakit.processes.child import ChildProcess
from lakit.transport import LaunchError

_WAKE_S = 0.1
LINGER_S = 5.0
"""How long a trainer may be silent once its game has finished sending. The stock one never closes."""
_FAREWELL_S = 2.0
"""After `stop`, how long to wait for a lull, which shows that neither peer is inside a message."""
_MOST_CONNECTIONS = 256
"""At two sockets each, this keeps within what `select` can take."""
_LATE_S = 0.2
"""How long to go on recording after a trainer should have exited, so that the judge sees that it is late."""


@dataclass
class Recorder:
    """Records the games that connect to a listener. `run` leaves its results in the last four fields."""

    path: Path
    target: Target
    release: Release | None
    """With None, each game's config tells its release, and the trainer is launched as the default one."""
    method: Method
    keep_waiting: bool
    timeout_s: float
    """How long the trainer may take to accept a connection."""
    on_notice: Callable[[str], object]
    problem: str = ""
    """Why nothing was recorded."""
    write_problem: str = ""
    """Why the recording is incomplete."""
    trainer_failure: str = ""
    trainer_output: str = ""
    """A launched trainer's last lines, if it has failed or nothing was recorded."""

    def run(self, listener: socket.socket, on_ready: Callable[[], object]) -> None:
        """Returns when the last game has left, or after Ctrl-C."""
        release = self.release or DEFAULT_RELEASE
        with (
            self._work_folder() as folder,
            TrainerLaunch(self.target, release, Transport.SOCKET, self.method, work_folder=folder) as launch,
        ):
            try:
                self._record(launch, listener, on_ready)
            except NoConnection as error:
                self.problem = str(error)
            self.trainer_failure = launch.failure()
            if launch.process and (self.trainer_failure or self.problem):
                self.trainer_output = launch.process.output_tail()

    @contextlib.contextmanager
    def _work_folder(self) -> Iterator[Path | None]:
        """A real game's training is worth keeping, so a launched trainer saves beside the recording."""
        if not self.target.command:
            yield None
            return
        folder = self.path.absolute().with_name(f"{self.path.stem}-trainer")
        is_new = not folder.exists()
        try:
            yield folder
        finally:
            if any(path.is_file() for path in folder.rglob("*")):
                self.on_notice(f"the trainer's files are in {folder}")
            elif is_new:
                shutil.rmtree(folder, ignore_errors=True)

    def _record(self, launch: TrainerLaunch, listener: socket.socket, on_ready: Callable[[], object]) -> None:
        process, replaces = launch.process, self.path.exists()
        # A game that waited behind the proxy while its trainer started would use up its timeout.
        ready = [launch.connect(self.timeout_s)] if process else []
        file = GrowingFile(self.path)
        writer = Writer(io.BufferedWriter(file), self.release.name if self.release else None, lazy=replaces)
        proxy = Proxy(
            listener,
            lambda: ready.pop() if ready else launch.connect(self.timeout_s),
            writer,
            _farewells(launch.release),
        )
        over = threading.Event()
        watcher = threading.Thread(target=_note_exit, args=(process, writer, over), daemon=True)
        try:
            on_ready()
            if process:
                writer.add(Kind.EVENT, data=event_data(events.Started(False, not self.keep_waiting, True)))
                watcher.start()
            proxy.serve(self.keep_waiting, process, self.on_notice)
            if process and proxy.has_served:
                watcher.join(EXIT_S + _LATE_S)
        except KeyboardInterrupt:
            self.on_notice("interrupted; ending training, and judging what was recorded")
        finally:
            over.set()
            proxy.stop()
            writer.close()
            if not proxy.has_served:
                file.discard()
                self.problem = "no game began training"
            elif writer.problem:
                self.write_problem = f"{file.path} is incomplete: {writer.problem}"
            else:
                file.keep()
        if proxy.has_served:
            with contextlib.suppress(KeyboardInterrupt):
                launch.let_trainer_save()


def _farewells(release: Release) -> dict[Party, bytes]:
    """A hang-up crashes an editor that waits for networks. A Complete for each network ends its training."""
    complete, stop = (bytes([release.layout(message).signal]) for message in (Complete, Stop))
    return {Party.TRAINER: complete * len(ROLES[Method.PPO]), Party.ENGINE: stop}


def _note_exit(process: ChildProcess, writer: Writer, over: threading.Event) -> None:
    """An exit that comes when the recording is `over` is the recorder's own doing."""
    while not (process.wait(0.1) or over.is_set()):
        pass
    if not over.is_set():
        writer.add(Kind.EVENT, data=event_data(events.Exited(process.exit_code)))


@dataclass
class _Flow:
    """One direction of a connection."""

    party: Party
    source: socket.socket
    sink: socket.socket
    unsent: memoryview = memoryview(b"")  # noqa: RUF009 (read-only)
    ended: bool = False


class Proxy:
    """`dial` gives a new connection to the trainer, or raises NoConnection.

    `farewells` has the bytes that `stop` sends in each party's name, so that its peer is not just cut off.
    """

    def __init__(
        self,
        listener: socket.socket,
        dial: Callable[[], socket.socket],
        writer: Writer,
        farewells: Mapping[Party, bytes],
    ) -> None:
        self._farewells = farewells
        self._stop_by = math.inf
        self._listener, self._dial, self._writer = listener, dial, writer
        self._threads: list[threading.Thread] = []
        self._notices: deque[str] = deque()
        self._stopping = threading.Event()
        self._count = 0
        self.has_served = False
        """Whether a game has spoken. A port probe does not count."""

    def serve(
        self, keep_waiting: bool, trainer: ChildProcess | None, on_notice: Callable[[str], object]
    ) -> None:
        """Runs until the last game has left, or until a launched trainer has exited while none is there."""
        self._listener.setblocking(False)
        while True:
            if select.select([self._listener], [], [], _WAKE_S)[0]:
                self._accept()
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            while self._notices:  # shown from here, since a paused console blocks whoever prints
                on_notice(self._notices.popleft())
            is_over = (self.has_served and not keep_waiting) or (trainer and not trainer.alive)
            if is_over and not self._threads:
                return

    def stop(self) -> None:
        """Send the farewells, and close every connection."""
        self._stop_by = time.monotonic() + _FAREWELL_S
        self._stopping.set()
        for thread in self._threads:  # one that is still dialling has nothing to close
            thread.join(max(self._stop_by - time.monotonic(), 0) + _WAKE_S)

    def _accept(self) -> None:
        try:
            game, (host, port) = self._listener.accept()
        except OSError:
            return
        if len(self._threads) >= _MOST_CONNECTIONS:
            self._notices.append(f"refused {host}:{port}: {_MOST_CONNECTIONS} connections are open")
            game.close()
            return
        self._count += 1
        self._writer.add(Kind.OPEN, self._count, data=f"{host}:{port}".encode())
        self._notices.append(f"connection {self._count} comes from {host}:{port}")
        self._threads.append(threading.Thread(target=self._carry, args=(self._count, game), daemon=True))
        self._threads[-1].start()

    def _carry(self, number: int, game: socket.socket) -> None:
        with game:
            try:
                trainer = self._dial()
            except (NoConnection, LaunchError, OSError) as error:
                if not self._stopping.is_set():
                    self.has_served = True
                    self._writer.add(Kind.UNREACHABLE, number, Party.TRAINER, str(error).encode())
                    self._notices.append(f"connection {number} is closed: {error}")
                return
            # Either error means that whoever owns the trainer's socket has closed it.
            with trainer, contextlib.suppress(OSError, ValueError):
                self._forward(number, game, trainer)
        self._notices.append(f"connection {number} has ended")

    def _forward(self, number: int, game: socket.socket, trainer: socket.socket) -> None:
        for end in (game, trainer):
            end.setblocking(False)
            # Nagle's algorithm would hold the tail of a set back until the rest is acknowledged.
            with contextlib.suppress(OSError):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scratch = memoryview(bytearray(LARGEST_RECORD))
        flows = replies, requests = _Flow(Party.TRAINER, trainer, game), _Flow(Party.ENGINE, game, trainer)
        moved_at = time.monotonic()
        while live := [flow for flow in flows if not flow.ended]:
            readable, writable, _ = select.select(
                [flow.source for flow in live if not flow.unsent],
                [flow.sink for flow in live if flow.unsent],
                [],
                _WAKE_S,
            )
            if self._stopping.is_set() and (not (readable or writable) or time.monotonic() > self._stop_by):
                for flow in live:
                    flow.unsent = flow.unsent or memoryview(self._farewells[flow.party])
                    _write(flow)
                return
            if readable or writable:
                moved_at = time.monotonic()
            elif requests.ended and not replies.unsent and time.monotonic() - moved_at > LINGER_S:
                return
            for flow in live:
                if flow.sink in writable:
                    _write(flow)
                elif flow.source in readable and not self._read(number, flow, scratch):
                    return

    def _read(self, number: int, flow: _Flow, scratch: memoryview) -> bool:
        """False if the connection was reset, which ends both directions."""
        try:
            count = flow.source.recv_into(scratch)
        except BlockingIOError:
            return True
        except OSError:
            self._writer.add(Kind.RESET, number, flow.party)
            linger = struct.pack("hh" if os.name == "nt" else "ii", 1, 0)
            flow.sink.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            return False
        if count:
            data = bytes(scratch[:count])
            self._writer.add(Kind.DATA, number, flow.party, data)
            self.has_served |= flow.party is Party.ENGINE
            flow.unsent = memoryview(data)
            _write(flow)
        else:
            self._writer.add(Kind.CLOSE, number, flow.party)
            flow.ended = True
            with contextlib.suppress(OSError):
                flow.sink.shutdown(socket.SHUT_WR)
        return True


def _write(flow: _Flow) -> None:
    try:
        flow.unsent = flow.unsent[flow.sink.send(flow.unsent) :]
    except BlockingIOError:
        pass
    except OSError:
        flow.ended = True  # the other flow still reads that peer's last words
