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
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import psutil

from lakit import __version__
from lakit.codec import RELEASES, Release
from lakit.codec.regions import new_region_name
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import DEFAULT_HOST
from lakit.files import FileError
from lakit.reference_trainer import gpu
from lakit.reference_trainer.install import Installation, InstallError, read_installation
from lakit.reference_trainer.lakit_trainer import trainer_environment
from lakit.reference_trainer.launch import IMPORTS, LONGEST_START_S, Engine, find_engine, try_launch
from lakit.transport import LaunchError
from lakit.transport.memory import SharedControls

GAME_TIMEOUT_S = DEFAULT_RELEASE.timing.default_timeout_s
SLOW_START_ADVICE = (
    "raise Timeout in the communicator's settings or pass -LearningAgentsTimeout=120, or start "
    "`lakit train` by hand and attach the game with bUseExternalTrainingProcess or "
    "-LearningAgentsUseExternalTrainingProcess"
)
_PACKAGES_ADVICE = (
    "start the editor once with -ForcePipInstallOnInit, which installs the engine's Python packages "
    "even where bRunPipInstallOnStartup is False"
)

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


def examine(
    module: Path | None,
    port: int,
    options_problem: Callable[[Sequence[str]], str | None],
    *,
    release: Release | None = None,
    script: Path | None = None,
    timeout_s: float = GAME_TIMEOUT_S,
) -> Iterator[Checkup]:
    """Check a project's `module` and this machine. If `module` is None, this Python stands for the trainer's.

    `release` and `script`, the engine's train.py, replace what the project shows. `timeout_s` is the game's.
    """
    installation: Installation | None = Installation(sys.executable)
    if module:
        checkup, installation = _module(module)
        yield checkup
        if installation and (problem := options_problem(installation.options)):
            yield Checkup("options", "problem", problem, f"correct OPTIONS in {module.name}")
        engine = find_engine(module.parents[2])
        engine = replace(engine, release=release or engine.release, script=script or engine.script)
        if not engine.python:
            found = "there is none in Intermediate/PipInstall yet, so it was not tried"
            advice = "enable the Learning Agents plugin and open the project once: the editor installs it"
            yield Checkup("engine's Python", "note", found, advice)
        if installation:
            yield from _launch(engine, module, timeout_s)
    if installation:
        yield from _trainer_python(os.environ.get("LAKIT_PYTHON") or installation.python)
    yield _port(port)
    yield _shared_memory()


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
                timeout=LONGEST_START_S,
            )
        return dict(json.loads(result.stdout.splitlines()[-1]))
    except OSError as error:
        raise InstallError(f"cannot run {python}: {error.strerror}") from None
    except (subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise InstallError(f"cannot run {python}: it does not answer like a Python") from None


def _module(path: Path) -> tuple[Checkup, Installation | None]:
    try:
        installation = read_installation(path)
    except (InstallError, FileError) as error:
        return Checkup(
            "module", "problem", str(error), "correct it, or delete it and run `lakit install`"
        ), None
    if not installation:
        found = f"{path} is not lakit's module" if path.exists() else f"there is no {path}"
        return Checkup("module", "problem", found, "run `lakit install` on the project"), None
    return Checkup("module", "ok", str(path)), installation


def _launch(engine: Engine, module: Path, timeout_s: float) -> Iterator[Checkup]:
    if engine.python:
        release = engine.release or RELEASES["5.6"]  # later releases need all that it needs
        python, script = engine.python, engine.script
        how = f"{python} ran {script or f'the imports of engine {release.name}, and the module'}"
    else:
        python, script, release = Path(sys.executable), None, RELEASES["5.5"]  # which imports nothing
        how = "this Python ran the module"
    if engine.python and not engine.release:
        found = f"the project does not show it, so {release.name} is tried"
        yield Checkup("release", "note", found, "name it with --engine")
    try:
        launch = try_launch(python, script, release, module)
    except LaunchError as error:
        advice = "delete Intermediate/PipInstall, and open the project: the editor makes it again"
        yield Checkup("launch", "problem", str(error), advice)
        return
    if launch.listened:
        found = (
            f"{how}; the trainer listened after {launch.seconds:.1f} s, and the game waits {timeout_s:g} s"
        )
        if launch.seconds < timeout_s / 2:  # a start beside a busy editor, or the day's first, is slower
            yield Checkup("launch", "ok", found)
        else:
            state: Literal["note", "problem"] = "note" if launch.seconds < timeout_s else "problem"
            yield Checkup("launch", state, found, SLOW_START_ADVICE)
    elif launch.exit_code is None:
        found = f"{how}, and nothing listened within {LONGEST_START_S} s: {launch.last_line}"
        yield Checkup("launch", "problem", found.removesuffix(": "), SLOW_START_ADVICE)
    else:
        missing = re.match(r"ModuleNotFoundError: No module named '(\w+)", launch.last_line)
        if missing and (script or missing[1] in IMPORTS[release.base]):
            advice = _PACKAGES_ADVICE
        else:
            advice = f"mend that; if it is about lakit, correct OPTIONS or PYTHON in {module.name}"
        found = f"{how}, which exited with code {launch.exit_code}: {launch.last_line}"
        yield Checkup("launch", "problem", found, advice)


def _trainer_python(python: str) -> Iterator[Checkup]:
    subject = "trainer's Python"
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


def _port(port: int) -> Checkup:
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


def _shared_memory() -> Checkup:
    try:
        SharedControls(new_region_name(), create=True).close()
    except OSError as error:
        return Checkup(
            "shared memory", "problem", f"cannot create a region: {error.strerror}", "use the socket"
        )
    return Checkup("shared memory", "ok", "a region can be created")
