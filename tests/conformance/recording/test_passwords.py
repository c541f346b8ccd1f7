"""People attach recordings to bug reports, so a game's MLflow password stays out of them."""

import json
import socket

import pytest

from lakit.artifacts.recording import Kind, Record, Recording
from lakit.cli import run
from lakit.codec import decode
from lakit.conformance.recording.recorded_game import RecordedGame
from lakit.conformance.recording.writing import without_passwords
from tests.conformance.engine_check.games import buffer_of, small_game
from tests.conformance.recording.support import ENGINE, networks, opening, save, wire
from tests.conformance.recording.test_proxy import PATIENCE_S, listener, recorder, take
from tests.conformance.recording.test_replay import received_by_a_trainer

ADDRESS, SECRET_ADDRESS = "http://127.0.0.1:1/é", "http://ann:hunter2@127.0.0.1:1/é?token=hunter2"
SETTINGS = {"UseMLflow": True, "MLflowTrackingUri": SECRET_ADDRESS}


def stored(*reads):
    records = (Record(Kind.DATA, 1, 0.0, ENGINE, data) for data in reads)
    return b"".join(record.data for record in without_passwords(records))


def test_the_trainer_gets_the_password_and_the_recording_replays_without_it(tmp_path):
    game, path = small_game().varied(SETTINGS, ()), tmp_path / "run.lakit"
    sent, answer = opening(game) + wire(game, buffer_of(game)), wire(game, *networks(game))
    with (
        listener() as server,
        recorder(path, "--connect", f"127.0.0.1:{server.getsockname()[1]}") as (process, port),
    ):
        with socket.create_connection(("127.0.0.1", port)) as engine, server.accept()[0] as trainer:
            engine.sendall(sent)
            assert take(trainer, len(sent)) == sent and b"hunter2" in sent
            trainer.sendall(answer)
            take(engine, len(answer))
            engine.sendall(b"\6")
            take(trainer, 1)
        said = "".join(process.communicate(timeout=PATIENCE_S))
    assert "1 buffer, 1 set" in said and "ENGINE-" not in said and "hunter2" not in said
    assert b"hunter2" not in path.read_bytes()
    replayed, buffers = received_by_a_trainer(RecordedGame(Recording(path)), "5.7")
    assert (replayed.snapshots, buffers) == (game.snapshots, [buffer_of(game)])
    assert (replayed.config.options.mlflow_tracking_uri, replayed.config.options.use_mlflow) == (
        ADDRESS,
        False,
    )


@pytest.mark.parametrize("release", ["5.6", "5.7", "5.8"])
def test_only_the_address_changes(release):
    sent = opening(small_game(release).varied(SETTINGS, ()))
    (config, *rest), (real, *others) = decode(stored(sent), ENGINE), decode(sent, ENGINE)
    assert (len(config.json), rest) == (len(real.json), others)
    assert json.loads(config.json) == json.loads(real.json.decode().replace(SECRET_ADDRESS, ADDRESS))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("written", [SECRET_ADDRESS, r"http:\/\/ann:\"hunter2\\\u0040127.0.0.1:1\/\u00e9"])
def test_it_is_hidden_for_every_team_wherever_the_reads_are_cut(encoding, written):
    config = f'{{"MLflowTrackingUri" :\r\n\t"{written}", "Seed": 1}}'.encode(encoding)
    kept = stored(config)
    assert json.loads(kept) == {"MLflowTrackingUri": ADDRESS, "Seed": 1} and len(kept) == len(config)
    sent, expected = config + b"\xffnonsense" + config, kept + b"\xffnonsense" + kept
    assert {stored(sent[:at], sent[at:]) for at in range(len(sent))} == {expected}
    assert stored(*(bytes([byte]) for byte in sent)) == expected


@pytest.mark.parametrize("rest", [b"", b'\xff\0"', bytes(1 << 17)], ids=["nothing", "binary", "no quote"])
def test_an_address_that_is_cut_off_is_not_stored(rest):
    assert b"hunter" not in stored(b'{"MLflowTrackingUri": "http://ann:hunter', rest)


@pytest.mark.parametrize("value", [b'""', rb'"file:\/\/\/C:\/runs"', b"null"])
def test_a_value_without_secrets_is_stored_as_it_came(value):
    sent = b'{"MLflowTrackingUri": ' + value + b"}"
    assert stored(sent) == sent


def test_a_capture_of_an_older_recording_lacks_it_too(tmp_path):
    game = small_game().varied(SETTINGS, ())
    path = save(tmp_path / "old.lakit", (ENGINE, opening(game)))
    run(["inspect", str(path), "--pcap", str(tmp_path / "run.pcap")])
    captured = (tmp_path / "run.pcap").read_bytes()
    assert ADDRESS.encode() in captured and b"hunter2" not in captured
