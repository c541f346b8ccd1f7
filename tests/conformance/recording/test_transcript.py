import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from lakit.artifacts.recording import Kind
from lakit.cli import run
from lakit.codec import RELEASES, Method, TrainedNetwork
from tests.conformance.engine_check.games import buffer_of, small_game
from tests.conformance.recording.support import (
    ENGINE,
    SAMPLE,
    TRAINER,
    findings,
    networks,
    nudged,
    opening,
    save,
    streams,
    wire,
)

GAME = small_game()
BEGIN = (ENGINE, opening(GAME))
STOP, PING, COMPLETE = (ENGINE, b"\6"), (TRAINER, b"\7"), (TRAINER, b"\5")
NETWORKS = networks(GAME)
POLICY = GAME.snapshots[0]


def buffer(version=-1, **changes):
    return ENGINE, wire(GAME, replace(buffer_of(GAME), version=version, **changes))


def sends(*messages, release=None):
    return TRAINER, wire(GAME, *messages, release=release)


def answer(version=0):
    return sends(*networks(GAME, version))


def with_policy(snapshot):
    return sends(TrainedNetwork(0, snapshot, 0), *NETWORKS[1:])


SET = answer()[1]
FIRST = 9 + len(POLICY)

SOUND = {
    "stop": [buffer(), PING, 0.5, answer(3), 100.0, buffer(3), answer(4), STOP, (ENGINE, Kind.CLOSE)],
    "complete": [buffer(), *[COMPLETE] * 4, 20.0, (ENGINE, Kind.CLOSE)],
    "one complete and a close": [buffer(), COMPLETE, (TRAINER, Kind.CLOSE), 20.0, (ENGINE, Kind.CLOSE)],
    "a long update with pings": [buffer(), *[1.0, PING] * 20, answer(), STOP],
    "stop inside a set": [buffer(), (TRAINER, SET[:50]), STOP, (TRAINER, Kind.CLOSE)],
    "recording ends inside a buffer": [(ENGINE, buffer()[1][:50])],
}

FAULTY = {
    "REPLY-ORDER": [buffer(), sends(NETWORKS[1], NETWORKS[0])],
    "REPLY-LENGTH": [buffer(), (TRAINER, SET[: FIRST - 8] + SET[FIRST:])],
    "REPLY-HEADER": [buffer(), with_policy(b"oops" + POLICY[4:])],
    "REPLY-HASH": [buffer(), with_policy(POLICY[:16] + b"oops" + POLICY[20:])],
    "REPLY-FINITE": [buffer(), sends(NETWORKS[0], TrainedNetwork(1, nudged(GAME.snapshots[1], np.nan), 0))],
    "REPLY-VERSION": [buffer(), answer(5), buffer(5), answer(4)],
    "REPLY-ONCE": [buffer(), answer(), answer(1), buffer(1)],
    "REPLY-EACH": [buffer(), (TRAINER, Kind.RESET)],
    "SOCK-SIGNALS": [buffer(), (TRAINER, b"\n"), answer()],
    "SOCK-PING-BETWEEN": [buffer(), (TRAINER, SET[:200]), PING, (TRAINER, SET[200:])],
    "SOCK-PING-WAITING": [PING, buffer(), answer()],
    "SOCK-PING-FLOOD SOCK-PING-WAITING": [buffer(), answer(), (TRAINER, b"\7" * 600)],
    "SOCK-SET-WHOLE": [buffer(), sends(NETWORKS[0]), 0.1, sends(*NETWORKS[1:])],
    "SOCK-QUEUE REPLY-ONCE": [buffer(), answer(), sends(NETWORKS[0]), 0.1, sends(*NETWORKS[1:])],
    "TIME-SILENCE ENGINE-STOP": [buffer(), 10.5, (ENGINE, Kind.CLOSE)],
    "TIME-PING": [buffer(), 3.0, answer()],
    "END-BETWEEN-SETS": [buffer(), sends(NETWORKS[0]), COMPLETE],
    "END-LAST-WORD": [buffer(), COMPLETE, PING],
    "END-RELEASE": [buffer(), COMPLETE, 30.0, (ENGINE, Kind.CLOSE)],
    "LAUNCH-READY": [(TRAINER, Kind.UNREACHABLE)],
    "ENGINE-VERSION": [buffer(), answer(3), buffer(3), answer(4), buffer(3)],
    "ENGINE-WAITS": [buffer(), buffer()],
    "ENGINE-COMPLETE": [buffer(), *[COMPLETE] * 4, buffer()],
    "ENGINE-STOP": [buffer(), answer(), (ENGINE, Kind.CLOSE), (TRAINER, Kind.CLOSE)],
    "ENGINE-ORDER": [STOP, buffer()],
    "ENGINE-SIZES ENGINE-STOP": [(ENGINE, buffer()[1][:-1]), (ENGINE, Kind.CLOSE)],
    "ENGINE-EPISODES": [buffer(starts=np.int32([0, 1, 2]))],
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_conversation_has_no_findings(tmp_path, name):
    assert findings(save(tmp_path / "r", BEGIN, *SOUND[name])) == {}


@pytest.mark.parametrize("broken", FAULTY)
def test_a_fault_is_found_under_its_requirement(tmp_path, broken):
    assert findings(save(tmp_path / "r", BEGIN, *FAULTY[broken])).keys() == set(broken.split())


@pytest.mark.parametrize(("before", "broken"), [([], {"REPLY-EACH"}), ([buffer(), answer(-1)], set())])
def test_a_launched_trainer_may_end_early_once_it_has_sent_a_set(tmp_path, before, broken):
    path = save(tmp_path / "r", BEGIN, *before, *SOUND["complete"], launched=True)
    assert findings(path).keys() == broken


def test_an_answer_before_the_end_of_its_buffer_is_no_second_answer(tmp_path):
    data = buffer()[1]
    events = [(ENGINE, data[:-8]), answer(), (TRAINER, Kind.CLOSE)]
    assert findings(save(tmp_path / "r", BEGIN, *events)).keys() == {"REPLY-EACH"}


def test_a_config_out_of_its_place_is_one_finding(tmp_path):
    other = small_game(method=Method.CLONING)
    again = (ENGINE, opening(other) + wire(other, buffer_of(other)))
    assert findings(save(tmp_path / "a", STOP, BEGIN, buffer())).keys() == {"ENGINE-ORDER"}
    assert findings(save(tmp_path / "b", BEGIN, again, answer())).keys() == {"ENGINE-ORDER"}


def test_it_does_not_matter_how_the_bytes_were_split(tmp_path):
    events = [BEGIN, buffer(), answer(3), buffer(2)]
    crumbs = [(party, data[at : at + 7]) for party, data in events for at in range(0, len(data), 7)]
    assert findings(save(tmp_path / "a", *crumbs)) == findings(save(tmp_path / "b", *events)) != {}


def test_cloning_sets_come_unasked_and_at_leisure(tmp_path):
    game = small_game(method=Method.CLONING)
    sets = [(TRAINER, wire(game, *networks(game, version))) for version in (1, 2)]
    begin = (ENGINE, opening(game) + wire(game, buffer_of(game)))
    assert findings(save(tmp_path / "r", begin, 60.0, *sets, COMPLETE, 60.0, (ENGINE, Kind.CLOSE))) == {}


def test_a_trainer_with_5_5_framing_is_recognised(tmp_path):
    found = findings(save(tmp_path / "r", BEGIN, buffer(), PING, sends(*NETWORKS, release=RELEASES["5.5"])))
    assert "lost its place at offset 1" in found["REPLY-HEADER"]
    assert found["REPLY-HEADER"].endswith("this looks like 5.5 framing; try --engine 5.5")


def test_the_advice_to_try_another_release_works(tmp_path, capsys):
    game = small_game("5.5")
    events = (
        (ENGINE, opening(game) + wire(game, buffer_of(game))),
        (TRAINER, wire(game, *networks(game))),
    )
    path = str(save(tmp_path / "r", *events))
    assert run(["inspect", "--engine", "5.7", path]) == 1
    assert capsys.readouterr().out.partition("Findings")[2].count("try --engine 5.5") == 2
    assert run(["inspect", "--engine", "5.5", path]) == 0


def inspect_json(capsys, *paths):
    code = run(["inspect", "--json", *map(str, paths)])
    return code, json.loads(capsys.readouterr().out)["files"]


def test_the_captures_have_their_messages_at_the_known_offsets(capsys):
    code, (complete, stop) = inspect_json(
        capsys, *streams("continuous-memory-complete"), *reversed(streams("discrete-stop"))
    )

    def of(report, name, key="offset"):
        return [m[key] for m in report["connections"][0]["messages"] if m["message"] == name]

    assert code == 0 and not complete["warnings"] and not stop["warnings"]
    assert of(complete, "InitialNetwork") == [2668, 10209, 12158, 12327]
    assert of(complete, "Experience") == [12500, 24776, 37052]
    assert (of(complete, "Complete"), of(complete, "Ping", "count")) == ([19761], [59, 5, 1])
    assert (of(stop, "TrainedNetwork")[::4], of(stop, "Stop")) == ([37, 8087, 16137], [35562])
    assert [fields["terminated"] for fields in of(stop, "Experience", "fields")] == [7, 8, 4]


@pytest.mark.parametrize(
    ("side", "change", "words"),
    [
        (
            0,
            lambda data: data[:20000],
            "engine's stream lost its place at offset 19003: the stream ends inside",
        ),
        (
            0,
            lambda data: data[:19003] + b"\0" + data[19003:],
            "at offset 19003: the byte 0 starts no message",
        ),
        (
            1,
            lambda data: data[:9000],
            "trainer's stream lost its place at offset 8087: the stream ends inside",
        ),
        (1, lambda data: b"hello" + data, "at offset 0: the byte 104 came between two messages"),
    ],
)
def test_a_raw_stream_says_where_and_why_it_lost_its_place(tmp_path, capsys, side, change, words):
    paths = [shutil.copy(path, tmp_path) for path in streams("discrete-stop")]
    source = streams("discrete-stop")[side]
    (tmp_path / source.name).write_bytes(change(source.read_bytes()))
    code, (report,) = inspect_json(capsys, *paths)
    assert code == 1 and len(report["findings"]) == 1 and words in report["findings"][0]


def test_only_a_game_s_stream_can_be_read_alone(capsys):
    engine, trainer = streams("discrete-stop")
    assert inspect_json(capsys, engine)[0] == 0
    code, (report,) = inspect_json(capsys, trainer)
    assert code == 2 and "give the game's too" in report["error"]


def test_pcap_replaces_no_other_kind_of_file(tmp_path, capsys):
    copy = shutil.copy(SAMPLE, tmp_path)
    assert run(["inspect", copy, "--pcap", copy]) == 2
    assert "is no pcap file" in capsys.readouterr().err
    assert (tmp_path / SAMPLE.name).read_bytes() == SAMPLE.read_bytes()


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_tshark_reads_the_same_messages_from_the_pcap(tmp_path, capsys):
    assert run(["spec", "export", "5.7", "--wireshark", "-o", str(tmp_path / "lakit.lua")]) == 0
    capsys.readouterr()
    _, (report,) = inspect_json(capsys, SAMPLE, "--pcap", tmp_path / "run.pcap")
    command = "tshark -n -X lua_script:lakit.lua -r run.pcap -T fields -e lakit.message -e lakit.problem"
    shown = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    ours = [
        m["message"] for m in report["connections"][0]["messages"] if m["message"] not in ("closes", "Ping")
    ]
    assert [word for word in shown.replace(",", " ").split() if word != "Ping"] == ours
