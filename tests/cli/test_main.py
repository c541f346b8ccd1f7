"""What all commands share: the layout of --help, and the encoding of their output."""

import os
import subprocess
import sys

import click
from click.testing import CliRunner

from lakit.cli import run
from lakit.cli.options import GroupedCommand, heading
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions, observations


def test_commands_are_listed_by_purpose(capsys):
    assert run(["--help"]) == 0
    sections = {part.partition(":")[0]: part for part in capsys.readouterr().out.split("\n\n")}
    assert "\n  fuzz " in sections["Test a trainer"] and "\n  doctor " in sections["Train agents"]


def test_options_are_listed_under_the_heading_above_them():
    @click.command(cls=GroupedCommand)
    @heading("First")
    @click.option("--a", is_flag=True)
    @click.option("--b", is_flag=True)
    @heading("Second")
    @click.option("--c", is_flag=True)
    def command(): ...

    assert "First: --a --b Second: --c Other options: --help" in " ".join(
        CliRunner().invoke(command, ["--help"]).output.split()
    )


def test_piped_output_is_utf_8_whatever_the_code_page(tmp_path):
    config = standard_config(observations.Continuous(1), actions.Continuous(1), [100] * 4)
    (tmp_path / "速度.json").write_bytes(build_config(config))
    ended = subprocess.run(
        [sys.executable, "-m", "lakit", "inspect", "速度.json"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert "速度.json".encode() in ended.stdout
