"""For each sample in `samples/`, a function that runs its command in a folder and returns the text."""

import contextlib
import io
import shutil
import sys
from pathlib import Path

from lakit.cli import run
from tests.paths import ROOT, VECTORS

SAMPLES = Path(__file__).with_name("samples")
MINIMAL = ["--", sys.executable, "-m", "lakit.conformance.minimal"]
LAKIT = ["--", sys.executable, "-m", "lakit"]
SMALL_GAME = ["play", "cartpole", "--steps", "64", "--agents", "2", "--memory", "0"]


def stored(name):
    """A sample that lies beside the tests of its subject."""
    (path,) = (ROOT / "tests").rglob(name)
    return path


def lakit(folder, *arguments, writes=None, codes=(0, 1)):
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        code = run(arguments)
    assert code in codes, printed.getvalue()
    return (folder / writes).read_text(encoding="utf-8") if writes else printed.getvalue()


def check(folder):
    options = ["--only", "reply.order", "--transport", "socket", "--json", "out.json"]
    return lakit(folder, "check", *options, *MINIMAL, writes="out.json")


def play(folder):
    return lakit(folder, *SMALL_GAME, "--iterations", "1", "--json", "out.json", *MINIMAL, writes="out.json")


def replay(folder):
    shutil.copy(stored("format-1.lakit"), folder / "run.lakit")
    return lakit(
        folder, "replay", "run.lakit", "--compare", "--json", "out.json", *MINIMAL, writes="out.json"
    )


def check_engine(folder):
    trainer = [*LAKIT, "check-engine", "--only", "config.text", "--json", "out.json"]
    return lakit(folder, *SMALL_GAME, *trainer, writes="out.json")


def inspect(folder):
    files = [stored("format-1.lakit"), SAMPLES / "config.json", VECTORS / "networks" / "encoder_default.bin"]
    for file in files:
        shutil.copy(file, folder)
    return lakit(folder, "inspect", "--json", *(file.name for file in files), "missing.bin", codes=(2,))


def metrics(folder):
    settings = ["IterationsPerGather=1", "CriticWarmupIterations=0", "PolicyBatchSize=8", "CriticBatchSize=8"]
    options = ["--iterations", "1", *(f"--set={setting}" for setting in settings)]
    return lakit(
        folder, *SMALL_GAME, *options, *LAKIT, "train", "--output", "run", writes="run/metrics.jsonl"
    )


OUTPUTS = {
    "check.json": check,
    "check-engine.json": check_engine,
    "inspect.json": inspect,
    "metrics.jsonl": metrics,
    "play.json": play,
    "replay.json": replay,
    "spec-diff.json": lambda folder: lakit(folder, "spec", "diff", "5.7", "5.8", "--json", "-"),
    "spec-export.json": lambda folder: lakit(folder, "spec", "export", "5.6"),
}
