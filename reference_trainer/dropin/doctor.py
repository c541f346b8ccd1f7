"""What could keep a game from training, and what to do about it."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import psutil

from lakit.codec import RELEASES, Release
from lakit.codec.regions import new_region_name
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import DEFAULT_HOST
from lakit.reference_trainer.dropin.lakit_trainer import trainer_environment
from lakit.reference_trainer.dropin.project import Installation, InstallError, read_installation
from lakit.reference_trainer.dropin.trial import IMPORTS, LONGEST_START_S, Engine, find_engine, try_launch
from lakit.transport.memory import SharedControls

GAME_TIMEOUT_S = DEFAULT_RELEASE.timing.default_timeout_s
SLOW_START_ADVICE = (
    "raise Timeout in the communicator's settings or pass -LearningAgentsTimeout=120, "
    "or start `lakit train` by hand and attach the game with -LearningAgentsUseExternalTrainingProcess"
)
_PACKAGES_ADVICE = (
    "start the editor once with -ForcePipInstallOnInit, which installs the engine's Python packages "
    "even where bRunPipInstallOnStartup is False"
)

# Runs in the trainer's Python, which may be another than ours.
_SURVEY = """
import json
found = {}
try:
    import lakit
    found["lakit"] = lakit.__version__
    import torch
    found["torch"] = str(torch.__version__)
    found["cuda_build"] = bool(torch.version.cuda)
    if torch.cuda.is_available():
        found["gpu"] = torch.cuda.get_device_name()
    elif torch.backends.mps.is_available():
        found["gpu"] = "Apple's MPS"
except Exception as error:
    found["error"] = f"{type(error).__name__}: {error}"
print("\\n" + json.dumps(found))
"""


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    state: Literal["ok", "note", "problem"]
    found: str
    advice: str = ""


def diagnose(
    module: Path | None,
    port: int,
    check_options: Callable[[Sequence[str]], str | None],
    *,
    release: Release | None = None,
    script: Path | None = None,
    timeout_s: float = GAME_TIMEOUT_S,
) -> Iterator[Diagnosis]:
    """With no project's `module`, it is this Python that is looked at. `check_options` says what is wrong.

    `release` and `script`, the engine's train.py, replace what the project shows. `timeout_s` is the game's.
    """
    installation: Installation | None = Installation(sys.executable)
    if module:
        try:
            installation = read_installation(module)
        except InstallError as error:
            installation = None
            yield Diagnosis("module", "problem", str(error), "run `lakit install` on the project")
        else:
            yield Diagnosis("module", "ok", str(module))
            if problem := check_options(installation.options):
                yield Diagnosis("options", "problem", problem, f"correct OPTIONS in {module.name}")
        engine = find_engine(module.parents[2])
        engine = replace(engine, release=release or engine.release, script=script or engine.script)
        if not engine.python:
            advice = (
                "enable the Learning Agents plugin and open the project once: the editor then installs it"
            )
            yield Diagnosis("engine's Python", "note", "there is none in Intermediate/PipInstall yet", advice)
        if installation:
            yield from _launch(engine, module, timeout_s)
    if installation:
        yield from _trainer_python(os.environ.get("LAKIT_PYTHON") or installation.python)
    yield _port(port)
    yield _shared_memory()


def _launch(engine: Engine, module: Path, timeout_s: float) -> Iterator[Diagnosis]:
    if engine.python:
        release = engine.release or RELEASES["5.6"]  # later releases need all that it needs
        python, script = engine.python, engine.script
        how = f"{python} ran {script or f'the imports of engine {release.name}, and the module'}"
    else:
        python, script, release = Path(sys.executable), None, RELEASES["5.5"]  # which imports nothing
        how = "this Python ran the module"
    if engine.python and not engine.release:
        found = f"the project does not show it, so {release.name} is tried"
        yield Diagnosis("release", "note", found, "name it with --engine")
    try:
        trial = try_launch(python, script, release, module)
    except OSError as error:
        advice = "delete Intermediate/PipInstall, and open the project: the editor makes it again"
        yield Diagnosis("launch", "problem", f"cannot start {python}: {error.strerror}", advice)
        return
    if trial.listened:
        found = f"{how}; the trainer listened after {trial.seconds:.1f} s, and the game waits {timeout_s:g} s"
        if trial.seconds < timeout_s / 2:  # a start beside a busy editor, or the day's first, is slower
            yield Diagnosis("launch", "ok", found)
        else:
            state: Literal["note", "problem"] = "note" if trial.seconds < timeout_s else "problem"
            yield Diagnosis("launch", state, found, SLOW_START_ADVICE)
    elif trial.exit_code is None:
        found = f"{how}, and nothing listened within {LONGEST_START_S} s: {trial.last_line}"
        yield Diagnosis("launch", "problem", found.removesuffix(": "), SLOW_START_ADVICE)
    else:
        missing = re.match(r"ModuleNotFoundError: No module named '(\w+)", trial.last_line)
        if missing and (script or missing[1] in IMPORTS[release.base]):
            advice = _PACKAGES_ADVICE
        else:
            advice = f"mend that; if it is about lakit, correct OPTIONS or PYTHON in {module.name}"
        found = f"{how}, which exited with code {trial.exit_code}: {trial.last_line}"
        yield Diagnosis("launch", "problem", found, advice)


def _trainer_python(python: str) -> Iterator[Diagnosis]:
    subject = "trainer's Python"
    try:
        command, environment = [python, "-c", _SURVEY], trainer_environment()
        result = subprocess.run(command, env=environment, capture_output=True, timeout=LONGEST_START_S)
        found: dict[str, Any] = dict(json.loads(result.stdout.splitlines()[-1]))
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it does not answer like a Python"
        yield Diagnosis(
            subject,
            "problem",
            f"cannot run {python}: {reason}",
            "run `lakit install` again, from the right one",
        )
        return
    if "torch" not in found:
        missing = "torch" if "lakit" in found else "lakit"
        advice = f'in a clone of lakit, run: "{python}" -m pip install -c constraints.txt ".[train]"'
        yield Diagnosis(
            subject, "problem", f"{python} cannot import {missing} ({found.get('error')})", advice
        )
        return
    yield Diagnosis(subject, "ok", f"{python}, with lakit {found['lakit']} and torch {found['torch']}")
    if "gpu" in found:
        yield Diagnosis("device", "ok", f"Device=GPU uses {found['gpu']}")
    elif shutil.which("nvidia-smi"):
        advice = "update the NVIDIA driver" if found.get("cuda_build") else "install a CUDA build of torch"
        yield Diagnosis(
            "device", "note", "NVIDIA's tools are here, but torch sees no GPU and will use the CPU", advice
        )
    else:
        yield Diagnosis("device", "ok", "the CPU; there is no GPU that torch can use")


def _port(port: int) -> Diagnosis:
    try:
        socket.create_server((DEFAULT_HOST, port)).close()
    except OSError as error:
        advice = (
            "end that program if it is an old trainer, or give the game another port; "
            "shared memory needs none"
        )
        reason = _holder(port) or error.strerror
        return Diagnosis("port", "problem", f"cannot listen on {DEFAULT_HOST}:{port}: {reason}", advice)
    return Diagnosis("port", "ok", f"{DEFAULT_HOST}:{port} is free")


def _holder(port: int) -> str | None:
    with contextlib.suppress(psutil.Error):
        for found in psutil.net_connections("tcp"):
            if found.status == psutil.CONN_LISTEN and found.laddr and found.laddr.port == port and found.pid:
                return f"{psutil.Process(found.pid).name()} (process {found.pid}) has it"
    return None


def _shared_memory() -> Diagnosis:
    try:
        SharedControls(new_region_name(), create=True).close()
    except OSError as error:
        return Diagnosis(
            "shared memory", "problem", f"cannot create a region: {error.strerror}", "use the socket"
        )
    return Diagnosis("shared memory", "ok", "a region can be created")
