import io
import json
import struct
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakit.artifacts.recording import LARGEST_RECORD, OPENING, Damage, Kind, Record, Recording, read_records
from lakit.cli import run
from lakit.codec import Limits, ProtocolError
from lakit.conformance.recording.pcap import write_pcap
from lakit.conformance.recording.recorded_game import RecordedGame
from lakit.conformance.recording.transcript import transcribe
from lakit.inspection.files import inspect_files
from tests.conformance.recording.support import ENGINE, SAMPLE, TRAINER, file_of, streams

WHOLE = SAMPLE.read_bytes()
RECORDS = list(read_records(io.BytesIO(WHOLE)))
ENDS = [len(file_of(RECORDS[: count + 1])) for count in range(len(RECORDS))]
SMALL = Limits(config_bytes=1 << 20, snapshot_bytes=1 << 20, buffer_bytes=1 << 22)


def read_until_damage(data):
    records = []
    with pytest.raises(Damage) as caught:
        records.extend(read_records(io.BytesIO(data)))
    return records, caught.value


def test_the_layout_is_as_documented():
    head = bytes([3, 1]) + struct.pack("<IQI", 2, 1_500_000_000, 1)
    by_hand = b"\x89LAKIT-REC\r\n\x1a\n\x02\x00" + head + struct.pack("<I", zlib.crc32(head + b"\7")) + b"\7"
    assert file_of([Record(Kind.DATA, 2, 1.5, TRAINER, b"\7")]) == by_hand


def test_a_recording_of_format_1_stays_readable(capsys):
    assert run(["inspect", "--json", str(SAMPLE)]) == 0
    (report,) = json.loads(capsys.readouterr().out)["files"]
    (connection,) = report["connections"]
    assert (report["kind"], report["damage"], report["warnings"]) == ("recording", None, [])
    assert (connection["release"], connection["buffers"], connection["sets"]) == ("5.7", 2, 2)
    exchange = ["Experience", *["TrainedNetwork"] * 4]
    assert [m["message"] for m in connection["messages"] if m["message"] != "Ping"] == [
        *["ConfigMessage", *["InitialNetwork"] * 4],
        *exchange * 2,
        *["Stop", "closes", "closes"],
    ]
    times = [message["seconds"] for message in connection["messages"]]
    assert times == sorted(times) and times[0] < times[-1]
    assert file_of(RECORDS)[len(OPENING) :] == WHOLE[len(OPENING) :]


@given(st.integers(len(OPENING), len(WHOLE) - 1))
def test_a_cut_gives_every_whole_record_before_it(size):
    records, damage = read_until_damage(WHOLE[:size])
    kept = [end for end in ENDS if end <= size]
    assert (records, damage.offset) == (RECORDS[: len(kept)], max(kept, default=len(OPENING)))


@given(st.integers(len(OPENING), len(WHOLE) - 1), st.integers(1, 255))
def test_any_changed_byte_is_noticed_in_its_record(at, bits):
    records, damage = read_until_damage(WHOLE[:at] + bytes([WHOLE[at] ^ bits]) + WHOLE[at + 1 :])
    kept = [end for end in ENDS if end <= at]
    assert (records, damage.offset) == (RECORDS[: len(kept)], max(kept, default=len(OPENING)))


def test_inspect_shows_what_came_before_the_damage_and_blames_no_peer(tmp_path, capsys):
    (tmp_path / "cut").write_bytes(WHOLE[: len(WHOLE) * 2 // 3])
    assert run(["inspect", str(tmp_path / "cut")]) == 1
    shown, _, problems = capsys.readouterr().out.partition("Findings")
    assert "InitialNetwork" in shown
    assert problems.count("\n") == 2 and "cut off" in problems and "offset" in problems


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (WHOLE[:14] + b"\3\0" + WHOLE[16:], "has format 3"),
        (WHOLE.replace(b"\r\n", b"\n"), "copied as text"),
    ],
    ids=["newer", "text"],
)
def test_a_file_that_cannot_be_read_at_all(tmp_path, capsys, data, words):
    (tmp_path / "file").write_bytes(data)
    assert run(["inspect", str(tmp_path / "file")]) == 2
    assert words in capsys.readouterr().err


def test_bytes_after_the_end_are_reported():
    records, damage = read_until_damage(WHOLE + WHOLE)
    assert (records, damage.offset) == (RECORDS, len(WHOLE))


_EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 12),
        st.binary(max_size=12)
        | st.sampled_from([b"\xff\xff\xff\x7f", b"\xff" * 4, b"\0" * 4, b"9999", b"\7"]),
    ),
    max_size=4,
)


def edited(data, edits):
    for where, gone, new in edits:
        at = int(where * len(data))
        data = data[:at] + new + data[at + gone :]
    return data


def use_in_every_way(recording):
    """Nothing but a ProtocolError, and little memory whatever the bytes claim."""
    tracemalloc.start()
    try:
        transcript = transcribe(recording)
        assert sum(len(c.entries) for c in transcript.conversations) <= 4 * len(WHOLE) + 60_000
        write_pcap(recording, io.BytesIO())
        list(RecordedGame(recording).exchanges())
    except ProtocolError:
        pass
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * LARGEST_RECORD


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@given(_EDITS)
def test_fuzz_the_file(folder, edits):
    (folder / "file").write_bytes(edited(WHOLE, edits))
    use_in_every_way(Recording(folder / "file", limits=SMALL))


@pytest.mark.slow
@given(st.data())
def test_fuzz_the_conversation_behind_good_checksums(folder, data):
    records = list(RECORDS)
    for index in data.draw(st.lists(st.integers(0, len(records) - 1), min_size=1, max_size=3)):
        old, other = records[index], data.draw(st.sampled_from(RECORDS))
        records[index] = data.draw(
            st.sampled_from(
                [
                    Record(old.kind, old.connection, old.at, old.party, edited(old.data, data.draw(_EDITS))),
                    Record(other.kind, data.draw(st.integers(0, 2)), other.at, old.party, old.data),
                    Record(
                        old.kind, old.connection, 1e9, ENGINE if old.party is TRAINER else TRAINER, old.data
                    ),
                    other,
                ]
            )
        )
    (folder / "file").write_bytes(file_of(records))
    use_in_every_way(Recording(folder / "file", limits=SMALL))
    inspection = inspect_files([folder / "file"], SMALL)
    assert inspection.to_text() and json.dumps(inspection.to_json(), allow_nan=False)


@pytest.mark.slow
@given(_EDITS, _EDITS)
def test_fuzz_raw_streams(folder, engine_edits, trainer_edits):
    paths = folder / "engine", folder / "trainer"
    for path, source, edits in zip(
        paths, streams("discrete-stop"), (engine_edits, trainer_edits), strict=True
    ):
        path.write_bytes(edited(source.read_bytes(), edits))
    recording = Recording(paths[0], True, paths[1], limits=SMALL)
    use_in_every_way(recording)
    for path, party in zip(paths, (ENGINE, TRAINER), strict=True):
        assert b"".join(r.data for r in recording.records() if r.party is party) == path.read_bytes()


@pytest.mark.parametrize(
    "data",
    [
        b"[",
        b"{}",
        b'{"event": "Data"}',
        b'{"event": "HeldUp", "seconds": NaN}',
        b'{"event": "Word", "party": 3}',
    ],
)
def test_an_event_that_makes_no_sense_is_damage(tmp_path, data):
    (tmp_path / "r").write_bytes(file_of([*RECORDS[:-1], Record(Kind.EVENT, 1, 9.0, data=data), RECORDS[-1]]))
    assert "an event that lakit does not know" in str(transcribe(Recording(tmp_path / "r")).damage)
