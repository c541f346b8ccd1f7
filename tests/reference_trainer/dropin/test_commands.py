import os
import socket
import sys
from pathlib import Path

import pytest

from lakit.cli import run
from lakit.conformance.launching.resources import ReservedPort
from lakit.reference_trainer.dropin import Installation, read_installation
from tests.inspection.logs import plugin, write_log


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
    ("arguments", "words"),
    [
        (["--", "--thread", "2"], "--threads"),
        (["--", "--set", "Bogus=1"], "no setting 'Bogus'"),
        (["--python", "nowhere"], "no program 'nowhere'"),
    ],
)
def test_install_refuses_what_would_not_work(project, module, arguments, words, capsys):
    assert run(["install", str(project), *arguments]) == 2
    assert words in capsys.readouterr().err
    assert not module.exists()


@pytest.mark.parametrize("command", ["install", "doctor"])
def test_a_folder_without_a_project_is_bad_input(command, tmp_path, capsys):
    assert run([command, str(tmp_path)]) == 2
    assert "not an Unreal project" in capsys.readouterr().err


def test_a_module_of_format_1_is_read():
    found = read_installation(Path(__file__).with_name("format-1.txt"))
    assert found == Installation("C:\\Envs\\lakit\\Scripts\\python.exe", ("--set", "PolicyWindow=8"))


@pytest.mark.slow
def test_doctor_is_content_with_a_good_install(project, port, capsys):
    pytest.importorskip("torch")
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
    monkeypatch.setattr("lakit.cli.doctor.diagnose", lambda *arguments, **options: ())
    os.utime(write_log(project / "Saved" / "Logs" / "Old.log", plugin("Got invalid reward", "Error")), (0, 0))
    write_log(project / "Saved" / "Logs" / "Game.log", plugin("No agents added to Manager", "Error"))
    assert run(["doctor", str(project), "--port", port]) == 0
    assert "To do: call AddAgent" in capsys.readouterr().out
