"""A command that the user typed means the same in the engine's working folder."""

import sys

import pytest

from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.target import Target, moved, why_not_movable
from lakit.transport import LaunchError


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "beside.py").write_text("")
    for name in ("mine/__main__.py", "train.py"):
        (tmp_path / name).write_text("import beside, os; print('beside.py' in os.listdir())")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("words", [["train.py"], ["-m", "mine"], ["-m", "train"]])
def test_python_finds_the_trainer_from_another_folder(words):
    with TrainerLaunch(Target((sys.executable, "-S", *words)), elsewhere=True) as launch:
        assert launch.process.wait(30)
        assert launch.process.output_tail() == "False"


def test_only_paths_are_made_absolute(tmp_path):
    command = ["./run", "--out=mine/new", "--data", "mine", "fast", "0.5", "{address}"]
    run, new, mine = (str(tmp_path / name) for name in ("run", "mine/new", "mine"))
    assert moved(command) == [run, f"--out={new}", "--data", mine, *command[4:]]
    assert not why_not_movable(command)


@pytest.mark.parametrize(
    "command", [["cargo", "run", "--"], ["sh", "-c", "python train.py"], ["node", "mine"]]
)
def test_a_command_that_may_need_our_folder_is_not_moved(command):
    assert why_not_movable(command)


def test_a_misspelt_transport_is_refused_with_both_that_would_do():
    with pytest.raises(LaunchError, match="--transport socket or shm"):
        Target(("trainer",)).chosen_transports("tcp")
