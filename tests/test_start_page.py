"""docs/training/start.md, followed by a reader who has no editor."""

import os
import re
import shutil
import sysconfig

import pytest

from lakit import cli
from lakit.artifacts.runs import RETURN
from lakit.inspection.files import inspect_files
from lakit.processes.command import split_command
from tests.paths import ROOT

PAGE = (ROOT / "docs/training/start.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_pages_commands_train_an_agent(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    if not shutil.which("lakit"):
        pytest.skip("needs lakit's command installed")
    # A `bat` block needs a packaged game. CI itself runs the line that installs.
    lines = [line for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL) for line in block.splitlines()]
    commands = [split_command(line)[1:] for line in lines if not line.startswith(("#", "pip "))]
    assert [words[0] for words in commands] == ["play", "train", "inspect", "play"]
    commands[1] += ["Training", "Socket", "127.0.0.1:0"]  # other tests may be using the default port
    for words in commands:
        assert cli.run(words) == 0, words

    run = inspect_files([tmp_path / "runs/first"]).to_json()["files"][0]
    assert sorted(game["name"] for game in run["games"]) == ["game 1", "game 2"]
    assert run["metrics"][RETURN]["highest"] > 2 * run["metrics"][RETURN]["first"]
    assert float(re.findall(r"without noise: mean return ([\d.]+)", capfd.readouterr().out)[-1]) > 100
