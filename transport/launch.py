"""How a trainer was started: its command line, and the processes that launched it."""

import contextlib
import logging
import os
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from lakit.codec import Transport
from lakit.codec.errors import InputError
from lakit.codec.text import quoted
from lakit.codec.words import DEFAULT_HOST, DEFAULT_PORT

log = logging.getLogger("lakit.transport")

EXTERNAL = "-LearningAgentsUseExternalTrainingProcess"

_MODES = {"Socket": Transport.SOCKET, "SharedMemory": Transport.SHARED_MEMORY}
_ALIASES = {"--num-processes": "-n", "--create-mem": "-c", "--make-task-dir": "-d", "--log": "-l"}
_SWITCHES = {"-l", "-c", "-d"}
_VALUED = {"-p", "-m", "-g", "-n", "--nne-cpu-path", "--min-batch-size", "--max-batch-size", "--batch-size"}
ENGINE_OPTIONS = frozenset({*_ALIASES, *_SWITCHES, *_VALUED})
_GUID = re.compile(r"\{?[0-9A-Fa-f-]{36}\}?|[\w-]{22}")
_FORMS = "TASK Socket HOST:PORT FOLDER, or TASK SharedMemory FOLDER -g GUID"
_LOOK_S = 0.4
"""The time between two looks at the launchers."""


class LaunchError(InputError):
    """The command line cannot be used, or what it names cannot be opened."""


@dataclass(frozen=True)
class Launch:
    """A trainer's command line, parsed."""

    transport: Transport = Transport.SOCKET
    task: str = "Training"
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    folder: Path | None = None
    """Socket: the temp folder. Shared memory: the task folder, or with `make_task_folder` its parent."""
    config_file: Path | None = None
    """5.5's single config file."""
    guids: tuple[str, ...] = ()
    games: int = 1
    create_controls: bool = False
    make_task_folder: bool = False
    min_batch: int | None = None
    max_batch: int | None = None
    by_engine: bool = False
    """Whether this is the form that an engine uses, so that the parent process is the game."""


def parse_launch(arguments: Sequence[str]) -> Launch:
    """Read the arguments of any release's train.py. With no arguments, it is the default socket.

    argparse will not do: the engine passes an empty argument, and a GUID on macOS may start with a dash.
    """
    words, options, guids = _split(arguments)
    launch = Launch(
        min_batch=_number(options, "--batch-size") or _number(options, "--min-batch-size"),
        max_batch=_number(options, "--batch-size") or _number(options, "--max-batch-size"),
    )
    if not words:
        return launch
    mode = next((i for i in (2, 1, 0) if i < len(words) and words[i] in _MODES), None)
    if mode is None:
        raise LaunchError(
            f"the arguments {quoted(' '.join(words))} name no transport; the forms are {_FORMS}"
        )
    rest = words[mode + 1 :]
    positional_form = len(rest) == 3  # 5.5
    launch = replace(launch, transport=_MODES[words[mode]], by_engine=positional_form or "-p" in options)
    if mode and not positional_form:
        launch = replace(launch, task=words[mode - 1])
        looks_like_file = words[0].startswith("@") or os.path.isfile(words[0])  # noqa: PTH113 (never raises)
        if mode == 2 or (looks_like_file and not launch.by_engine):
            log.warning("%s is not read: a trainer's settings come from the game", quoted(words[0]))
    if launch.transport is Transport.SOCKET and len(rest) <= 3:
        host, port = parse_address(rest[0]) if rest else (DEFAULT_HOST, DEFAULT_PORT)
        return replace(launch, host=host, port=port, folder=Path(rest[1]) if len(rest) > 1 else None)
    if positional_form:
        return replace(
            launch, guids=(rest[0],), config_file=Path(rest[2]), folder=Path(rest[2]).parent.parent
        )
    if len(rest) != 1:
        raise LaunchError(f"{len(rest)} arguments follow {words[mode]}; the forms are {_FORMS}")
    if not guids and "-c" not in options:
        raise LaunchError("SharedMemory needs -g GUID to attach to a game's controls, or -c to create them")
    return replace(
        launch,
        folder=Path(rest[0]),
        guids=tuple(guids),
        games=len(guids) or _number(options, "-n") or 1,
        create_controls="-c" in options,
        make_task_folder="-d" in options,
        by_engine="-c" not in options and len(guids) == 1,
    )


def parse_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"([^:]*):([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise LaunchError(f"{quoted(text)} is not HOST:PORT, such as {DEFAULT_HOST}:{DEFAULT_PORT}")
    return match[1] or DEFAULT_HOST, int(match[2])


def _split(arguments: Sequence[str]) -> tuple[list[str], dict[str, str], list[str]]:
    words: list[str] = []
    options: dict[str, str] = {}
    guids: list[str] = []
    pending = list(reversed(arguments))
    while pending:
        word = pending.pop()
        name, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
        name = _ALIASES.get(name, name)
        if name in _SWITCHES:
            options[name] = ""
        elif name in _VALUED:
            if not (equals or pending):
                raise LaunchError(f"{name} needs a value")
            options[name] = value if equals else pending.pop()
            if name == "-g":
                guids.append(options[name])
                while pending and _GUID.fullmatch(pending[-1]):
                    guids.append(pending.pop())
        elif word.startswith("-") and not _GUID.fullmatch(word):
            raise LaunchError(
                f"{quoted(word)} is no option of the engine's command line; lakit's own go before it"
            )
        elif word not in ("", '""'):
            words.append(word)
    return words, options, guids


def _number(options: dict[str, str], name: str) -> int | None:
    if name not in options:
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,5}", options[name]):
        raise LaunchError(f"{name} needs a whole number from 1, not {quoted(options[name])}")
    return int(options[name])


class Launchers:
    """Watches the game that launched the trainer, if one did, since shared memory gives no sign of its death.

    Make it before listening: a game that has connected may die at once, and we then get a new parent.
    """

    def __init__(self, launch: Launch) -> None:
        self._processes: list[psutil.Process] = []
        self._was_orphan = self._is_gone = False
        self._looked_at = time.monotonic()
        if launch.by_engine:
            with contextlib.suppress(psutil.Error, OSError):
                self._find(f":{launch.port}" if launch.transport is Transport.SOCKET else launch.guids[0])

    def gone(self) -> bool:
        if time.monotonic() - self._looked_at >= _LOOK_S:
            self._looked_at = time.monotonic()
            self._is_gone = self._was_orphan or not all(map(_alive, self._processes))
        return self._is_gone

    def _find(self, marker: str) -> None:
        """The game is the first ancestor without `marker`, one of the engine's arguments, in its own.

        The others are wrappers: a Windows virtual environment's python.exe, a script, the drop-in module.
        """
        child = psutil.Process()
        while True:
            parent = child.parent()
            self._was_orphan = _is_orphan(child, parent)
            if parent is None or self._was_orphan:
                return
            self._processes.append(child := parent)
            if not any(marker in word for word in parent.cmdline()):
                return


def _is_orphan(child: psutil.Process, parent: psutil.Process | None) -> bool:
    """Whether the process that started `child` has already died."""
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
