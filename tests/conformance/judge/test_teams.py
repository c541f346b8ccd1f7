"""The judge and the stand-in on two teams that share a communicator, from the golden vector."""

import pytest

from lakit.artifacts.loading import load_recording
from lakit.codec import Decoder, Party, encode
from lakit.conformance.judge import events
from lakit.conformance.judge.judging import Judge
from lakit.engine.stand_in.end import SocketEnd
from lakit.engine.stand_in.runs import PPORun
from lakit.engine.stand_in.scripted import VirtualClock
from lakit.inspection.recordings import recording_report
from lakit.spec import golden
from tests.engine.stand_in.scripts import TappedSocket

(VECTOR,) = (vector for vector in golden.vectors("5.7") if vector.kind == "teams")
DECODER = Decoder(Party.ENGINE)
SENT = list(DECODER.feed(VECTOR.files["sent"]))
FIRST, SECOND = DECODER.teams
SNAPSHOTS = [network.snapshot for network in SENT[1:5]]
BUFFERS = SENT[5], SENT[11]
SETS = (
    VECTOR.files["answered"][: len(VECTOR.files["answered"]) // 2],
    VECTOR.files["answered"][len(VECTOR.files["answered"]) // 2 :],
)


def judged(*parts):
    """Each part is a slice of the engine's messages, or the trainer's bytes."""
    judge = Judge(list(Party))
    for at, part in enumerate(parts):
        if isinstance(part, slice):
            data = b"".join(piece for message in SENT[part] for piece in encode(message, DECODER.teams))
            judge.take(at / 10, events.Data(Party.ENGINE, data))
        else:
            judge.take(at / 10, events.Data(Party.TRAINER, part))
        judge.take(at / 10 + 0.09, events.Quiet())
    return {f.requirement: f for f in judge.conclude() if f.requirement != "ENGINE-ACTIONS"}


def test_a_second_team_that_echoes_the_first_teams_version_breaks_nothing():
    assert judged(slice(6), SETS[0], slice(6, 12), SETS[1], slice(12, 13)) == {}


def test_a_second_config_cannot_come_while_the_game_waits():
    assert "config came where only" in judged(slice(7))["ENGINE-ORDER"].got


def test_a_queued_set_crashes_the_editor_at_another_teams_buffer():
    finding = judged(slice(6), SETS[0], SETS[0], slice(6, 12))["TEAM-IDS"]
    assert "the editor crashes: the engine expected network 4 and got 0" in finding.consequence


@pytest.mark.parametrize("parties", [["sent"], ["sent", "answered"]])
def test_raw_streams_are_followed(tmp_path, parties):
    for party in parties:
        (tmp_path / party).write_bytes(VECTOR.files[party])
    report = recording_report(load_recording([tmp_path / party for party in parties]))
    (connection,) = report.details["connections"]
    assert (connection["teams"], connection["buffers"], connection["sets"]) == (2, 2, 2 * len(parties[1:]))
    assert [finding for finding in report.findings if "ENGINE-ACTIONS" not in finding] == []


def test_the_stand_in_sends_the_vectors_bytes_for_two_teams():
    wire = TappedSocket(VirtualClock())
    end = SocketEnd(wire, FIRST, SNAPSHOTS)
    runs = PPORun(end), PPORun(end, end.add_team(SECOND.numbered_from(0, 0), SNAPSHOTS))
    for run, buffer, answer in zip(runs, BUFFERS, SETS, strict=True):
        wire.trainer_writes(answer)
        assert run.begin() and run.exchange(buffer)
    runs[1].stop()
    assert wire.sent == VECTOR.files["sent"]
