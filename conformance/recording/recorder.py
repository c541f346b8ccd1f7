"""Records a real game and a trainer. The game's end is the engine's own, so there is a proxy and no probe."""

import contextlib
import io
import shutil
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lakit.artifacts.recording import Kind
from lakit.codec import Complete, Method, Party, Release, Stop, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import ROLES
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import EXIT_S
from lakit.conformance.launch import NoConnection, TrainerLaunch
from lakit.conformance.recording.proxy import Proxy
from lakit.conformance.recording.writing import Writer, event_data
from lakit.conformance.target import Target
from lakit.files import GrowingFile
from lakit.processes.child import ChildProcess

_LATE_S = 0.2
"""How long to go on recording after a trainer should have exited, so that the judge sees that it is late."""


@dataclass
class RecordResult:
    problem: str = ""
    """Why nothing was recorded."""
    write_problem: str = ""
    """Why the recording is incomplete."""
    trainer_failure: str = ""
    trainer_output: str = ""
    """A launched trainer's last lines, if it has failed or nothing was recorded."""
    trainer_folder: Path | None = None
    """Where a launched trainer has saved its work, if it has saved any."""


@dataclass(frozen=True)
class Recorder:
    path: Path
    target: Target
    release: Release | None = None
    """With None, each game's config tells its release, and the trainer is launched as the default one."""
    method: Method = Method.PPO
    keep_waiting: bool = False
    timeout_s: float = 60.0
    """How long the trainer may take to accept a connection."""

    def run(
        self, listener: socket.socket, on_ready: Callable[[], object], on_notice: Callable[[str], object]
    ) -> RecordResult:
        """Records the games that connect to `listener`, until the last has left or Ctrl-C."""
        # A real game's training is worth keeping, so the trainer does not work in a temporary folder.
        folder = self.path.absolute().with_name(f"{self.path.stem}-trainer") if self.target.command else None
        is_new, result = folder is not None and not folder.exists(), RecordResult()
        release = self.release or DEFAULT_RELEASE
        try:
            with TrainerLaunch(
                self.target, release, Transport.SOCKET, self.method, work_folder=folder
            ) as launch:
                try:
                    self._record(launch, listener, result, on_ready, on_notice)
                except NoConnection as error:
                    result.problem = str(error)
                result.trainer_failure = launch.failure()
                if launch.process and (result.trainer_failure or result.problem):
                    result.trainer_output = launch.process.output_tail()
        finally:
            if folder and any(path.is_file() for path in folder.rglob("*")):
                result.trainer_folder = folder
            elif folder and is_new:
                shutil.rmtree(folder, ignore_errors=True)
        return result

    def _record(
        self,
        launch: TrainerLaunch,
        listener: socket.socket,
        result: RecordResult,
        on_ready: Callable[[], object],
        on_notice: Callable[[str], object],
    ) -> None:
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
            proxy.serve(
                keep_waiting=self.keep_waiting,
                give_up=lambda: bool(process and not process.alive),
                on_notice=on_notice,
            )
            if process and proxy.has_served:
                watcher.join(EXIT_S + _LATE_S)
        except KeyboardInterrupt:
            on_notice("interrupted; ending training, and judging what was recorded")
        finally:
            over.set()
            proxy.stop()
            writer.close()
            if not proxy.has_served:
                file.discard()
                result.problem = "no game began training"
            elif writer.problem:
                result.write_problem = f"{file.path} is incomplete: {writer.problem}"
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
