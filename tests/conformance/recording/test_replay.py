import json
import socket
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from lakit.artifacts.loading import load_recording
from lakit.artifacts.recording import Recording
from lakit.cli import run
from lakit.codec import (
    RELEASES,
    Experience,
    Method,
    Party,
    Scalar,
    TrainedNetwork,
    Transport,
    decode,
    parse_config,
)
from lakit.codec.config_json import config_document, read_config
from lakit.codec.schemas import actions, observations
from lakit.conformance.recording.recorded_game import RecordedGame
from lakit.conformance.recording.replay import Replay, restore_keys
from lakit.conformance.target import Target
from lakit.engine.game import GameError, build_sample_game, config_as_release
from lakit.transport import Session
from lakit.transport.launch import Launch
from tests.conformance.engine_check.games import ACTION, OBSERVATION, buffer_of, small_game
from tests.conformance.recording.support import (
    CAPTURES,
    ENGINE,
    SAMPLE,
    TRAINER,
    networks,
    nudged,
    opening,
    save,
    streams,
    wire,
)

MINIMAL = ["--timeout", "120", "--", sys.executable, "-m", "lakit.conformance.minimal"]
SOCKET, SHM = Transport


def recorded(path, game, *replies, experience=None):
    buffer = wire(game, experience or buffer_of(game))
    return save(path, (ENGINE, opening(game) + buffer), *((TRAINER, reply) for reply in replies))


def received_by_a_trainer(script, release):
    """The run and the buffers that a trainer which answers with the game's own networks gets."""
    buffers = []

    def train():
        run = session.start()
        for (delivery,) in session:
            buffers.append(delivery.experience)
            session.publish(run.snapshots, 100 + len(buffers))

    with Session(Launch(port=0)) as session:
        thread = threading.Thread(target=train, daemon=True)
        thread.start()
        host, port = session.place.split(":")
        replay = Replay(script, RELEASES[release], timeout_s=120)
        replay.run(Target(connect=(host, int(port))))
        thread.join(120)
        assert not replay.outcome.findings
        return session.start(), buffers


@pytest.mark.parametrize("release", RELEASES)
def test_a_capture_reaches_the_trainer_unchanged_as_any_release(release):
    paths = streams("discrete-stop")
    first, *messages = decode(paths[0].read_bytes(), Party.ENGINE)
    run, buffers = received_by_a_trainer(RecordedGame(load_recording(paths)), release)
    assert run.config.release.name == release
    assert run.snapshots == tuple(message.snapshot for message in messages[:4])
    expected = [replace(m, version=v) for m, v in zip(messages[4:7], (-1, 101, 102), strict=True)]
    if release == "5.5":
        expected = [replace(experience, version=-1, action_modifiers=()) for experience in expected]
    assert buffers == expected
    if release == "5.6":
        assert run.config.document.keys() == json.loads(first.json).keys()
        assert (
            run.config.document["TrainerSettings"].keys() == json.loads(first.json)["TrainerSettings"].keys()
        )


def test_a_5_5_game_gains_modifiers_that_mask_nothing(tmp_path):
    script = RecordedGame(Recording(recorded(tmp_path / "r", small_game("5.5"))))
    _, (experience,) = received_by_a_trainer(script, "5.7")
    assert np.array_equal(experience.action_modifiers, np.zeros((1, 11, ACTION.modifier_size)))


@pytest.mark.parametrize(("source", "target"), [("5.7", "5.7"), ("5.7", "5.5"), ("5.5", "5.6")])
def test_a_studio_s_own_keys_travel_too(source, target):
    def settings(document):
        return document.get("TrainerSettings", document)["PPOSettings"]

    document = config_document(small_game(source).config)
    document["Studio"], document["Networks"][1]["Lod"], settings(document)["Curiosity"] = {"a": [1]}, 2, 0.5
    config = read_config(document)
    written = config_document(config_as_release(config, RELEASES[target]))
    restore_keys(written, config, RELEASES[target])
    assert (written["Studio"], written["Networks"][1]["Lod"]) == ({"a": [1]}, 2)
    assert settings(written)["Curiosity"] == 0.5
    assert parse_config(json.dumps(written)).release.name == target


def test_what_a_release_would_lose_is_named(tmp_path):
    observation = observations.And({"Mood": observations.DiscreteExclusive(2)})
    action = actions.NamedDiscreteExclusive(["Left", "Right"])
    game = build_sample_game(observation, action, settings={"IterationsPerSnapshot": 5})
    script = RecordedGame(Recording(recorded(tmp_path / "r", game)))
    assert script.losses(RELEASES["5.8"], SHM) == []
    assert script.losses(RELEASES["5.6"], SOCKET) == ["the setting IterationsPerSnapshot"]
    assert script.losses(RELEASES["5.5"], SOCKET) == [
        "the action modifiers (first in buffer 1)",
        "the setting IterationsPerSnapshot",
    ]
    with pytest.raises(GameError, match="it has no DiscreteExclusive observation"):
        Replay(script, RELEASES["5.5"])
    older = replace(RELEASES["5.7"], name="older", highest_layer_kind=7)
    with pytest.raises(GameError, match="engine older cannot run this game: it has no ELU layer"):
        Replay(script, older)


def test_a_fork_s_field_is_lost_where_it_does_not_travel(tmp_path):
    stock = RELEASES["5.7"]
    fork = stock.fork("studio").with_layout(stock.layout(Experience).adding("level" / Scalar()))
    game = build_sample_game(OBSERVATION, ACTION, release=fork)
    path = recorded(tmp_path / "r", game, experience=replace(buffer_of(game), extras={"level": 3}))
    script = RecordedGame(Recording(path, release=fork))
    assert script.losses(fork, SOCKET) == []
    assert script.losses(fork, SHM) == script.losses(stock, SOCKET) == ["the level (first in buffer 1)"]


@pytest.mark.parametrize(("tolerance", "code"), [("0.02", 0), ("0.005", 1)])
def test_replies_are_compared_within_the_tolerance(tmp_path, capsys, tolerance, code):
    game = small_game()
    answer = networks(game)
    answer[1] = TrainedNetwork(1, nudged(game.snapshots[1], 0.01), 0)
    path = recorded(tmp_path / "r", game, wire(game, *answer))
    assert run(["replay", str(path), "--tolerance", tolerance, "--json", "-", *MINIMAL]) == code
    result = json.loads(capsys.readouterr().out)
    assert result["exchanges"][0]["distance"] == pytest.approx(0.01, rel=0.01)
    assert ["the critic's" in difference for difference in result["differences"]] == [True] * code


def test_raw_streams_play_over_shared_memory_to_complete(capsys):
    paths = map(str, streams("continuous-memory-complete"))
    assert run(["replay", *paths, "--transport", "shm", "--engine", "5.5", "--json", "-", *MINIMAL]) == 0
    assert [e["answer"] for e in json.loads(capsys.readouterr().out)["exchanges"]] == [
        "set",
        "set",
        "Complete",
    ]


def test_cloning_is_compared_by_its_last_set(tmp_path):
    game = small_game(method=Method.CLONING)
    early = [TrainedNetwork(0, nudged(game.snapshots[0], 1), 0), *networks(game)[1:]]
    path = recorded(tmp_path / "r", game, wire(game, *early, *networks(game)), b"\5")
    assert run(["replay", str(path), "--compare", *MINIMAL]) == 0


@pytest.mark.parametrize(
    ("reply", "requirement"),
    [(lambda w: wire(w, *networks(w)[::-1]), "REPLY-ORDER"), (lambda w: b"\5" * 4, "REPLY-EACH")],
)
def test_a_faulty_trainer_fails(tmp_path, capsys, reply, requirement):
    def serve():
        with server.accept()[0] as connection:
            connection.sendall(reply(game))
            while connection.recv(1 << 16):
                pass

    game = small_game()
    path = recorded(tmp_path / "r", game, wire(game, *networks(game)))
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        assert run(["replay", str(path), "--connect", f"127.0.0.1:{server.getsockname()[1]}"]) == 1
    assert f"FAIL {requirement}" in capsys.readouterr().out


def test_a_damaged_recording_plays_what_is_left(tmp_path, capsys):
    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:-30])
    assert run(["replay", str(tmp_path / "cut"), *MINIMAL]) == 0
    printed = capsys.readouterr()
    assert "playing only what comes before this: the recording is cut off" in printed.err
    assert "the rest of the recording could not be played" in printed.out.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.lakit"], "cannot read missing.lakit"),
        ([__file__], "this is not a config, a recording"),
        ([SAMPLE, "python", "train.py"], "put -- before"),
        ([SAMPLE, "--connection", "2"], "no connection 2"),
        ([SAMPLE, "--tolerance", "nan"], "--tolerance needs a number"),
        ([SAMPLE, "--json", SAMPLE], "would overwrite"),
        ([streams("discrete-stop")[0], "--compare"], "nothing to compare with"),
        ([CAPTURES / "discrete-stop", "--recorded-as", "5.5"], "try --recorded-as 5.6"),
    ],
)
def test_bad_input(capsys, arguments, words):
    assert run(["replay", *map(str, arguments), *MINIMAL]) == 2
    assert words in capsys.readouterr().err


def of_5_8(method):
    schemas = observations.Continuous(2), actions.Continuous(1)
    return build_sample_game(*schemas, release=RELEASES["5.8"], method=method, memory=3)


@pytest.mark.parametrize("transport", Transport)
def test_flow_matching_is_replayed_only_as_5_8(tmp_path, capsys, transport):
    game = of_5_8(Method.FLOW)
    path = str(recorded(tmp_path / "r", game, wire(game, *networks(game)), b"\5"))
    assert run(["replay", path, "--transport", transport.value, "--compare", *MINIMAL]) == 0
    assert run(["replay", path, "--engine", "5.7", *MINIMAL]) == 2
    assert "it has no FlowMatching" in capsys.readouterr().err


def test_cloning_moves_between_releases_with_its_memory(tmp_path):
    script = RecordedGame(Recording(recorded(tmp_path / "r", of_5_8(Method.CLONING))))
    assert script.losses(RELEASES["5.6"], SOCKET) == []
    assert (
        config_document(config_as_release(script.config, RELEASES["5.6"]))["TrainerSettings"][
            "MemoryStateNum"
        ]
        == 3
    )


def test_inspect_warns_of_a_mask_that_leaves_one_option(tmp_path, capsys):
    game = build_sample_game(observations.Continuous(2), actions.And({"Jump": actions.DiscreteExclusive(2)}))
    buffer = buffer_of(game)
    buffer.action_modifiers[0][0] = 1, 1, 1, 0
    run(["inspect", str(recorded(tmp_path / "r", game, wire(game, *networks(game)), experience=buffer))])
    assert "the action Jump is left with one option" in capsys.readouterr().out
