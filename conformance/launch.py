"""Starts a trainer as the engine does, with all that a game sets up around it: folders, a port or controls,
and regions. A trainer that cannot be started at all is a `LaunchError`.
"""

import contextlib
import functools
import ipaddress
import os
import random
import shutil
import socket
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from numpy.typing import NDArray

from lakit.codec import Config, Method, ProtocolError, Release, Transport
from lakit.codec.config import Teams
from lakit.codec.config_json import build_config_file, config_file_documents
from lakit.codec.regions import Arrays, Region, RegionMap, new_region_name, plan_regions, regions_document
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.text import quoted
from lakit.codec.words import DEFAULT_HOST
from lakit.conformance.target import Target, moved, moved_environment
from lakit.files import WINDOWS_MAX_PATH, FileError, read_file
from lakit.processes.child import ChildProcess
from lakit.processes.registry import Group, register, unregister
from lakit.transport import LaunchError
from lakit.transport.memory import SharedArrays, SharedControls, remove_region, reset_controls
from lakit.transport.shared_memory import new_task_folder

_TIME_STAMP = "%Y-%m-%d_%H-%M-%S"
_RETRY_S = 0.005
_SAVING_S = 30.0
_LOOPBACK_ATTEMPT_S = 0.1  # Windows takes two seconds to report a refusal


class NoConnection(Exception):
    """The trainer did not accept a connection: it exited, or the time ran out."""


@dataclass
class Slot:
    """One communicator's shared memory. Calling it with a region gives that region's array."""

    controls: SharedControls
    files: dict[str, Path]
    """Where each config file goes."""
    teams: Teams = field(default_factory=Teams)
    regions: RegionMap = field(default_factory=lambda: RegionMap({}, {}))
    _arrays: dict[Region, SharedArrays] = field(default_factory=dict)

    def __call__(self, region: Region) -> NDArray[Any]:
        return self._arrays[region](region)

    def add(self, config: Config, regions: RegionMap) -> None:
        self._arrays |= dict.fromkeys(regions, SharedArrays(regions, create=True))
        self.teams, self.regions = self.teams.adding(config), self.regions | regions

    def free(self) -> None:
        while self._arrays:
            self._arrays.popitem()[1].close()
        self.teams, self.regions = Teams(), RegionMap({}, {})


class TrainerLaunch:
    """Launches the target at once, unless it is running already. Any thread may close it.

    `folder` names the project folder. Logging off gives the empty argument. `own_parent` and `env` go to
    `ChildProcess`. The trainer saves in `work_folder`, which outlives the launch, or else in the temporary
    project. `slots` is how many sets of controls a shared-memory trainer is told of, as a user would for a
    game with that many communicators. The rest make it more like a real launch:

    - `host`: a loopback address to listen on, with a port as high as the engine's, if the trainer can be
      told the address and the system has it.
    - `long_path`: the project lies as deep as the system allows.
    - `new_project`: the folders that the arguments name do not exist yet.
    - `elsewhere`: the working folder is the engine's. See `target.why_not_movable`.
    """

    def __init__(
        self,
        target: Target,
        release: Release = DEFAULT_RELEASE,
        transport: Transport = Transport.SOCKET,
        method: Method = Method.PPO,
        *,
        folder: str = "Project",
        task: str = "Training",
        logging: bool = True,
        group: Group | None = None,
        work_folder: Path | None = None,
        own_parent: bool = False,
        slots: int = 1,
        env: Mapping[str, str] | None = None,
        host: str | None = None,
        long_path: bool = False,
        new_project: bool = False,
        elsewhere: bool = False,
    ) -> None:
        target.chosen_transports(transport)  # which refuses one that cannot reach it
        self.target, self.release, self.transport, self.method = target, release, transport, method
        self.process: ChildProcess | None = None
        self.address: tuple[str, int] | None = target.connect
        self.slots: list[Slot] = []
        """Empty over a socket."""
        self.command_line: list[str] = []
        self.closed = False
        self._slot_count, self._new_project, self._elsewhere = slots, new_project, elsewhere
        self._lock = threading.RLock()
        self._undo = contextlib.ExitStack()
        self._process_options: dict[str, Any] = {"own_parent": own_parent, "env": env}
        with self._lock:
            try:
                register(self, group)
                self._scratch = self._undo.enter_context(ScratchFolder())
                project = self._scratch.path / folder
                if long_path:
                    room = longest_path(self._scratch.path.parent) - self._longest_file_in_project(task)
                    project = lengthened(project, room)
                self.temp_dir = self.task_dir = work_folder or project / "Intermediate" / release.work_folder
                self._values = self._prepare(project, task, logging, host)
                self._start()
            except BaseException as error:
                self.close()
                if isinstance(error, OSError | ProtocolError) and not isinstance(error, InterruptedError):
                    raise LaunchError(f"cannot set up for the trainer: {error}") from None
                raise

    @property
    def controls(self) -> SharedControls | None:
        return self.slots[0].controls if self.slots else None

    def restart(self) -> None:
        """The next Play: kills the trainer if it still runs, and launches it on the same port and project."""
        with self._lock:
            if self.closed:
                raise InterruptedError("the run was interrupted")
            if self.process:
                self.process.close()
            self.free_regions()
            self._start()

    def connect(self, timeout: float = 10.0) -> socket.socket:
        """A new connection, blocking and without TCP_NODELAY like the engine's. It closes with the launch."""
        assert self.address
        host, port = self.address
        try:
            ip = socket.gethostbyname(host)
        except (OSError, UnicodeError):
            raise LaunchError(f"the host {quoted(host)} has no IPv4 address") from None
        deadline = time.monotonic() + timeout
        while not self.closed:
            left = deadline - time.monotonic()
            patience = 0.0 if ipaddress.ip_address(ip).is_loopback else left
            if connection := _try_to_connect((ip, port), max(patience, _LOOPBACK_ATTEMPT_S)):
                with self._lock:
                    self._undo.callback(_hang_up, connection)
                    if self.closed:
                        self._undo.close()
                return connection
            if self.process and not self.process.alive:
                code = self.process.exit_code
                raise NoConnection(f"the trainer exited with code {code} before it listened on {host}:{port}")
            if left <= 0:
                raise NoConnection(f"nothing listened on {host}:{port} within {timeout:g} s")
            time.sleep(_RETRY_S)
        raise NoConnection("the run was interrupted")

    def create_regions(
        self,
        config: Config,
        *,
        edit: Callable[[dict[str, Any]], object] | None = None,
        newline: str = os.linesep,
        slot: int = 0,
    ) -> tuple[RegionMap, Arrays]:
        """Make a team's regions and write the files. ConfigSignal stays as it is.

        Returns the regions of all the communicator's teams. Ids from 0 begin anew, without the earlier teams.
        `edit` changes each file's JSON object in place.
        """
        memory, regions = self.slots[slot], plan_regions(config)
        with self._lock:
            if self.closed:
                raise NoConnection("the run was interrupted")
            if 0 in config.network_ids or not config.networks:
                memory.free()
            try:
                self._scratch.note_regions(region.name for region in regions)
                memory.add(config, regions)
                listed = regions_document(memory.teams, memory.regions)
                for part, document in config_file_documents(config, listed, str(self.temp_dir)).items():
                    if edit:
                        edit(document)
                    memory.files[part].parent.mkdir(parents=True, exist_ok=True)
                    memory.files[part].write_bytes(build_config_file(document, newline))
            except OSError as error:
                raise LaunchError(
                    f"cannot create the shared-memory regions and their files: {error}"
                ) from None
            return memory.regions, memory

    def free_regions(self, slot: int | None = None) -> None:
        """Frees all regions but the controls, as the engine does after Stop. The default is every slot's."""
        with self._lock:
            for memory in self.slots if slot is None else [self.slots[slot]]:
                memory.free()

    def let_trainer_save(self) -> None:
        """Waits for a launched trainer that is slow to exit but still working. It may be saving."""
        if self.process:
            self.process.wait_while_busy(_SAVING_S)

    def keep_trainers_files(self, parent: Path) -> Path | None:
        """Ends a launched trainer, and moves what it saved in the project to a new folder in `parent`."""
        if self.process is None:
            return None
        self.process.close()
        own = {path for slot in self.slots for path in slot.files.values()}
        if not {path for path in self.temp_dir.rglob("*") if path.is_file()} - own:
            return None
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime(f"{_TIME_STAMP}_"), dir=parent))
        for path in self.temp_dir.iterdir():
            shutil.move(path, folder)
        return folder

    def failure(self) -> str:
        """How a launched trainer has failed, or "" if it has not."""
        how = self.process.failure() if self.process else ""
        return how and f"the trainer {how}"

    def close(self) -> None:
        with self._lock:
            self.closed = True
            try:
                if self.process:
                    self.process.close()
            finally:
                self.free_regions()
                self._undo.close()
            unregister(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self) -> None:
        target, values = self.target, self._values
        values["time"] = time.strftime(_TIME_STAMP)
        if self.transport is Transport.SHARED_MEMORY:
            self._prepare_controls(values)
        values["task_dir"] = str(self.task_dir)
        if not target.command:
            return
        if self._new_project and not self.process:
            shutil.rmtree(self.temp_dir)
        options = self._process_options
        if self._elsewhere:
            env = moved_environment(target.command) | dict(options["env"] or {})
            options = options | {"env": env, "cwd": values["nne_dir"]}
            target = replace(target, command=tuple(moved(target.command)))
        self.command_line = target.command_line(self.release, self.transport, values)
        self.command_line += [word for slot in self.slots[1:] for word in ("-g", slot.controls.name)]
        self.process = ChildProcess(self.command_line, **options)

    def _longest_file_in_project(self, task: str) -> int:
        """How many characters the engine's longest file adds to the project's path."""
        module = self.target.module(self.release, self.method)
        values = {
            "task": task,
            "module": module,
            "guid": new_region_name(),
            "time": time.strftime(_TIME_STAMP),
        }
        configs = f"/Intermediate/{self.release.work_folder}/{task}0/Configs/"
        return max(len(configs + name.format(**values)) for name in self.release.config.files.values())

    def _prepare(self, project: Path, task: str, logging: bool, host: str | None) -> dict[str, str]:
        """Make what the trainer's arguments name. Returns the value of each placeholder."""
        target = self.target
        binaries = project / "Binaries"
        binaries.mkdir(parents=True)
        self.temp_dir.mkdir(parents=True, exist_ok=True)
        values = {
            "task": task,
            "module": target.module(self.release, self.method),
            "module_dir": str((target.trainer_path or binaries).absolute()),
            "nne_dir": str(binaries),
            "temp_dir": str(self.temp_dir),
            "log_flag": "-l" if logging else "",
            "log_digit": str(int(logging)),
        } | dict.fromkeys(("address", "port", "guid", "config_file"), "")
        if self.transport is Transport.SOCKET and self.address is None:
            port = self._undo.enter_context(contextlib.closing(ReservedPort(high=bool(host)))).number
            is_told = not target.placeholders or "address" in target.placeholders
            host = host if host and is_told and _has_address(host) else DEFAULT_HOST
            self.address = (host, port)
            values.update(address=f"{host}:{port}", port=str(port))
        return values

    def _prepare_controls(self, values: dict[str, str]) -> None:
        target, names = self.target, self.release.config.files
        if self._slot_count > 1 and (reason := target.why_one_slot(self.release)):
            raise LaunchError(reason)
        if target.config_path:
            if "regions" not in names:
                raise LaunchError(f"engine {self.release.name} cannot attach over shared memory")
            if not target.config_path.is_dir():
                raise LaunchError(f"the config path {target.config_path} is not a folder")
            self.task_dir = target.config_path.absolute().parent
            self.temp_dir = self.task_dir.parent
        elif any("{task_dir}" in word for word in self.release.command_lines[self.transport]):
            self.task_dir = new_task_folder(self.temp_dir, values["task"])
        configs = target.config_path or self.task_dir / "Configs"
        configs.mkdir(exist_ok=True)
        self.slots = []
        for _ in range(self._slot_count):
            guid = target.controls_guid or new_region_name()
            self._scratch.note_regions([] if target.controls_guid else [guid])
            controls = SharedControls(guid, self.release, create=not target.controls_guid)
            self._undo.callback(controls.close)
            reset_controls(controls)
            files = {part: configs / name.format(**values | {"guid": guid}) for part, name in names.items()}
            self.slots.append(Slot(controls, files))
        values["guid"] = self.slots[0].controls.name
        values["config_file"] = str(next(iter(self.slots[0].files.values())))


def _try_to_connect(address: tuple[str, int], timeout: float) -> socket.socket | None:
    connection = socket.socket()
    try:
        connection.settimeout(timeout)
        connection.connect(address)
        # On loopback, a socket that is given the very port it dials connects to itself.
        if connection.getsockname() != address:
            connection.settimeout(None)
            return connection
        # A reset, since an orderly close would keep the port from the trainer for a minute.
        connection.setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("hh" if os.name == "nt" else "ii", 1, 0)
        )
    except OSError:
        pass
    connection.close()
    return None


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)  # wakes a thread that is blocked on it
    connection.close()


# Below what any system hands to outgoing connections, one of which could otherwise take it meanwhile.
_PORTS = range(20_000, 32_000)
_HIGH_PORTS = range(61_000, 65_536) if sys.platform == "linux" else range(33_000, 48_000)
"""Also clear of outgoing connections, but past 15 bits as the engine's default is."""
_TRIES = 200


def _has_address(host: str) -> bool:
    """macOS has only one loopback address."""
    with contextlib.suppress(OSError), socket.socket() as listener:
        listener.bind((host, 0))
        return True
    return False


class ReservedPort:
    """A free TCP port that stays free until a trainer, seconds later, listens on it.

    Holding the UDP port of the same number keeps every other lakit thread and process away.
    """

    def __init__(self, *, high: bool = False) -> None:
        problem: OSError | None = None
        for self.number in random.SystemRandom().sample(_HIGH_PORTS if high else _PORTS, _TRIES):
            self._token = socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._token.bind((DEFAULT_HOST, self.number))
                with socket.socket() as probe:
                    probe.bind((DEFAULT_HOST, self.number))
                return
            except OSError as error:
                self._token.close()
                problem = error
        raise LaunchError(f"cannot find a free port on {DEFAULT_HOST}: {problem}")

    def close(self) -> None:
        self._token.close()


_PREFIX, _LOCK, _REGIONS = "lakit-", "owner.lock", "regions.txt"

_POSIX_PATH = 805
"""Well within macOS's 1,024."""
_ROOM = 160
"""Characters that a scratch folder, a project in it and the engine's files add to the temporary folder."""


class ScratchFolder:
    """A temporary folder. If lakit is killed, the next run removes it, with the regions that it lists.

    The owner holds a lock in the folder, which the system releases however the owner ends.
    """

    def __init__(self) -> None:
        try:
            _clear_abandoned(parent := _temporary_folder())
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        except OSError as error:
            raise FileError("write", Path("a temporary folder"), error) from None
        self._lock = FileLock(self.path / _LOCK, thread_local=False)
        self._lock.acquire()
        self.note_regions([])  # only now can another run take the folder for one of ours

    def note_regions(self, names: Iterable[str | None]) -> None:
        """Lists regions that are about to be made. On POSIX, shared memory outlives its maker."""
        with (self.path / _REGIONS).open("a", encoding="ascii") as file:
            file.writelines(f"{name}\n" for name in names if name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)


def lengthened(folder: Path, length: int) -> Path:
    """A folder below `folder` whose path has about `length` characters, and no more."""
    while (room := length - len(str(folder))) > 1:
        folder /= ("Long Folder Name" * 6)[: room - 1].rstrip()
    return folder


@functools.cache
def longest_path(parent: Path) -> int:
    """How long a path below `parent` may be. A file system that refuses long ones gets Windows' limit."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder:
            lengthened(Path(folder), _POSIX_PATH).mkdir(parents=True, exist_ok=True)
            return _POSIX_PATH
    return WINDOWS_MAX_PATH


def _temporary_folder() -> Path:
    """The user's, or the system's own if the user's leaves no room for a project."""
    usual = Path(tempfile.gettempdir())
    if len(str(usual)) + _ROOM <= WINDOWS_MAX_PATH or longest_path(usual) > WINDOWS_MAX_PATH:
        return usual
    system = Path.home() / "AppData/Local/Temp" if sys.platform == "win32" else Path("/tmp")
    return system if system.is_dir() else usual


@functools.cache  # once in a run is enough
def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError, ProtocolError):  # a lock that is held is a TimeoutError
            is_ours = sys.platform == "win32" or folder.lstat().st_uid == os.getuid()
            if is_ours and (folder / _REGIONS).is_file():
                with FileLock(folder / _LOCK, timeout=0):
                    for name in read_file(folder / _REGIONS, 1 << 24).decode("latin-1").split():
                        remove_region(name)
                shutil.rmtree(folder, ignore_errors=True)
