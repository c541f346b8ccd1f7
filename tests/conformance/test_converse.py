"""What every command that talks to a trainer does alike, since they share `converse` and the probe."""

import json
import selectors
import socket
import threading
from dataclasses import replace

import pytest

from lakit.artifacts.recording import Recording
from lakit.cli import run
from lakit.conformance.converse import converse, open_conversation
from lakit.conformance.recording.recorded_game import RecordedGame
from lakit.conformance.recording.replay import Replay
from lakit.conformance.target import Target
from lakit.engine.agents import prepare
from tests.conformance.playing.test_command import faulty
from tests.conformance.recording.support import SAMPLE

GAME = prepare("memory", steps=50).game
PLAY = ["play", "memory", "--steps", "20", "--iterations", "1", "--timeout", "120"]
REPLAY = ["replay", str(SAMPLE), "--timeout", "120"]


def test_a_conversation_gives_its_events_and_findings():
    outcome = converse(Target(faulty("hash")), GAME, lambda probe: probe.exchange(), keep_log=True)
    assert (list(outcome.findings), outcome.buffers, outcome.sets) == (["REPLY-HASH"], 1, 1)
    assert {"Started", "Connected", "Data"} <= {type(event).__name__ for _, event in outcome.events}


@pytest.mark.parametrize("command", [PLAY, REPLAY], ids=["play", "replay"])
@pytest.mark.parametrize(("fault", "words"), [("refuses", "cannot resume"), ("dies-on-stop", "cannot save")])
def test_a_launched_trainers_failure_is_the_last_line(capsys, command, fault, words):
    assert run([*command, "--", *faulty(fault)]) == 1
    printed = capsys.readouterr()
    last_line = (printed.err or printed.out).splitlines()[-1]
    assert f"the trainer exited with code 1: {words}" in last_line


def test_a_refusal_has_one_effect_in_every_command(tmp_path):
    check = ["check", "--only", "reply.each", "--transport", "socket"]
    effects = []
    for command in (PLAY, REPLAY, check):
        assert run([*command, "--json", str(tmp_path / "out"), "--", *faulty("refuses")]) == 1
        document = json.loads((tmp_path / "out").read_text())
        effects.append("training ends" in json.dumps(document) and "crashes" not in json.dumps(document))
    assert effects == [True] * 3


def test_a_refusal_that_comes_while_the_game_plays_freezes_nothing():
    def play_on(probe):
        probe.begin()
        probe.listen(120)

    outcome = converse(Target(faulty("refuses-early")), GAME, play_on)
    assert outcome.fatal.consequence == "training ends"


def test_a_trainer_that_waited_after_an_unread_complete_is_not_said_to_have_raced():
    def play_for_long(probe):
        probe.begin()
        probe.launch.process.wait(120)
        probe.exchange()

    outcome = converse(Target(faulty("refuses-and-lingers")), GAME, play_for_long)
    assert list(outcome.findings) == ["REPLY-EACH"]


def test_a_longer_timeout_does_not_excuse_a_silence_in_a_replay():
    recorded = RecordedGame(Recording(SAMPLE))
    stock = recorded.config.release
    hasty = replace(stock.fork("hasty"), timing=replace(stock.timing, signal_timeout_s=1e-9))
    replay = Replay(recorded, hasty, timeout_s=120)
    replay.run(Target(faulty("pauses")))
    assert (len(replay.exchanges), replay.passed()) == (recorded.buffers, False)
    assert list(replay.outcome.findings) == ["TIME-SILENCE"]


def test_an_attached_trainer_gets_stop_when_the_conversation_breaks_off():
    def serve():
        with server.accept()[0] as connection:
            connection.sendall(b"\x63")
            received.extend(iter(lambda: connection.recv(1 << 16), b""))

    received = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        outcome = converse(Target(connect=server.getsockname()), GAME, lambda probe: probe.exchange())
        thread.join(120)
    assert outcome.fatal and received[-1].endswith(b"\6")


def test_a_short_wait_does_not_use_a_select_that_ends_only_on_windows_ticks(monkeypatch):
    def coarse(selector, timeout):
        timeouts.append(timeout)
        return select(selector, timeout)

    timeouts, select = [], selectors.SelectSelector.select
    monkeypatch.setattr("lakit.transport.clock.SELECT_TICK_S", 0.016)
    monkeypatch.setattr(selectors.SelectSelector, "select", coarse)
    with open_conversation(Target(faulty("halves")), GAME) as probe:
        probe.exchange()
    assert 0 in timeouts and not any(0 < timeout < 0.016 for timeout in timeouts)
