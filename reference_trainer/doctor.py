"""The checks of `lakit doctor`: what could keep a game from training, and what to do about it."""

import contextlib
import inspect
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from lakit import __version__
from lakit.artifacts.editor_log import EditorLog
from lakit.artifacts.folders import logs_in
from lakit.artifacts.source import open_source, reason_for
from lakit.codec import RELEASES, ProtocolError, Release, Transport
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.regions import new_region_name
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import DEFAULT_HOST
from lakit.files import FileError
from lakit.processes.child import ChildProcess
from lakit.reference_trainer import gpu
from lakit.reference_trainer.lakit_trainer import trainer_environment
from lakit.reference_trainer.project import MODULE, Engine, InstallError, read_installation
from lakit.transport import LaunchError
from lakit.transport.memory import SharedControls

GAME_TIMEOUT_S = DEFAULT_RELEASE.timing.default_timeout_s
SLOW_START_ADVICE = (
    "raise Timeout in the communicator's settings or pass -LearningAgentsTimeout=120, or start "
    "`lakit train` by hand and attach the game with bUseExternalTrainingProcess or "
    "-LearningAgentsUseExternalTrainingProcess"
)
_LONGEST_START_S, _LEAVING_S = 180, 10
_LIKELY_RELEASE = RELEASES["5.6"]
"""For a project that does not show its release. Later releases need all that this one needs."""
_PACKAGES_ADVICE = (
    "start the editor once with -ForcePipInstallOnInit, which installs the engine's Python packages "
    "even where bRunPipInstallOnStartup is False"
)

_IMPORTS = {
    "5.5": (),
    "5.6": ("numpy", "torch"),
    "5.7": ("numpy", "torch", "smart_open"),
    "5.8": ("numpy", "torch", "smart_open"),
}
"""What each release's train.py imports before the project's module."""
_STAND_IN = """
import importlib, sys
for name in {imports!r}:
    importlib.import_module(name)
sys.path.append({folder!r})
importlib.import_module({module!r})
sys.exit("the module did not take over")
"""

# These run in the trainer's Python, which may have another release of lakit than ours, or none.
_FIND_MISSING = """
import importlib.util, json, sys
print("\\n" + json.dumps({"missing": [name for name in sys.argv[1:] if not importlib.util.find_spec(name)]}))
"""
_SURVEY = """
import json
found = {}
try:
    import lakit
    found["lakit"] = lakit.__version__
    import torch
    found["torch"] = str(torch.__version__)
    found["lists_gpu"] = torch.cuda.is_available() or torch.backends.mps.is_available()
    found["gpu"] = torch.cuda.get_device_name() if find_gpu().type == "cuda" else "Apple's MPS"
except NoGpuError as error:
    found["error"], found["advice"] = error.args
except Exception as error:
    found["error"] = f"{type(error).__name__}: {error}"
print("\\n" + json.dumps(found))
"""


@dataclass(frozen=True)
class Checkup:
    """The result of one check. A problem keeps a game from training; a note may not."""

    subject: str
    state: Literal["ok", "note", "problem"]
    found: str
    advice: str = ""


def check_project(
    module: Path, options_problem: Callable[[Sequence[str]], str | None], engine: Engine, timeout_s: float
) -> Iterator[Checkup]:
    """Check the project's module, its launch and the trainer's Python. `timeout_s` is the game's."""
    installation = None
    try:
        if installation := read_installation(module):
            yield Checkup("module", "ok", str(module))
        else:
            found = f"{module} is not lakit's module" if module.exists() else f"there is no {module}"
            yield Checkup("module", "problem", found, "run `lakit install` on the project")
    except (InstallError, FileError) as error:
        yield Checkup("module", "problem", str(error), "correct it, or delete it and run `lakit install`")
    if installation and (problem := options_problem(installation.options)):
        yield Checkup("options", "problem", problem, f"correct OPTIONS in {module.name}")
    if not engine.python:
        found = "there is none in Intermediate/PipInstall yet, so it was not tried"
        advice = "enable the Learning Agents plugin and open the project once: the editor installs it"
        yield Checkup("engine's Python", "note", found, advice)
    if installation:
        if engine.python and not engine.release:
            found = f"the project does not show it, so {_LIKELY_RELEASE.name} is tried"
            yield Checkup("release", "note", found, "name it with --engine")
        yield check_launch(engine, module, timeout_s)
        yield from check_python(installation.python)


def missing_packages(python: str, names: Sequence[str]) -> list[str]:
    """Which of these packages `python` lacks. It imports none. Raises InstallError if it cannot run."""
    return list(_ask(python, _FIND_MISSING, *names)["missing"])


def _ask(python: str, program: str, *arguments: str) -> dict[str, Any]:
    """Run a program that prints JSON in the trainer's Python, outside our working folder."""
    try:
        with tempfile.TemporaryDirectory(prefix="lakit-", ignore_cleanup_errors=True) as folder:
            result = subprocess.run(
                [python, "-c", program, *arguments],
                cwd=folder,
                env=trainer_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LONGEST_START_S,
            )
        return dict(json.loads(result.stdout.splitlines()[-1]))
    except OSError as error:
        raise InstallError(f"cannot run {python}: {error.strerror}") from None
    except (subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise InstallError(f"cannot run {python}: it does not answer like a Python") from None


def check_launch(engine: Engine, module: Path, timeout_s: float) -> Checkup:
    """Launch the engine's script or, if that is not known, a stand-in that makes the same imports."""
    if engine.python:
        python, script, release = engine.python, engine.script, engine.release or _LIKELY_RELEASE
        how = f"{python} ran {script or f'the imports of engine {release.name}, and the module'}"
    else:
        python, script, release = Path(sys.executable), None, RELEASES["5.5"]  # which imports nothing
        how = "this Python ran the module"
    stand_in = _STAND_IN.format(imports=_IMPORTS[release.base], folder=str(module.parent), module=MODULE)
    program = [str(script.absolute())] if script else ["-c", stand_in]
    try:
        seconds, exit_code, last_line = _launch([str(python), *program], release, module)
    except LaunchError as error:
        advice = "delete Intermediate/PipInstall, and open the project: the editor makes it again"
        return Checkup("launch", "problem", str(error), advice)
    if seconds is not None:
        found = f"{how}; the trainer listened after {seconds:.1f} s, and the game waits {timeout_s:g} s"
        if seconds < timeout_s / 2:  # a start beside a busy editor, or the day's first, is slower
            return Checkup("launch", "ok", found)
        return Checkup("launch", "note" if seconds < timeout_s else "problem", found, SLOW_START_ADVICE)
    if exit_code is None:
        found = f"{how}, and nothing listened within {_LONGEST_START_S} s: {last_line}"
        return Checkup("launch", "problem", found.removesuffix(": "), SLOW_START_ADVICE)
    missing = re.match(r"ModuleNotFoundError: No module named '(\w+)", last_line)
    if missing and (script or missing[1] in _IMPORTS[release.base]):
        advice = _PACKAGES_ADVICE
    else:
        advice = f"mend that; if it is about lakit, correct OPTIONS or PYTHON in {module.name}"
    return Checkup("launch", "problem", f"{how}, which exited with code {exit_code}: {last_line}", advice)


def _launch(command: Sequence[str], release: Release, module: Path) -> tuple[float | None, int | None, str]:
    """Returns after how many seconds the trainer listened, if it did, its exit code and its last line."""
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
        began, listened = time.monotonic(), False
        # The editor has another working folder than the user, so a relative path has to fail here too.
        with ChildProcess([*command, *arguments], cwd=Path(folder)) as process:
            while not listened and not process.wait(0.02) and time.monotonic() - began < _LONGEST_START_S:
                with contextlib.suppress(OSError), socket.create_connection(address, 0.2) as connection:
                    listened = connection.getsockname() != address  # a socket can connect to itself
            result = time.monotonic() - began if listened else None, process.exit_code, process.output_tail(1)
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


def check_python(python: str) -> Iterator[Checkup]:
    """Check the trainer's Python and its device."""
    subject, python = "trainer's Python", os.environ.get("LAKIT_PYTHON") or python
    try:
        found = _ask(python, inspect.getsource(gpu) + _SURVEY)
    except InstallError as error:
        yield Checkup(subject, "problem", str(error), "run `lakit install` with --python and the right one")
        return
    advice = f'in a clone of lakit, run: "{python}" -m pip install -c constraints.txt ".[train]"'
    if "torch" not in found:
        missing = "torch" if "lakit" in found else "lakit"
        yield Checkup(subject, "problem", f"{python} cannot import {missing} ({found.get('error')})", advice)
        return
    versions = f"{python}, with lakit {found['lakit']} and torch {found['torch']}"
    if found["lakit"] == __version__:
        yield Checkup(subject, "ok", versions)
    else:
        yield Checkup(subject, "note", f"{versions}; this is lakit {__version__}", advice)
    if "gpu" in found:
        yield Checkup("device", "ok", f"Device=GPU uses {found['gpu']}")
    elif found.get("lists_gpu") or shutil.which("nvidia-smi"):
        yield Checkup(
            "device", "note", f"Device=GPU will use the CPU: {found['error']}", found.get("advice", "")
        )
    else:
        yield Checkup("device", "ok", "the CPU; there is no GPU that torch can use")


def check_port(port: int) -> Checkup:
    try:
        socket.create_server((DEFAULT_HOST, port)).close()
    except OSError as error:
        advice = (
            "end that program if it is an old trainer, or give the game another port; "
            "shared memory needs none"
        )
        reason = _port_holder(port) or error.strerror
        return Checkup("port", "problem", f"cannot listen on {DEFAULT_HOST}:{port}: {reason}", advice)
    return Checkup("port", "ok", f"{DEFAULT_HOST}:{port} is free")


def _port_holder(port: int) -> str | None:
    with contextlib.suppress(psutil.Error):
        for found in psutil.net_connections("tcp"):
            if found.status == psutil.CONN_LISTEN and found.laddr and found.laddr.port == port and found.pid:
                return f"{psutil.Process(found.pid).name()} (process {found.pid}) has it"
    return None


def check_shared_memory() -> Checkup:
    try:
        SharedControls(new_region_name(), create=True).close()
    except OSError as error:
        return Checkup(
            "shared memory", "problem", f"cannot create a region: {error.strerror}", "use the socket"
        )
    return Checkup("shared memory", "ok", "a region can be created")


def check_newest_log(project: Path) -> Iterator[Checkup]:
    """An error in the log is only a note, since its cause may have been mended after that Play."""
    for path in logs_in(project)[:1]:
        try:
            with open_source(path, DEFAULT_LIMITS) as source:
                log = EditorLog(source.chunks(), DEFAULT_LIMITS)
        except (OSError, ProtocolError) as error:
            yield Checkup("log", "note", f"cannot read {path}: {reason_for(error)}")
            return
        if not (play := log.last_with_error):
            yield Checkup("log", "ok", f"{path} has no error from Learning Agents")
            return
        first, known = play.errors[0], play.errors[0].explanation
        place = f"{path}, line {first.line:,}, in Play {play.number} of {log.plays[-1].number}"
        advice = (
            f"{known.cure}. Likely cause: {known.cause}" if known else "`lakit inspect` on the log says more"
        )
        yield Checkup("log", "note", f"{place}: {first.text}", advice)
