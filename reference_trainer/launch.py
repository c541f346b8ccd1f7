"""Finding a project's engine, and launching the module as that engine would, until a game could connect."""

import contextlib
import json
import re
import socket
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from lakit.codec import RELEASES, Release, Transport
from lakit.codec.words import DEFAULT_HOST
from lakit.files import read_file
from lakit.processes.child import ChildProcess
from lakit.reference_trainer.install import MODULE

LONGEST_START_S = 180
IMPORTS = {
    "5.5": (),
    "5.6": ("numpy", "torch"),
    "5.7": ("numpy", "torch", "smart_open"),
    "5.8": ("numpy", "torch", "smart_open"),
}
"""What each release's train.py imports before the project's module."""

_LEAVING_S = 10
_LARGEST_FILE = 1 << 20
_STAND_IN = """
import importlib, sys
for name in {imports!r}:
    importlib.import_module(name)
sys.path.append({folder!r})
importlib.import_module({module!r})
sys.exit("the module did not take over")
"""


@dataclass(frozen=True)
class Engine:
    """The engine's Python, release and train.py. Each is None if the project does not reveal it."""

    python: Path | None
    release: Release | None
    script: Path | None


@dataclass(frozen=True)
class LaunchResult:
    listened: bool
    seconds: float
    exit_code: int | None
    last_line: str


def find_engine(project: Path) -> Engine:
    """The engine's Python is a virtual environment, whose `home` lies inside the engine's folder."""
    venv = project / "Intermediate" / "PipInstall"
    python = next((p for p in (venv / "Scripts/python.exe", venv / "bin/python3") if p.exists()), None)
    names = [_json_object(file).get("EngineAssociation") for file in project.glob("*.uproject")]
    scripts: list[Path] = []
    with contextlib.suppress(OSError):
        text = read_file(venv / "pyvenv.cfg", _LARGEST_FILE).decode(errors="replace")
        home = re.search(r"^home\s*=\s*(.*\S)", text, re.MULTILINE)
        for folder in Path(home[1]).parents if home else ():
            if folder.name == "Engine":
                build = _json_object(folder / "Build" / "Build.version")
                names.insert(0, f"{build.get('MajorVersion')}.{build.get('MinorVersion')}")
                for plugin in ("LearningCore", "LearningAgents"):
                    scripts += folder.glob(f"Plugins/*/{plugin}/Content/Python/train.py")
    release = next((RELEASES[name] for name in map(str, names) if name in RELEASES), None)
    return Engine(python, release, next(iter(scripts), None))


def try_launch(python: Path, script: Path | None, release: Release, module: Path) -> LaunchResult:
    """Launch the engine's `script` or, if that is None, a stand-in that makes the same imports."""
    stand_in = _STAND_IN.format(imports=IMPORTS[release.base], folder=str(module.parent), module=MODULE)
    with socket.create_server((DEFAULT_HOST, 0)) as spare:
        address = spare.getsockname()
    with tempfile.TemporaryDirectory(prefix="lakit-", ignore_cleanup_errors=True) as folder:
        arguments = release.arguments(
            Transport.SOCKET,
            task="Doctor",
            module=MODULE,
            module_dir=str(module.parent),
            nne_dir=folder,
            temp_dir=folder,
            log_flag="-l",
            log_digit="1",
            address="{}:{}".format(*address),
        )
        program = [str(script.absolute())] if script else ["-c", stand_in]
        return _run([str(python), *program, *arguments], address, Path(folder))


def _run(command: Sequence[str], address: tuple[str, int], folder: Path) -> LaunchResult:
    began, listened = time.monotonic(), False
    # The editor has another working folder than the user, so a relative path has to fail here too.
    with ChildProcess(command, cwd=folder) as process:
        while not listened and not process.wait(0.02) and time.monotonic() - began < LONGEST_START_S:
            with contextlib.suppress(OSError), socket.create_connection(address, 0.2) as connection:
                listened = connection.getsockname() != address  # a socket can connect to itself
        result = LaunchResult(listened, time.monotonic() - began, process.exit_code, process.output_tail(1))
        if process.alive:
            _ask_to_end(process.pid)
    return result


def _ask_to_end(pid: int) -> None:
    """Leave the trainer time to remove its unused output folder, which it could not do if killed."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        family = [process, *process.children(recursive=True)]
        process.terminate()
        psutil.wait_procs(family, _LEAVING_S)


def _json_object(path: Path) -> dict[str, object]:
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(read_file(path, _LARGEST_FILE)))
    return {}
