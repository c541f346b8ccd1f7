"""A full disk, and a standard output that is full or closed."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lakit.cli import run
from lakit.codec import build_snapshot
from lakit.codec.config_json import build_config
from lakit.conformance.recording.pcap import PCAP_MAGIC
from lakit.conformance.target import MINIMAL_TRAINER
from lakit.engine.agents import prepare
from tests.conformance.recording.support import streams
from tests.conformance.recording.test_proxy import listener, recorder, take
from tests.processes.test_child import until

resource = pytest.importorskip("resource")

NETWORKS = ["policy.bin", "critic.bin", "encoder.bin", "decoder.bin"]


@pytest.fixture(autouse=True)
def game(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Under a limit on file size, Python leaves cut-off .pyc files that break every later import.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    agents = prepare("cartpole", memory=2)
    Path("config.json").write_bytes(build_config(agents.config))
    for name, network in zip(NETWORKS, agents.game.networks.values(), strict=True):
        Path(name).write_bytes(build_snapshot(network))
    Path("Game.uproject").write_text("{}")


@contextlib.contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("out", ["spec", "export", "-o", "out"]),
        ("out", ["spec", "diff", "5.5", "5.8", "--junit", "out"]),
        ("out", ["inspect", *streams("discrete-stop"), "--pcap", "out"]),
        ("out", ["check", "--only", "config.crlf", "--transport", "socket", "--html", "out", "--"]),
        ("out", ["play", "cartpole", "--steps", "50", "--iterations", "3", "--json", "out", "--"]),
        ("out", ["check-engine", "--listen", "127.0.0.1:0", "--wait", "0.01", "--json", "out"]),
        ("Content/Python/lakit_trainer.py", ["install", "."]),
        pytest.param("out.onnx", ["export", *NETWORKS, "-o", "out.onnx"], marks=pytest.mark.slow),
    ],
)
def test_a_good_file_outlives_a_write_that_fails(name, arguments, capsys):
    if arguments[0] == "export":
        pytest.importorskip("lakit.reference_trainer.export")
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(PCAP_MAGIC + b"good")
    before = all_files()
    with files_of_at_most(200):
        code = run([*map(str, arguments), *(MINIMAL_TRAINER.command if arguments[-1] == "--" else ())])
    assert (code, all_files()) == (2, before)
    assert capsys.readouterr().err.splitlines()[-1].endswith(f"{name}: File too large")


@pytest.mark.parametrize("ending", ["killed before a game", "killed during a game", "full disk"])
def test_a_recording_is_replaced_only_by_a_whole_one(ending):
    old, new, sent = Path("run.lakit"), Path("run.lakit.new"), bytes(range(256)) * 40
    old.write_text("good")
    with listener() as trainer, contextlib.ExitStack() as stack:
        with files_of_at_most(5000) if ending == "full disk" else contextlib.nullcontext():
            arguments = "--force", "--connect", f"127.0.0.1:{trainer.getsockname()[1]}"
            process, port = stack.enter_context(recorder(old, *arguments))
        if ending != "killed before a game":
            with socket.create_connection(("127.0.0.1", port)) as game, trainer.accept()[0] as far_end:
                game.sendall(sent)
                assert take(far_end, len(sent)) == sent
                if ending == "killed during a game":
                    until(lambda: new.exists() and new.stat().st_size > len(sent))
                    process.kill()
        if ending == "full disk":
            assert "run.lakit.new is incomplete" in process.communicate(timeout=120)[1]
            assert process.returncode == 2
    assert old.read_text() == "good"
    assert sorted(Path().glob("run.*")) == ([old] if ending == "killed before a game" else [old, new])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["inspect", "config.json"], ["--version"], ["spec", "export"]])
def test_a_full_standard_output_is_one_line_and_exit_code_2(arguments):
    with Path("/dev/full").open("wb") as full:
        ended = subprocess.run(
            [sys.executable, "-m", "lakit", *arguments], stdout=full, stderr=subprocess.PIPE
        )
    assert ended.returncode == 2
    assert ended.stderr == b"lakit: cannot write standard output: No space left on device\n"


def test_with_both_streams_closed_the_exit_code_still_tells():
    command = [sys.executable, "-m", "lakit", "spec", "diff", "5.5", "5.8"]
    assert subprocess.run(command, preexec_fn=lambda: os.closerange(1, 3)).returncode == 1
