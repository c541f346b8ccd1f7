"""`lakit install` and `lakit doctor`."""

import os
import re
import shutil
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from lakit.cli import run
from lakit.conformance.launch import ReservedPort
from lakit.reference_trainer import doctor
from lakit.reference_trainer.gpu import CUDA_INSTALL_COMMAND
from lakit.reference_trainer.project import Installation, install, read_installation
from tests.inspection.logs import plugin, write_log
from tests.paths import ROOT


@pytest.fixture
def project(tmp_path):
    (tmp_path / "Game.uproject").write_text("{}")
    return tmp_path


@pytest.fixture
def module(project):
    return project / "Content" / "Python" / "lakit_trainer.py"


@pytest.fixture
def port():
    reserved = ReservedPort()
    yield str(reserved.number)
    reserved.close()


def test_install_writes_one_file_and_names_the_two_settings(project, module, capsys):
    options = ("--output", 'C:\\it\'s "here" ] = []', "--async")
    assert run(["install", str(project / "Game.uproject"), "--", *options]) == 0
    assert [path for path in (project / "Content").rglob("*") if path.is_file()] == [module]
    assert read_installation(module) == Installation(sys.executable, options)
    out = capsys.readouterr().out
    assert f"CustomTrainerModulePath  {module.parent}\n" in out
    assert "TrainerFileName          lakit_trainer\n" in out


def test_installing_again_keeps_the_options_and_any_edits(project, module):
    run(["install", str(project), "--", "--async"])
    run(["install", str(project)])
    assert list(module.parent.iterdir()) == [module]
    edited = module.read_bytes() + b"# mine\n"
    module.write_bytes(edited)
    run(["install", str(project)])
    assert module.with_suffix(".py.old1").read_bytes() == edited
    assert read_installation(module).options == ("--async",)


@pytest.mark.parametrize(
    ("again", "now", "said"),
    [
        ("-- --plain", "--async --keep=2 --set Seed=1 --set GaeLambda=0.5 --plain", []),
        ("-- --keep 2", "--async --set Seed=1 --set GaeLambda=0.5 --keep 2", []),
        (
            "-- --set Seed=7 --keep 3",
            "--async --set GaeLambda=0.5 --set Seed=7 --keep 3",
            ["--keep, --set Seed"],
        ),
        ("--reset -- --async", "--async", ["--keep, --set Seed, --set GaeLambda"]),
    ],
)
def test_new_options_join_the_installed_ones_and_any_loss_is_named(
    project, module, capsys, monkeypatch, again, now, said
):
    monkeypatch.setattr("lakit.cli.install.missing_packages", lambda python, names: [])
    before = ("--async", "--keep=2", "--set", "Seed=1", "--set", "GaeLambda=0.5")
    install(module, Installation(sys.executable, before))
    assert run(["install", str(project), *again.split()]) == 0
    assert read_installation(module).options == tuple(now.split())
    assert re.findall("(?:REPLACED|DROPPED) +(.*)", capsys.readouterr().out) == said


def test_a_clash_with_an_installed_option_changes_nothing_and_names_the_way_out(project, module, capsys):
    install(module, before := Installation(sys.executable, ("--learner", "a:B")))
    assert run(["install", str(project), "--", "--preset", "standard"]) == 2
    assert "--reset" in capsys.readouterr().err and read_installation(module) == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--", "--thread", "2"], "--threads"),
        (["--", "--set", "Bogus=1"], "no setting 'Bogus'"),
        (
            ["--", "--set", "LearningRate=0.001"],
            "PPO has no setting 'LearningRate'; did you mean LearningRatePolicy",
        ),
        (["--", "--set", "Window=8"], "--method cloning"),
        (["--method", "cloning", "--", "--set", "PolicyWindow=8"], "--method ppo"),
        (["--method", "cloning", "--", "--set", "HiddenLayerSize=8"], "cannot change the shape"),
        (["--", "--set", "PolicyBatchSize=99999999"], "at most"),
        (["--", "--learner", "a:B", "--preset", "fast"], "exclude each other"),
        (["--", "--offline"], "without a game"),
        (["--", "--continue"], "--continue needs --output"),
        (["--", "--async", "--max-staleness", "0"], "a --max-staleness of at least 1"),
        (["--", "--resume", "nowhere"], "there is no checkpoint at"),
        (["--", "--init-from", "nowhere"], "cannot read"),
        (["--", "--demonstrations", "nowhere.record"], "cannot read"),
        (["--", "--learner", "mine.py"], "as module:NAME"),
        (["--", "--game", "Drive.exe"], "started by hand"),
        (["--", "--games", "2"], "needs --game"),
        (["--python", "nowhere"], "no program 'nowhere'"),
    ],
)
def test_install_refuses_what_would_not_work(project, module, arguments, words, capsys):
    assert run(["install", str(project), *arguments]) == 2
    assert words in capsys.readouterr().err
    assert not module.exists()


@pytest.mark.parametrize(
    "words",
    [
        ["--set", "MLflowTrackingUri=http://ann:hunter2@127.0.0.1:1"],
        ["--set= MLflowTrackingUri = http://127.0.0.1:1/?token=hunter2"],
    ],
)
def test_a_password_is_neither_installed_nor_shown(project, module, port, words, capsys):
    assert run(["install", str(project), "--", *words]) == 2 and not module.exists()
    install(module, Installation("gone", tuple(words)))
    assert run(["install", str(project)]) == 2
    assert run(["doctor", str(project), "--port", port]) == 1
    said = "".join(capsys.readouterr())
    assert said.count("MLFLOW_TRACKING_PASSWORD") == 3 and "hunter2" not in said


def edit(module, name, text):
    """Replace the line that sets a value, and return its number."""
    lines = module.read_text().splitlines()
    index = next(i for i, line in enumerate(lines) if line.startswith(name))
    module.write_text("\n".join([*lines[:index], text, *lines[index + 1 :]]))
    return index + 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("OPTIONS", 'OPTIONS = "--keep 3".split()'),
        ("OPTIONS", r'OPTIONS = ["--output", "C:\Users\me"]'),
        ("OPTIONS", r'OPTIONS = ["--output", "C:\runs\test"]'),
        ("OPTIONS", 'OPTIONS = ["--keep", 3]'),
        ("OPTIONS", 'OPTIONS = []; OPTIONS += ["--async"]'),
        ("OPTIONS", 'OPTIONS = []; OPTIONS.append("--async")'),
        ("OPTIONS", 'if os.name == "nt": OPTIONS = ["--async"]'),
        ("PYTHON", 'PYTHON = os.environ["MINE"]'),
    ],
)
def test_an_edit_that_cannot_be_kept_is_refused_by_its_line(project, module, name, text, capsys):
    install(module, Installation(sys.executable))
    line = edit(module, name, text)
    edited = module.read_bytes()
    assert run(["install", str(project)]) == 2
    assert f"{module}, line {line}: " in capsys.readouterr().err
    assert (module.read_bytes(), list(module.parent.iterdir())) == (edited, [module])


def test_such_an_edit_is_no_obstacle_if_nothing_is_to_be_kept(project, module, monkeypatch):
    monkeypatch.setattr("lakit.cli.install.missing_packages", lambda python, names: [])
    install(module, Installation(sys.executable))
    edit(module, "OPTIONS", 'OPTIONS = ["--keep", 3]')
    edited = module.read_bytes()
    assert run(["install", str(project), "--python", sys.executable, "--reset", "--", "--async"]) == 0
    assert read_installation(module).options == ("--async",)
    assert module.with_suffix(".py.old1").read_bytes() == edited


def test_an_earlier_releases_module_keeps_both_values_and_a_missing_python_is_named(project, module, capsys):
    sample = Path(__file__).with_name("format-1.txt")
    module.parent.mkdir(parents=True)
    module.write_text(sample.read_text(), "utf-8-sig", newline="\r\n")
    assert run(["install", str(project)]) == 0
    assert read_installation(module) == read_installation(sample)
    assert "cannot train yet: cannot run C:" in capsys.readouterr().err
    assert run(["install", str(project), "--python", sys.executable]) == 0
    assert read_installation(module) == Installation(sys.executable, ("--set", "PolicyWindow=8"))


def test_every_path_is_stored_absolute(project, module, monkeypatch):
    monkeypatch.chdir(project)
    Path("mine.toml").write_text("keep = 3")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(project))
    shutil.copytree(ROOT / "tests/reference_trainer/samples/run-2", "old")
    options = (
        "--output runs/drive --continue --settings=mine.toml --init-from ~/old --set MLflowTrackingUri=x"
    )
    assert run(["install", ".", "--", *options.split()]) == 0
    stored = read_installation(module).options
    assert (stored[1], stored[3]) == (str(project / "runs" / "drive"), f"--settings={project / 'mine.toml'}")
    assert (Path(stored[5]), stored[7]) == (Path.home() / "old", "MLflowTrackingUri=x")


def test_a_learner_that_only_the_working_folder_has_is_named(project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    Path("my_learner.py").touch()
    run(["install", ".", "--", "--learner", "my_learner:Mine"])
    assert "my_learner must be installed" in capsys.readouterr().err


def test_install_covers_packaged_builds_and_slow_starts(project, module, capsys):
    assert run(["install", str(project)]) == 0
    out = capsys.readouterr().out
    assert f'NonEditorCustomTrainerModulePath   -LearningAgentsCustomTrainerPath="{module.parent}"' in out
    assert all(words in out for words in ("5.5 does not", "-LearningAgentsTimeout=", "bUseExternalTraining"))


@pytest.mark.parametrize(
    ("options", "method", "words"),
    [
        ("--set LearningRate=0.001", "ppo", "did you mean LearningRatePolicy"),
        ("--set LearningRate=0.001", "cloning", None),
        ("--output runs/drive", "ppo", "'runs/drive' depends on the editor's working folder"),
    ],
)
def test_doctor_judges_the_stored_options(project, module, port, capsys, options, method, words):
    install(module, Installation("gone", tuple(options.split())))
    run(["doctor", str(project), "--port", port, "--method", method])
    problems = re.findall(r"problem +options +(.*)", capsys.readouterr().out)
    assert [words in problem for problem in problems] == ([True] if words else [])


FAKE_TORCH = """
from unittest.mock import Mock
__version__, version, cuda, backends, device = "2.5.1", Mock(cuda={build!r}), Mock(), Mock(), Mock()
cuda.is_available.return_value, backends.mps.is_available.return_value = {listed}, False
ones = Mock(side_effect=RuntimeError("CUDA error: no kernel image is available"))
"""


@pytest.mark.parametrize(
    ("build", "listed", "words"),
    [("12.4", True, "no kernel image"), ("12.4", False, "its driver"), (None, False, CUDA_INSTALL_COMMAND)],
)
def test_doctor_says_why_a_gpu_will_not_be_used(tmp_path, port, monkeypatch, capsys, build, listed, words):
    (tmp_path / "torch.py").write_text(FAKE_TORCH.format(build=build, listed=listed))
    monkeypatch.setattr(doctor, "trainer_environment", lambda: {**os.environ, "PYTHONPATH": str(tmp_path)})
    monkeypatch.setattr("shutil.which", lambda name: not listed)
    assert run(["doctor", "--port", port]) == 0
    out = capsys.readouterr().out
    assert "Device=GPU will use the CPU" in out and words in out
    assert "0 problems and 1 note. Not checked: any project" in out


def test_the_cuda_command_is_in_the_manual_and_agrees_with_the_constraints():
    assert CUDA_INSTALL_COMMAND in (ROOT / "docs/training/unreal.md").read_text(encoding="utf-8")
    assert (
        re.search(r"torch==[\d.]+", CUDA_INSTALL_COMMAND)[0] in (ROOT / "constraints.txt").read_text().split()
    )


@pytest.mark.parametrize("command", ["install", "doctor"])
def test_a_folder_without_a_project_is_bad_input(command, tmp_path, capsys):
    assert run([command, str(tmp_path)]) == 2
    assert "not an Unreal project" in capsys.readouterr().err


def test_a_module_of_format_1_is_read():
    found = read_installation(Path(__file__).with_name("format-1.txt"))
    assert found == Installation("C:\\Envs\\lakit\\Scripts\\python.exe", ("--set", "PolicyWindow=8"))


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="the reference trainer needs torch")
def test_doctor_is_content_with_a_good_install(project, port, capsys):
    run(["install", str(project)])
    assert run(["doctor", str(project), "--port", port]) == 0
    out = capsys.readouterr().out
    assert all(
        words in out for words in ("and torch 2.", "device", f"{port} is free", "open the project once")
    )


def test_doctor_says_what_to_do(project, module, port, capsys):
    assert run(["doctor", str(project), "--port", port]) == 1
    assert "To do: run `lakit install`" in capsys.readouterr().out
    module.parent.mkdir(parents=True)
    module.write_text("FORMAT = 1\nPYTHON = 'gone'\nOPTIONS = ['--threads', '0']")
    with socket.create_server(("127.0.0.1", int(port))):
        assert run(["doctor", str(project), "--port", port]) == 1
    out = capsys.readouterr().out
    assert all(words in out for words in ("cannot run gone", "correct OPTIONS", "cannot listen on"))


def test_doctor_explains_the_error_in_the_newest_log(project, port, capsys, monkeypatch):
    monkeypatch.setattr(doctor, "check_project", lambda *arguments: ())
    os.utime(write_log(project / "Saved" / "Logs" / "Old.log", plugin("Got invalid reward", "Error")), (0, 0))
    write_log(project / "Saved" / "Logs" / "Game.log", plugin("No agents added to Manager", "Error"))
    assert run(["doctor", str(project), "--port", port]) == 0
    assert "To do: call AddAgent" in capsys.readouterr().out
