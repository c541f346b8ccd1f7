"""`lakit train` as a process, and its command line."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from ipaddress import IPv4Network
from pathlib import Path

import pytest

from lakit.cli import run
from lakit.cli import train as train_module
from lakit.codec import Method, Transport
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.target import REFERENCE_TRAINER, Target
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from lakit.reference_trainer import read_checkpoint
from tests.paths import ROOT
from tests.reference_trainer.support import PATIENCE, Game, Running, experience, lines, start, until
from tests.stand_in import open_end

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")


@contextlib.contextmanager
def launched(tmp_path, *flags, program=REFERENCE_TRAINER.command, **popen):
    command = [*program, *flags, "Training", "Socket", "127.0.0.1:0", str(tmp_path)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, encoding="utf-8", errors="replace", **pipes, **popen) as process:
        try:
            opening = ""
            while "communicator's settings" not in opening and (line := process.stdout.readline()):
                opening += line
            process.folder = Path(re.search("output folder: (.*)", opening)[1])
            process.place = re.search("ready, listening on (.*)", opening)[1]
            assert f"-LearningAgentsPort={process.place.partition(':')[2]}" in opening
            yield process
        finally:
            process.kill()


def fake_torch(tmp_path, source):
    (tmp_path / "torch.py").write_text(source)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}


@pytest.mark.slow
@posix_only
def test_a_run_survives_sigkill_a_closed_pipe_and_sigterm(tmp_path):
    state = start()
    with launched(tmp_path, "--checkpoint-interval", "0", "--set", "Device=GPU") as process:
        game = Game(process.place, state)
        first = game.play()
        output = ""
        while "gather 1: update 2, return" not in output:
            output += process.stdout.readline() or pytest.fail(output)
        assert re.search("on (CPU|CUDA|MPS)", output)
        process.kill()
        game.socket.close()
    folder = process.folder
    assert folder.parent == tmp_path / "lakit-runs"
    with launched(tmp_path, f"--resume={folder}", "--checkpoint-interval", "600") as process:
        process.stdout.close()
        game = Game(process.place, replace(state, snapshots=first))
        last = [game.play(seed=seed) for seed in range(3)][-1]
        process.terminate()
        assert process.wait(PATIENCE) == 0
        game.socket.close()
    assert (read_checkpoint(folder).updates, read_checkpoint(folder).snapshots) == (8, last)
    assert "ended: SIGTERM" in (folder / "train.log").read_text()


@pytest.mark.slow
def test_a_pipe_that_nobody_reads_stalls_neither_training_nor_the_exit(tmp_path):
    with launched(tmp_path) as process:
        game = Game(process.place, start(TrimEpisodeStartStepNum=1))
        for _ in range(600):
            game.play(lengths=[1])
        game.stop()
        assert process.wait(PATIENCE) == 1  # nothing was learnt
        assert len(process.stdout.read()) < (process.folder / "train.log").stat().st_size / 1.5
    assert len(lines(process.folder)) == 600


@pytest.mark.slow
def test_a_fork_that_it_was_not_told_of_is_let_go_and_suggested(tmp_path):
    with launched(tmp_path) as process:
        game = [
            "play",
            "cartpole",
            "--engine",
            "studio_fork:STUDIO",
            "--steps",
            "100",
            "--connect",
            process.place,
        ]
        played = subprocess.run(
            [sys.executable, "-m", "lakit", *game], cwd=ROOT / "examples", capture_output=True
        )
        assert b"the trainer ended training without sending any networks" in played.stderr
        assert process.wait(PATIENCE) == 2
        assert process.stdout.read().endswith("name it with --engine\n")


def test_it_listens_without_torch_loaded_and_leaves_while_that_hangs(tmp_path):
    source = "import pathlib, time\npathlib.Path(__file__).with_name('began').touch()\ntime.sleep(9999)"
    with launched(tmp_path, env=fake_torch(tmp_path, source)) as process:
        assert not (tmp_path / "began").exists()
        game = Game(process.place, start())
        until((tmp_path / "began").exists)
        game.socket.close()
        assert process.wait(PATIENCE) == 0
        assert process.stdout.read().endswith("lakit: ended before any training: the game disconnected\n")
    assert read_checkpoint(process.folder).snapshots == start().snapshots


CLOSES_ITS_CONSOLE = """
import ctypes, sys, threading, lakit.cli

def close():
    sys.stdin.readline()
    ctypes.windll.kernelbase.CtrlRoutine(2)  # what Windows runs in a new thread when the window is closed

threading.Thread(target=close, daemon=True).start()
lakit.cli.main()
"""


@pytest.mark.skipif(sys.platform != "win32", reason="closes a Windows console")
def test_closing_the_console_lets_the_game_go_and_saves(tmp_path):
    program = (sys.executable, "-c", CLOSES_ITS_CONSOLE, "train")
    environment = fake_torch(tmp_path, "import time; time.sleep(9999)")
    with launched(tmp_path, program=program, env=environment, stdin=subprocess.PIPE) as process:
        game = Game(process.place, start())
        until((process.folder / "metrics.jsonl").exists)
        print(file=process.stdin, flush=True)
        assert game.receive() is None
        assert process.wait(PATIENCE) == 0
    (end,) = lines(process.folder, "end")
    assert (end["reason"], end["saved_updates"]) == ("SIGBREAK", 0)


def test_a_broken_torch_is_one_sentence(tmp_path):
    with launched(tmp_path, env=fake_torch(tmp_path, "raise OSError('no c10.dll')")) as process:
        with Game(process.place, start()).socket:
            assert process.wait(PATIENCE) == 2
        assert process.stdout.read().splitlines()[-1].startswith("lakit: torch cannot be loaded (no c10.dll)")


def test_networks_that_do_not_fit_are_one_sentence_with_both_sides(tmp_path):
    state = start()
    buffer = state.config.replay_buffers[0]
    wider = replace(buffer, memory_states=(replace(buffer.memory_states[0], width=3),))
    with launched(tmp_path) as process:
        with Game(
            process.place, replace(state, config=replace(state.config, replay_buffers=(wider,)))
        ).socket:
            assert process.wait(PATIENCE) == 2
        (line,) = process.stdout.read().splitlines()
    assert "the policy takes 5 values; the encoded observation has 3 and the memory 3" in line
    assert not list(tmp_path.iterdir())


@posix_only
def test_ctrl_c_while_it_waits_leaves_nothing_behind(tmp_path):
    with launched(tmp_path) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
        assert process.stdout.read() == "lakit: ended before any training: Ctrl-C\n"
    assert not list(tmp_path.iterdir())


def test_starting_imports_nothing_heavy():
    code = (
        "import sys, lakit.cli.train; print({'torch', 'rich', 'mlflow', 'tensorboard'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_launched_by_the_engine_on_shared_memory_it_ends_with_its_game(tmp_path):
    target = Target((*REFERENCE_TRAINER.command, "--output", tmp_path))
    state = start()
    with TrainerLaunch(target, transport=Transport.SHARED_MEMORY, logging=False, own_parent=True) as launch:
        game = PPORun(open_end(launch, state.config, state.snapshots, timeout_s=PATIENCE))
        assert game.begin()
        assert game.exchange(experience(state.config))
        launch.process.kill_parent()
        (end,) = until(lambda: lines(tmp_path, "end"))
    assert end["reason"] == "the process that launched the trainer has ended"
    assert read_checkpoint(tmp_path).snapshots == tuple(game.end.loaded.snapshots) != state.snapshots


def test_attach_mode_clones_over_shared_memory_with_the_switches_that_it_prints(tmp_path, caplog):
    caplog.set_level("INFO", "lakit")
    state = start(Method.CLONING)
    arguments = ["Training", "SharedMemory", str(tmp_path / "a b"), "-c", "-d", "-n", "2"]
    with Running(None, arguments=arguments) as running:
        pattern = r'ControlsGuid=(\S+) -LearningAgentsConfigPath="(.*)"'
        ((guid, configs),) = until(lambda: re.findall(pattern, caplog.text)[1:])
        settings = f"bUseExternalTrainingProcess on, ControlsGuid {guid}, ConfigPath {configs}"
        until(lambda: settings in caplog.text)
        target = Target(controls_guid=guid, config_path=Path(configs))
        with TrainerLaunch(target, transport=Transport.SHARED_MEMORY, method=Method.CLONING) as launch:
            game = CloningRun(open_end(launch, state.config, state.snapshots, timeout_s=PATIENCE))
            assert game.begin(experience(state.config))
            until(lambda: not game.poll() and not game.training)
            assert game.state is RunState.COMPLETED
            checkpoint = running.outcome().checkpoint
    assert (checkpoint.updates, checkpoint.snapshots) == (13, tuple(game.end.loaded.snapshots))


@pytest.fixture
def parsed(monkeypatch):
    calls = []
    monkeypatch.setattr(train_module, "_train", lambda *call: calls.append(call))
    return lambda *words: (run(["train", *words]), *calls[0])[1:]


@pytest.mark.parametrize(
    "words",
    [
        (),
        ("Training", "-p", "--output", "-m", "train_ppo", "", "Socket", "127.0.0.1:1", "--"),
        ("Training", "SharedMemory", "x", "-g", "-hAAAAAAAAAAAAAAAAAAAA"),
        ("--batch-size", "4"),
        ("-l", "Training", "Socket"),
    ],
)
def test_the_engines_arguments_pass_untouched(parsed, words):
    arguments, options = parsed("--threads=3", "--keep-waiting", "--set", "Seed=1", *words)
    assert (arguments, options.threads, options.settings) == (words, 3, {"Seed": "1"})


def test_each_flag_reaches_the_policy(parsed):
    flags = "--async --max-staleness 2 --gather-deadline 3 --stall-limit 4 --idle-limit 5 --keep-waiting"
    policy = parsed(*flags.split(), "--allow", "192.0.2.7/24", "--limit", "config=1K", "--engine", "5.6")[
        1
    ].session
    assert (policy.lead, policy.gather_deadline, policy.stall_limit, policy.idle_limit) == (2, 3, 4, 5)
    assert (policy.keep_waiting, policy.allow) == (True, (IPv4Network("192.0.2.0/24"),))
    assert (policy.limits.config_bytes, policy.release.name) == (1024, "5.6")


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        ("--set GaeLambda=2", "GaeLambda is 2.0, but must be at most 1"),
        ("--resume nowhere", "there is no checkpoint at nowhere"),
        ("--async --max-staleness 0", "at least 1"),
        ("--allow everyone", "10.0.0.0/24"),
        ("--stall-limit nan", "number of seconds"),
        ("Training Socket 127.0.0.1:0 --threads 2", "lakit's own go before it"),
        ("Training Socket {taken}", "the port is in use"),
        ("--thread 1 Training Socket 127.0.0.1:0", "Did you mean '--threads'"),
        ("@s.yaml", "'@s.yaml' name no transport"),
        pytest.param("--resume /dev/zero", "not a regular file", marks=posix_only),
    ],
)
def test_a_wrong_command_line_is_one_sentence(tmp_path, monkeypatch, capsys, words, sentence):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert run(["train", *words.format(taken=f"127.0.0.1:{taken.getsockname()[1]}").split()]) == 2
    assert sentence in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_without_torch_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert run(["train", "Socket", "127.0.0.1:0"]) == 2
    expected = (
        "lakit: the reference trainer needs torch; in a clone of lakit, run: "
        'pip install -c constraints.txt ".[train]"\n'
    )
    assert capsys.readouterr().err == expected
