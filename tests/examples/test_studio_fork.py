import importlib.util
import json
import subprocess
import sys

import pytest

from tests.paths import ROOT

LAKIT = [sys.executable, "-m", "lakit"]
FORK = ["--engine", "studio_fork:STUDIO"]
QUICK = ["IterationsPerGather=1", "CriticWarmupIterations=0", "PolicyBatchSize=8", "CriticBatchSize=8"]


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize("transport", ["socket", "shm"])
def test_the_example_fork_plays_against_the_reference_trainer(tmp_path, transport):
    report = tmp_path / "play.json"
    game = [*LAKIT, "play", "cartpole", *FORK, "--transport", transport, "--json", report]
    game += ["--iterations", "2", "--steps", "100", *(f"--set={setting}" for setting in QUICK)]
    trainer = [*LAKIT, "train", *FORK, "--output", tmp_path / "output"]
    result = subprocess.run([*game, "--", *trainer], cwd=ROOT / "examples", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(json.loads(report.read_text())["iterations"]) == 2
