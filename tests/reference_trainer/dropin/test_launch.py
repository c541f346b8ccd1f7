"""`lakit doctor` tries the launch in the engine's Python."""

import json
import sys
import sysconfig
import venv
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from lakit.reference_trainer import lakit_trainer
from lakit.reference_trainer.doctor import check_launch
from lakit.reference_trainer.project import Installation, find_engine, install, module_path

LISTENS = """
import socket, sys, time
host, port = sys.argv[sys.argv.index("Socket") + 1].split(":")
server = socket.create_server((host, int(port)))
time.sleep(60)
"""


class Project:
    """Its engine's Python has no packages, and its module only listens."""

    def __init__(self, folder):
        self.folder, self.venv = folder, folder / "Intermediate" / "PipInstall"
        self.declare("")
        venv.create(self.venv, symlinks=sys.platform != "win32")
        self.module = module_path(folder)
        self.module.parent.mkdir(parents=True)
        self.module.write_text(f"FORMAT = 1\nPYTHON = 'unused'\nOPTIONS = []\n{LISTENS}")

    def declare(self, release):
        (self.folder / "Game.uproject").write_text(json.dumps({"EngineAssociation": release}), "utf-8-sig")

    def add_packages(self, **sources):
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": self.venv}))
        for name, source in sources.items():
            (packages / f"{name}.py").write_text(source)

    def launch(self, timeout_s=10, **known):
        return check_launch(replace(find_engine(self.folder), **known), self.module, timeout_s)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize(
    ("release", "present", "missing"),
    [
        ("", [], "numpy"),
        ("5.6", ["numpy"], "torch"),
        ("5.8", ["numpy", "torch"], "smart_open"),
    ],
)
def test_a_package_that_the_engines_script_needs_is_named_with_its_cure(project, release, present, missing):
    project.declare(release)
    project.add_packages(**dict.fromkeys(present, ""))
    found = project.launch()
    assert found.state == "problem" and f"No module named '{missing}'" in found.found
    assert "-ForcePipInstallOnInit" in found.advice


def test_engine_5_5_needs_no_packages(project):
    project.declare("5.5")
    assert project.launch(timeout_s=600).state == "ok"


def test_a_slow_import_gets_the_advice_to_raise_the_timeout_or_attach(project):
    project.add_packages(numpy="", torch="import time; time.sleep(0.3)")
    found = project.launch(timeout_s=0.2)
    assert found.state == "problem"
    assert "-LearningAgentsTimeout=" in found.advice and "UseExternalTrainingProcess" in found.advice


def test_the_engines_own_script_is_found_and_gets_its_releases_arguments(project, tmp_path):
    engine = tmp_path / "UE" / "Engine"
    files = {
        "Build/Build.version": '{"MajorVersion": 5, "MinorVersion": 8}',
        "Plugins/Experimental/LearningCore/Content/Python/train.py": "import sys; sys.exit(str(sys.argv))",
    }
    for name, text in files.items():
        (engine / name).parent.mkdir(parents=True)
        (engine / name).write_text(text)
    found = find_engine_at(project, engine)
    launch = project.launch(release=found.release, script=found.script)
    assert launch.state == "problem" and "--nne-cpu-path" in launch.found


def find_engine_at(project, engine):
    """A Python whose `home` is made up cannot start, so the file is put back."""
    file = project.venv / "pyvenv.cfg"
    real = file.read_bytes()
    file.write_text(f"home = {engine / 'Binaries' / 'ThirdParty' / 'Python3' / 'Win64'}\n")
    found = find_engine(project.folder)
    file.write_bytes(real)
    return found


@pytest.mark.skipif(not find_spec("torch"), reason="the reference trainer needs torch")
def test_a_run_to_resume_that_is_missing_is_a_problem(project):
    project.declare("5.5")
    install(project.module, Installation(sys.executable, ("--resume", str(project.folder / "gone"))))
    found = project.launch()
    assert found.state == "problem" and "no checkpoint" in found.found


def test_a_script_that_calls_train_is_told_what_to_do():
    with pytest.raises(SystemExit, match="start `lakit train` by hand"):
        lakit_trainer.train({}, None, [])
