"""The commands try what the example forks add to the protocol."""

import contextlib
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from lakit.artifacts.recording import Kind, Record
from lakit.cli import run
from lakit.codec import Snapshot, build_snapshot
from lakit.codec.forks import find_release, with_fork_values
from lakit.codec.snapshot import Layer
from lakit.conformance.recording.writing import heading
from lakit.engine.game import build_sample_game
from lakit.transport import Session, SessionOptions
from tests.conformance.engine_check.games import ACTION, OBSERVATION, buffer_of
from tests.conformance.recording.support import file_of, opening, wire
from tests.conformance.reports.building import check_run
from tests.paths import ROOT

FIELDS, HANDSHAKE = "studio_fork:STUDIO", "handshake_fork:STUDIO"
PLAY = ["play", "cartpole", "--memory", "0", "--steps", "40", "--iterations", "2"]


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "examples")])


@contextlib.contextmanager
def trainer(release, version_step=1):
    """Yields the option that connects to it, and the extras of each run and buffer that it gets."""
    seen = []

    def echo():
        if game := session.start():
            seen.append(game.extras)
            for number, (delivery,) in enumerate(session):
                seen.append(delivery.experience.extras)
                session.publish(game.snapshots, number * version_step)

    options = SessionOptions(release=release, keep_waiting=True, linger=0)
    with Session(["Socket", "127.0.0.1:0"], options) as session:
        learner = threading.Thread(target=echo)
        learner.start()
        try:
            yield ["--connect", session.place], seen
        finally:
            session.interrupt()
            learner.join()


def check(case, connect):
    return run(["check", "--engine", HANDSHAKE, "--only", case, "--strict", *connect])


def test_a_trainer_that_does_not_know_a_new_message_fails():
    with trainer(None) as (connect, seen):
        assert check("reply.each", connect) == 1 and seen == []


def test_a_trainer_that_knows_the_fork_answers_its_handshake():
    with trainer(find_release(HANDSHAKE)) as (connect, seen):
        assert check("reply.each", connect) == 0
    assert seen[0]["Hello"].extras == {"build": 4711}


def test_a_missing_answer_is_named(capsys, monkeypatch):
    fork = find_release(HANDSHAKE)
    silent = replace(fork, layouts=fork.layouts[:-1])
    with trainer(silent) as (connect, _):
        assert run([*PLAY, "--engine", HANDSHAKE, "--timeout", "0.2", *connect]) == 1
    assert "Welcome in answer to Hello" in "".join(capsys.readouterr())


@pytest.mark.parametrize(("version_step", "code"), [(1, 0), (0, 1)])
def test_a_forks_own_case_runs(capsys, version_step, code):
    with trainer(find_release(HANDSHAKE), version_step) as (connect, _):
        assert check("studio.*", connect) == code
    assert ("the versions went from" in capsys.readouterr().out) == bool(code)


def test_new_fields_carry_values_that_vary():
    with trainer(find_release(FIELDS)) as (connect, seen):
        assert run([*PLAY, "--engine", FIELDS, *connect]) == 0
    _, first, second = seen
    assert 0 != first["level_id"] != second["level_id"] and first["difficulty"].all()


def test_inspect_reads_a_forks_layer_kind(tmp_path, capsys):
    (swish,) = find_release(HANDSHAKE).added_layer_kinds
    (tmp_path / "a.bin").write_bytes(build_snapshot(Snapshot.of(Layer(swish, {"Size": 1, "Beta": [1]}))))
    assert run(["inspect", "a.bin"]) == 2
    assert run(["inspect", "a.bin", "--engine", HANDSHAKE]) == 0 and "Swish" in capsys.readouterr().out


def recording(path, fork, name):
    """Two buffers of a game of `fork`, in a recording whose heading gives the engine as `name`."""
    game = build_sample_game(OBSERVATION, ACTION, release=find_release(fork))
    sent = with_fork_values(buffer_of(game), game.config, np.random.default_rng(0))
    sent = replace(sent, extras={**sent.extras, "level_id": 0})
    data = opening(game) + wire(game, sent, sent)
    records = [Record(Kind.BEGIN, data=heading(name)), Record(Kind.OPEN, 1), Record(Kind.DATA, 1, data=data)]
    path.write_bytes(file_of([*records, Record(Kind.END)]))
    return str(path)


def test_a_forks_recording_is_read_as_that_fork_or_not_at_all(tmp_path, capsys):
    path = recording(tmp_path / "f.lakit", FIELDS, "studio")
    with trainer(find_release(FIELDS)) as (connect, seen):
        for command in (["inspect", path], ["replay", path, *connect]):
            assert run(command) == 2 and "with the fork 'studio'" in capsys.readouterr().err
        assert run(["replay", path, "--engine", FIELDS, *connect]) == 0
    assert [extras["level_id"] for extras in seen[1:]] == [0, 0]


def test_a_misread_buffer_is_not_replayed(tmp_path):
    with trainer(None) as (connect, seen):
        assert run(["replay", recording(tmp_path / "f.lakit", FIELDS, None), *connect]) == 2
    assert seen == []


def test_skipping_a_forks_case_leaves_the_other_engines_in_the_check():
    assert list(check_run(engine=("5.6", HANDSHAKE), skip="studio.*").checks) == ["5.6", HANDSHAKE]
