import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from lakit.cli import train
from lakit.codec import (
    Complete,
    ConfigMessage,
    InitialNetwork,
    Ping,
    ProtocolError,
    Stop,
    TrainedNetwork,
    encode,
)
from lakit.codec.config_json import build_config
from lakit.processes.tree import is_alive
from lakit.reference_trainer import Options, games
from lakit.reference_trainer.games import GameCopies
from lakit.transport import Cause, LaunchError, Session, SessionOptions
from lakit.transport.launch import EXTERNAL, parse_launch
from tests.reference_trainer.support import PATIENCE, experience, start, until

ANY_PORT = ("Training", "Socket", "127.0.0.1:0")
join_words = subprocess.list2cmdline if sys.platform == "win32" else shlex.join


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(games, "_LOOK_S", 0.02)
    monkeypatch.setattr(games, "_RETRY_S", 0.01)


class Fake:
    def __init__(self, folder):
        self.folder, state = folder / "my game", start()
        self.folder.mkdir()
        networks = list(enumerate(state.snapshots))
        for name, messages in {
            "opening": [ConfigMessage(build_config(state.config)), *(InitialNetwork(*n) for n in networks)],
            "buffer": [experience(state.config)],
            "answer": [TrainedNetwork(*n, 0) for n in networks],
            "ping": [Ping()],
            "complete": [Complete()],
            "stop": [Stop()],
        }.items():
            (self.folder / name).write_bytes(b"".join(p for m in messages for p in encode(m, state.config)))

    def command(self, plan, *words):
        script = Path(__file__).with_name("fake_game.py")
        return join_words([sys.executable, "-S", str(script), str(self.folder), plan, *words])

    @property
    def starts(self):
        path = self.folder / "starts"
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []

    def living(self):
        found = []
        for each in self.starts:
            with contextlib.suppress(psutil.Error):
                found += filter(is_alive, [psutil.Process(each["pid"])])
        return found


@pytest.fixture
def fake(tmp_path):
    return Fake(tmp_path)


@contextlib.contextmanager
def running(fake, plan, *words, arguments=ANY_PORT, before_answer=bool, **choices):
    """A session that answers with the networks that it got. Gives it, and who sent each buffer."""
    options, senders = Options(game=fake.command(plan, *words), **choices), []
    copies = GameCopies(options.game, parse_launch(arguments), options)

    def answer():
        for deliveries in session:
            before_answer()
            senders.extend(delivery.game for delivery in deliveries)
            session.publish(deliveries[0].played_by.snapshots, 0)

    with Session(copies.launch, copies.session_options(options.session)) as session:
        with contextlib.closing(copies):
            copies.start(session, fake.folder)
            (learner := threading.Thread(target=answer, daemon=True)).start()
            yield session, senders
        learner.join(PATIENCE)
    assert not fake.living()


def test_each_copy_gets_the_switches_a_name_and_a_log(fake):
    with running(fake, "join,play", "seed={index}", games=2) as (session, senders):
        until(lambda: set(senders) == {"game 1", "game 2"})
        switches = [
            EXTERNAL,
            "-LearningAgentsIpAddress=127.0.0.1",
            f"-LearningAgentsPort={session.place[10:]}",
        ]
    assert sorted(each["words"] for each in fake.starts) == [["seed=1", *switches], ["seed=2", *switches]]
    assert all("step play" in (fake.folder / f"GameLogs/game-{n}.log").read_text() for n in (1, 2))


@pytest.mark.parametrize(
    ("words", "filled"),
    [
        ("{address}", "127.0.0.1:PORT"),
        ("{address}:{port}", "127.0.0.1:PORT"),
        ("-ip={address} {other} $HOME;* -port={port}", "-ip=127.0.0.1 {other} $HOME;* -port=PORT"),
    ],
)
def test_a_command_with_placeholders_gets_nothing_appended(fake, words, filled):
    with running(fake, "join,play", *words.split()) as (session, senders):
        until(lambda: senders)
        assert fake.starts[0]["words"] == filled.replace("PORT", session.place[10:]).split()


def test_each_copy_gets_a_slot_of_shared_memory(fake):
    arguments = ["Training", "SharedMemory", str(fake.folder), "-c"]
    with running(fake, "600", arguments=arguments, games=2) as (session, _):
        until(lambda: len(fake.starts) == 2)
        assert sorted(each["words"] for each in fake.starts) == sorted(session.game_switches)


@pytest.mark.slow
def test_a_copy_that_dies_on_shared_memory_is_replaced_in_its_slot(fake):
    arguments = ["Training", "SharedMemory", str(fake.folder), "-c"]
    with running(fake, "shared-memory", arguments=arguments) as (session, senders):
        until(lambda: len(senders) > 2)
        fake.living()[0].kill()
        until(lambda: session.tally.joined == 2)
        before = len(senders)
        until(lambda: len(senders) > before + 2)
    assert (len(fake.starts), set(senders)) == (2, {"game 1"})


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("crash", "exited with code 3"),
        ("600", "has sent nothing for"),
        ("work600", "has sent nothing for"),
        ("stop,600", "has sent nothing for"),
        pytest.param("0", "exited with code 0", marks=pytest.mark.slow),
        pytest.param("hang-up,600", "lost its connection", marks=pytest.mark.slow),
    ],
)
def test_a_copy_that_fails_is_replaced(fake, caplog, fault, said):
    limit = 0.3 if "nothing" in said else PATIENCE
    with running(fake, f"join,buffer,buffer,{fault};join,play", hang_limit=limit) as (_, senders):
        until(lambda: len(senders) > 2)
        assert fake.starts[0]["pid"] not in [process.pid for process in fake.living()]
    assert f"game 1 {said}" in caplog.text
    assert set(senders) == {"game 1"}


@pytest.mark.parametrize("launcher", ["child", "detach"])
def test_a_launchers_child_counts_as_the_copy(fake, launcher):
    plan = f"{launcher};join,buffer,buffer,600;{launcher};join,play"
    with running(fake, plan, hang_limit=0.3) as (_, senders):
        until(lambda: len(senders) > 2)
    assert set(senders) == {"game 1"}


@pytest.mark.slow
def test_neither_loading_nor_waiting_for_the_trainer_is_a_hang(fake, monkeypatch):
    monkeypatch.setattr(games, "_SLOWNESS", 0)
    plan, slow = "1.5,join,buffer,buffer,stop", lambda: threading.Event().wait(1.5)
    with running(fake, plan, hang_limit=1, before_answer=slow) as (session, senders):
        until(lambda: len(senders) == 2)
        assert len(fake.starts) == 1
        assert until(lambda: session.ending).cause is Cause.STOPPED


def test_a_game_whose_buffers_take_long_is_given_longer(fake):
    with running(fake, "join,0.6,buffer,0.6,buffer,0.6,buffer,stop", hang_limit=0.1) as (session, senders):
        assert until(lambda: session.ending).cause is Cause.STOPPED
    assert (len(fake.starts), len(senders)) == (1, 3)


@pytest.mark.slow
def test_a_first_start_may_take_any_time_while_the_copy_is_busy(fake):
    with running(fake, "work2.5,join,play", session=SessionOptions(idle_limit=1)) as (_, senders):
        until(lambda: senders)
        assert len(fake.starts) == 1


@pytest.mark.parametrize("plan", ["crash", "join,crash", "join,buffer,crash", "join,stop,600", "600"])
def test_a_copy_that_keeps_failing_at_its_start_ends_the_run(fake, caplog, monkeypatch, plan):
    monkeypatch.setattr(games, "_EXIT_S", 0.2)
    limit = 0.3 if plan == "600" else PATIENCE
    with running(fake, plan, session=SessionOptions(idle_limit=limit)) as (session, _):
        ending = until(lambda: session.ending)
    assert ending.cause is Cause.CRASHED
    assert "game 1 failed at its start 3 times in a row" in ending.reason
    assert "crash" not in plan or "game 1 said: step crash" in caplog.text


def test_a_start_that_is_slow_to_fail_gets_fewer_tries(fake, monkeypatch):
    monkeypatch.setattr(games, "_MINUTE_S", 0.5)
    with running(fake, "0.2,crash") as (session, _):
        assert "2 times in a row" in until(lambda: session.ending).reason


def test_a_copy_that_is_refused_ends_the_run_with_the_reason(fake):
    def refuse(game, limits):
        raise ProtocolError("not this one")

    with running(fake, "join,600", session=SessionOptions(admit=refuse)) as (session, _):
        assert "was refused: not this one" in until(lambda: session.ending).reason


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--game", "no-such-game -nullrhi"], "no such program"),
        (["--game", " "], "is not a command"),
        (["--games", "2"], "--games needs --game"),
        (["--game", f"{sys.executable} {{port}}", "T", "SharedMemory", "x", "-c"], "has no {address}"),
    ],
)
def test_a_bad_command_is_refused_at_once(words, said):
    result = CliRunner().invoke(train.command, words)
    assert result.exit_code == 2
    assert said in result.output


def test_a_trainer_that_a_game_has_launched_starts_no_games():
    launch = parse_launch(["T", "-p", ".", "Socket", "127.0.0.1:0", "."])
    with pytest.raises(LaunchError, match="started by hand"):
        GameCopies(sys.executable, launch, Options())


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["complete", "kill", "failure"])
def test_however_the_trainer_ends_it_has_saved_and_leaves_no_game(fake, tmp_path, ending):
    plan = {"complete": "child;join,play", "kill": "child;join,buffer,600", "failure": "join,crash"}[ending]
    words = ["--game", fake.command(plan), "--output", str(tmp_path / "run"), "--set", "IterationNum=6"]
    command = [sys.executable, "-m", "lakit", "train", "--threads", "1", *words, *ANY_PORT]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        if ending == "kill":
            until((tmp_path / "run/checkpoint.zip").exists)
            os.kill(trainer.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        said = trainer.communicate(timeout=PATIENCE)[1]
    until(lambda: not fake.living())
    assert (tmp_path / "run/checkpoint.zip").exists()
    if ending != "kill":
        assert (trainer.returncode, "game 1 said: step crash" in said) == (ending == "failure",) * 2
