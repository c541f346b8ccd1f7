"""Whatever is wrong with the input: one line that names it, and exit code 2."""

import json
import os
import sys
from pathlib import Path

import pytest

from lakit.cli import run
from lakit.codec.config import standard_config
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions, observations
from lakit.conformance.target import MINIMAL_TRAINER

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX scripts or devices")


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])

    def refusal(*arguments):
        assert run(arguments) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refusal


@posix_only
@pytest.mark.parametrize(
    "arguments",
    [
        "inspect ZERO",
        "play random --config ZERO",
        "play random --networks ZERO ZERO ZERO ZERO",
        "export ZERO",
        "check --known-failures ZERO",
        "fuzz --replay ZERO",
        "spec diff 5.7 ZERO",
    ],
)
def test_an_endless_file_is_refused_at_a_limit(refusal, arguments):
    assert "more than the limit of" in refusal(*arguments.replace("ZERO", "/dev/zero").split())


@pytest.mark.parametrize("key", ["AttentionEncodingSize", "AttentionHeadNum"])
def test_networks_that_would_not_fit_in_memory_are_not_built(refusal, key):
    sizes = {"attention_encoding_size": 1, "attention_head_num": 1, "value_encoding_size": 1}
    sizes["attention_encoding_size" if key == "AttentionEncodingSize" else "attention_head_num"] = 10**8
    schema = observations.Set(max_num=2, element=observations.Continuous(3), **sizes)
    Path("config.json").write_bytes(build_config(standard_config(schema, actions.Continuous(1), [100] * 4)))
    assert "above the limit of 1073741824 bytes" in refusal("play", "random", "--config", "config.json")


def test_running_out_of_memory_is_no_fault_of_lakit(refusal, monkeypatch):
    monkeypatch.setattr("lakit.cli.spec.requirements", lambda: bytearray(1 << 62))
    assert refusal("spec", "show") == "lakit: memory ran out"


@posix_only
@pytest.mark.parametrize(
    ("first_line", "words"),
    [
        (b"#!/bin/sh\r\n", "ends in CRLF"),
        (b"#!/usr/bin/env python3\r\n", "ends in CRLF"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte-order mark"),
        (b"#!/no/such/python\n", "names '/no/such/python'"),
    ],
)
def test_a_script_that_the_system_cannot_start_has_its_first_line_blamed(refusal, first_line, words):
    Path("script.sh").write_bytes(first_line + b"exit 0\n")
    Path("script.sh").chmod(0o755)
    assert words in refusal("check", "--", "./script.sh")


@pytest.mark.parametrize("arguments", ["check --engine quits:FORK", "spec diff 5.7 quits:FORK"])
def test_a_fork_that_exits_on_import_is_no_success(refusal, arguments):
    Path("quits.py").write_text("import sys; sys.exit(0)")
    assert "cannot load the fork quits:FORK: SystemExit" in refusal(*arguments.split())


def test_an_environments_module_is_found_in_the_working_folder(refusal):
    pytest.importorskip("gymnasium")
    Path("studio_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Pole-v0', 'gymnasium.envs.classic_control:CartPoleEnv')"
    )
    small = ["--steps", "50", "--agents", "1", "--iterations", "1", "--json", "out.json"]
    assert run(["play", "studio_envs:Pole-v0", *small, "--", *MINIMAL_TRAINER.command]) == 0
    assert len(json.loads(Path("out.json").read_text())["iterations"]) == 1
