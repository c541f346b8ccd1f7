"""The installed module, behind a script that imports it as the engine's train.py does."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from lakit.codec import RELEASES, Transport
from lakit.conformance.cases.runner import run_check
from lakit.conformance.target import Target
from lakit.reference_trainer import read_checkpoint
from lakit.reference_trainer.project import MODULE, Installation, install
from tests.conformance.cases.trainers import check_of

SCRIPT = """
import importlib, os, sys
os.environ["PYTHONPATH"] = sys.argv[sys.argv.index("-p") + 1]
sys.path.append(os.environ["PYTHONPATH"])
importlib.import_module(sys.argv[sys.argv.index("-m") + 1])
sys.exit("the module did not take over")
"""
CASES = ("launch.path-spaces", "stop.before-experience", "death.among-networks")


def check(script, folder, *only, release="5.7"):
    target = Target((sys.executable, str(script)), trainer_path=folder, trainer_module=MODULE)
    return run_check(check_of(target, release=RELEASES[release], only=only, strict=True, timeout_scale=6))


@pytest.fixture
def script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    return tmp_path / "train.py"


@pytest.fixture
def folder(tmp_path):
    install(tmp_path / "Zoë's Game" / f"{MODULE}.py", Installation(sys.executable, ("--threads", "1")))
    # The engine's own packages must not reach the trainer.
    (tmp_path / "Zoë's Game" / "numpy.py").write_text("raise ImportError('the wrong numpy')")
    return tmp_path / "Zoë's Game"


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="the reference trainer needs torch")
def test_it_takes_over_and_still_notices_stop_and_a_dead_game(script, folder):
    assert [
        (r.case.id, r.message, r.output) for r in check(script, folder, *CASES) if r.verdict != "pass"
    ] == []


def test_the_trainers_words_and_exit_code_reach_the_engine(script, tmp_path):
    install(tmp_path / f"{MODULE}.py", Installation(sys.executable, ("--threads", "none")))
    for result in check(script, tmp_path, "launch.ready"):
        assert "exited with code 2" in result.message
        assert "'none' is not a valid integer" in result.output


def test_a_missing_python_is_named(script, tmp_path):
    install(tmp_path / f"{MODULE}.py", Installation(str(tmp_path / "gone")))
    assert all("Run `lakit doctor`" in result.output for result in check(script, tmp_path, "launch.ready"))


@pytest.mark.parametrize("release", ["5.5", "5.6"])
def test_behind_the_stock_script(release, tmp_path, request):
    stock = request.getfixturevalue("stock_" + release.replace(".", ""))
    install(tmp_path / f"{MODULE}.py", Installation(sys.executable))
    results = check(stock, tmp_path, *CASES, release=release)
    assert [(r.case.id, r.message, r.output) for r in results if r.verdict != "pass"] == []


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="the reference trainer needs torch")
def test_the_first_releases_module_trains_with_the_fast_preset(script, tmp_path, monkeypatch):
    sample = Path(__file__).with_name("format-1.txt").read_text()
    (tmp_path / f"{MODULE}.py").write_text(
        sample.replace("['--set', 'PolicyWindow=8']", repr(["--output", str(tmp_path / "run")]))
    )
    target = Target((sys.executable, str(script)), trainer_path=tmp_path, trainer_module=MODULE)
    monkeypatch.setenv("LAKIT_PYTHON", sys.executable)
    chosen = check_of(target, transports=(Transport.SOCKET,), only=("reply.order",), timeout_scale=6)
    assert [r.verdict for r in run_check(chosen)] == ["pass"]
    assert read_checkpoint(tmp_path / "run").preset == "fast"
