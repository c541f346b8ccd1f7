"""The reference trainer under the kit's own cases."""

import sys

import pytest

from lakit.cli import run


@pytest.mark.slow
def test_cloning_with_nothing_left_to_learn_still_sends_a_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["--strict", "--method", "cloning", "--only", "complete.at-once", "--timeout-scale", "3"]
    assert run(["check", *options, "--", sys.executable, "-m", "lakit", "train"]) == 0
