"""What a session does for the process of somebody's own trainer."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from lakit.codec import RELEASES, Transport
from lakit.conformance.launch import TrainerLaunch
from lakit.engine.stand_in.runs import PPORun, RunState
from tests.stand_in import open_end
from tests.transport.attaching import attach_arguments, target_with
from tests.transport.scripted import buffer, world

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals or sessions")
TRAINER = [sys.executable, str(Path(__file__).with_name("own_trainer.py"))]


@contextlib.contextmanager
def waiting_game(deed, transport, folder, release="5.6"):
    """The trainer's process, the game, and the exchange in which the game is blocked."""
    sample = world(release=RELEASES[release])
    command = [*TRAINER, deed, *attach_arguments(transport, folder)]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        stack.callback(process.kill)
        target = target_with(json.loads(process.stdout.readline()))
        launch = stack.enter_context(TrainerLaunch(target, sample.config.release, transport))
        game = PPORun(open_end(launch, sample.config, sample.snapshots, max_wait_s=9))
        assert game.begin()
        exchange = stack.enter_context(ThreadPoolExecutor(1)).submit(game.exchange, buffer(world=sample))
        assert process.stdout.readline().strip() == b"gathered"
        yield process, game, exchange
        game.stop()
        process.wait(60)


@posix_only
@pytest.mark.parametrize("transport", Transport)
@pytest.mark.parametrize(("deed", "code"), [("raise", 1), ("SIGINT", -2), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_its_game_gets_complete_even_if_it_never_closes_the_session(deed, code, transport, tmp_path):
    with waiting_game(deed, transport, tmp_path) as (process, game, exchange):
        if deed.startswith("SIG"):
            process.send_signal(signal.Signals[deed])
        assert (exchange.result(), game.state, process.wait(60)) == (False, RunState.COMPLETED, code)


@pytest.mark.slow
def test_a_55_game_is_pinged_while_the_learner_holds_the_interpreters_lock(tmp_path):
    with waiting_game("hog", Transport.SOCKET, tmp_path, "5.5") as (process, game, exchange):
        *_, pinger = psutil.Process(process.pid).children(recursive=True)
        assert exchange.result(), game.reason
    assert not pinger.is_running()


@pytest.mark.slow
@posix_only
def test_time_for_which_the_trainer_was_suspended_is_no_stall(tmp_path):
    with waiting_game("sleep", Transport.SOCKET, tmp_path) as (process, game, exchange):
        process.send_signal(signal.SIGSTOP)
        time.sleep(3.5)
        process.send_signal(signal.SIGCONT)
        process.stdin.close()
        assert exchange.result(), game.state


@posix_only
def test_a_trainer_whose_launcher_died_before_it_was_up_ends():
    trainer = [sys.executable, "-m", "lakit.conformance.minimal", "Run", "-p", ".", "Socket", "127.0.0.1:0"]
    launcher = ["sh", "-c", '"$@" & echo $!', "sh", *trainer]
    with subprocess.Popen(
        launcher, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as sh:
        try:
            assert b"the process that launched the trainer has ended" in sh.communicate(timeout=60)[1]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(sh.pid, signal.SIGKILL)
